"""Measures CPU, memory, IO and disk. docs/resources.md gives the method and its limits."""
