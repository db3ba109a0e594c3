#!/usr/bin/env bash
# The systemd units and the Compose files, judged by their own tools and by the real binary.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=.ci/lib.sh
. .ci/lib.sh
# shellcheck source=.ci/kube.sh
. .ci/kube.sh

need_debian systemd prometheus
need_conda compose docker-compose=5
cargo test --locked --no-run --quiet

PYTHONPATH=.ci python3 .ci/checks/hosts.py
