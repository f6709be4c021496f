"""Turns facts into closed jobs, tasks and failures. It reads no file and no clock.

A reader shows what this gives, and a writer records what it gives, so the two cannot disagree.
"""
