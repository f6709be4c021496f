"""Asks a cluster scheduler about jobs, and changes nothing there."""
