"""Measures CPU, memory, IO and disk. docs/reference/usage.md gives the method and its limits."""
