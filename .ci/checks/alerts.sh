#!/usr/bin/env bash
# Each alert fires, resolves and stays quiet under `promtool test rules`, and has a runbook entry.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=.ci/lib.sh
. .ci/lib.sh

need_debian prometheus
promtool check rules --lint-fatal deploy/alerts/rules.yaml
python3 .ci/checks/alerts.py
