"""Runs one job of a Toil job store again, in this process, and leaves the store as it was."""
