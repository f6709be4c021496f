"""Tasks with no engine: ``otel-wf exec`` and ``otel_wf.task``."""
