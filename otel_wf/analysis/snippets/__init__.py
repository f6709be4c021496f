"""Advice in each engine's own language, ready to paste."""
