#!/usr/bin/env bash
# The dashboards' JSON is current, its queries answer on a real Prometheus, and it suits Grafana's
# own types, units and table transformations.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=.ci/lib.sh
. .ci/lib.sh

need_debian prometheus
command -v npm >/dev/null || need_debian nodejs npm
modules="$TOOLS/grafana/node_modules"
npm install --prefix "$TOOLS/grafana" --save-exact --ignore-scripts --prefer-offline \
  --no-audit --no-fund --loglevel=error @grafana/schema@11.6.16 @grafana/data@11.6.16 typescript@5.9.3

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

python3 -m dashboards.source "$scratch"
for board in dashboards/*.json; do
  cmp "$board" "$scratch/${board##*/}" || {
    echo "$board is out of date: change dashboards/source, and run python3 -m dashboards.source" >&2
    exit 1
  }
done

NODE_PATH="$modules" node .ci/checks/dashboards/schema.cjs dashboards/*.json

cargo test --no-run
PYTHONPATH=.ci python3 .ci/checks/dashboards/dashboard_queries.py "$scratch/tables"
NODE_PATH="$modules" node .ci/checks/dashboards/tables.cjs "$scratch/tables"
