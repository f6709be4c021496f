"""Finds which signals the caller ignores, among those that Python ignores for itself as it starts."""

import os
import re
import signal

IGNORED_BY_PYTHON = {signal.SIGPIPE, signal.SIGXFSZ}
# These give a child what they have. Python, Node and others ignore SIGPIPE only for themselves.
_PASS_THEM_ON = r"(?:a|ba|da|k|mk|z|t?c)?sh\d*|busybox|time|timeout|xargs|flock|make"


def ignored_by_caller() -> set[signal.Signals]:
    """Ask our parent which signals it ignores, since Python overwrites what we inherited."""
    try:
        program = os.path.basename(os.readlink(f"/proc/{os.getppid()}/exe")).removesuffix(" (deleted)")
        with open(f"/proc/{os.getppid()}/status", "rb") as status:
            mask = int(status.read().partition(b"\nSigIgn:")[2].split()[0], 16)
    except (OSError, IndexError):
        return set()
    is_inherited = re.fullmatch(_PASS_THEM_ON, program)
    return {number for number in IGNORED_BY_PYTHON if is_inherited and mask >> number - 1 & 1}
