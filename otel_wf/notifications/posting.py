"""Hands a message to a process of its own, which may outlive this one."""

import contextlib
import json
import os
import select
import sys
from pathlib import Path
from typing import NamedTuple

from otel_wf.base.text import inert

_PROGRAM = Path(__file__).with_name("apprise_process.py")
# The shell ends at once, so the sender is no child of ours and counts in no task's usage.
_DETACHED = 'exec 3<&0; "$@" <&3 2>/dev/null &'
_MOST_CHARACTERS = 3500
NO_ANSWER = "no answer yet"


class Message(NamedTuple):
    title: str
    body: str
    kind: str = "info"  # Or success, warning or failure.


def post(urls: str, message: Message, patience_s: float) -> str | None:
    """Send a message, and return what went wrong within ``patience_s``, never quoting a URL."""
    body = inert(message.body[:_MOST_CHARACTERS])
    request = {"urls": urls, "title": inert(message.title[:200]), "body": body, "kind": message.kind}
    environment = {k: v for k, v in os.environ.items() if "OTEL_" not in k and k != "TRACEPARENT"}
    (their_input, to_them), (from_them, their_output) = os.pipe(), os.pipe()
    with open(to_them, "wb") as question, open(from_them, "rb", buffering=0) as answer:
        try:
            shell = os.posix_spawn(
                "/bin/sh",
                ["sh", "-c", _DETACHED, "sh", sys.executable, str(_PROGRAM)],
                environment,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, their_input, 0),
                    (os.POSIX_SPAWN_DUP2, their_output, 1),
                    (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
                ],
                setpgroup=0,  # Ctrl-C must not stop the message that tells of it.
                setsigmask=(),
            )
        finally:
            os.close(their_input)
            os.close(their_output)
        with contextlib.suppress(BrokenPipeError), question:
            question.write(json.dumps(request).encode())
        with contextlib.suppress(ChildProcessError):
            os.waitpid(shell, 0)
        waiting = select.poll()
        waiting.register(answer, select.POLLIN)
        if not waiting.poll(1000 * patience_s):
            return NO_ANSWER
        said = answer.read(4096).decode().strip()
    return None if said == "ok" else said or "it timed out, or Apprise is not installed"
