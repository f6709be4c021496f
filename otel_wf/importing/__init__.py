"""Makes a run from a trace file: Nextflow's, or a table with the columns of ``otel-wf tasks``."""
