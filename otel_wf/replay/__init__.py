"""Runs a failed command again, on copies of its inputs and with the real files protected."""
