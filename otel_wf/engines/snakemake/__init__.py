"""The Snakemake adapter."""
