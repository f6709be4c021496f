"""Runs inside the process that does the work: tasks, commands and their usage."""
