"""Cromwell, whose runs are imported from its metadata."""
