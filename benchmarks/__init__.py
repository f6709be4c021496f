"""Ratios, measured side by side. `make bench` runs them; docs/performance.md has the figures."""
