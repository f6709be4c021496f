"""Runs a command on a terminal of its own, and types at it."""

import contextlib
import os
import select

from tests.support.workspace import wait_for


class Session:
    def __init__(self, descriptor):
        self._descriptor = descriptor
        self._seen = 0
        self.screen = ""
        self.status = None

    def read(self):
        with contextlib.suppress(OSError):  # The command has closed the terminal.
            while select.select([self._descriptor], [], [], 0)[0]:
                self.screen += os.read(self._descriptor, 65536).decode(errors="replace")
        return self.screen[self._seen :]

    def wait(self, prompt):
        try:
            wait_for(lambda: prompt in self.read(), prompt)
        except AssertionError as error:
            raise AssertionError(f"no {prompt!r} in {self.screen}") from error

    def answer(self, prompt, line):
        self.wait(prompt)
        self._seen = len(self.screen)
        os.write(self._descriptor, line.encode() + b"\n")


@contextlib.contextmanager
def terminal(workspace, *command):
    ours, theirs = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = workspace.start("setsid", "--ctty", "--wait", *command, env={"TERM": "dumb"}, **streams)
    os.close(theirs)
    session = Session(ours)
    try:
        yield session
        wait_for(lambda: (session.read(), process.poll())[1] is not None, "the command to end")
        session.read()
    finally:
        os.close(ours)  # A command that is still there gets SIGHUP.
        session.status = process.wait()
