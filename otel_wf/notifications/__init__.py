"""Messages to people, through Apprise and with no server."""
