#!/usr/bin/env bash
# promtool on a scrape, and our names and dcgm-exporter's through a real Prometheus.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=.ci/lib.sh
. .ci/lib.sh

need_debian prometheus
cargo test --locked --no-run --test web
PYTHONPATH=.ci python3 .ci/checks/scrape.py
