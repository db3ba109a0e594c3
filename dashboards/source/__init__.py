"""The source of the dashboards. `python3 -m dashboards.source` writes their JSON."""
