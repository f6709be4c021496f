"""Lets a stage of a shell string wait until its worker has sampled it, in place of a sleep.

As a program, this file ends once the process in WATCHER holds a pidfd for it, or at once if that is gone, as
in a replay. The sample that finds it has also found the shell that started it.
"""

import contextlib
import os
import sys
import time
from pathlib import Path

WAIT_UNTIL_SEEN = f"{sys.executable} -S {__file__}"
# For a task's own code, before it starts the shell.
NAME_THE_WATCHER = "os.environ['WATCHER'] = f'/proc/{os.getpid()}'"


def is_watched(pid, watcher):
    for descriptor in Path(watcher, "fdinfo").glob("*"):
        with contextlib.suppress(OSError):
            if f"\nPid:\t{pid}\n" in descriptor.read_text():
                return True
    return False


if __name__ == "__main__":
    watcher = os.environ.get("WATCHER", "")
    deadline_s = time.monotonic() + 60  # An older kernel gives no pidfd, and the test must fail, not hang.
    while os.path.isdir(watcher) and not is_watched(os.getpid(), watcher) and time.monotonic() < deadline_s:
        time.sleep(0.02)
