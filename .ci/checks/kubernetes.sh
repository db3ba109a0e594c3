#!/usr/bin/env bash
# The chart and the sidecars, judged by a real API server and by the real binary.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=.ci/lib.sh
. .ci/lib.sh
# shellcheck source=.ci/kube.sh
. .ci/kube.sh

need_debian openssl
need_kubernetes
need_python cloudcoil-models-prometheus-operator==0.80.1.0
cargo test --locked --no-run --quiet

PYTHONPATH=.ci python3 .ci/checks/kubernetes.py
