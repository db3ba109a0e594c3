#!/usr/bin/env bash
# A real Prometheus scrapes the exporter over TLS, with a password and with a client certificate.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=.ci/lib.sh
. .ci/lib.sh

need_debian prometheus openssl apache2-utils
cargo test --locked --no-run --test web
PYTHONPATH=.ci python3 .ci/checks/tls.py
