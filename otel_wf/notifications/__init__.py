"""Sends messages to people, through Apprise and with no server."""
