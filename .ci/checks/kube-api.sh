#!/usr/bin/env bash
# Attribution against a real API server, a real gRPC server and a real Prometheus.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=.ci/lib.sh
. .ci/lib.sh
# shellcheck source=.ci/kube.sh
. .ci/kube.sh

need_debian prometheus openssl
need_python grpcio==1.76.0 protobuf==6.33.0
need_kubernetes

cargo test --locked --no-run --test workload
PYTHONPATH=.ci "$TOOLS/python/bin/python" .ci/checks/kube_api.py
