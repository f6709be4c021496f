"""Ratios, measured side by side. `make bench` runs them; docs/reference/performance.md has the figures."""
