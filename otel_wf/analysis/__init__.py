"""Pure functions of records: causes, summaries and sizing."""
