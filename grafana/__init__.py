"""The source of dashboards/*.json. `python -m grafana` writes them."""
