"""Errors that are meant for the user."""


class UserError(Exception):
    """Bad input. The message names the cause and the fix, and is shown without a traceback."""


class StopRun(UserError):
    """The one error that may leave a hook: the run must not go on, as with wrong routing rules."""
