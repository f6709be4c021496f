"""Nextflow, whose runs are imported from its trace."""
