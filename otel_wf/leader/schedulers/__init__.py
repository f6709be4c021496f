"""Questions to cluster schedulers, for any engine."""
