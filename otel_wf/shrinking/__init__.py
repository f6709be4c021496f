"""Cuts an incident's inputs down to the records that make its command fail."""
