#!/usr/bin/env python3
"""share.py MIB PROCESSES [seen]: hold that much memory, shared among so many processes, for three seconds.

With `seen` it is held until the task's monitor has reported it, so that no test depends on when a sample falls.
"""

import contextlib
import os
import re
import sys
import time
from pathlib import Path


def awaits_a_report(total_bytes):
    texts = []
    for path in Path("../../..").glob(".otel-wf/*/journals/*"):
        with contextlib.suppress(OSError):
            texts.append(path.read_text(errors="replace"))
    own = "".join(text for text in texts if os.getcwd() in text)  # There is none if the run is not recorded.
    return own and all(int(size) < total_bytes for size in re.findall(r'memory\.rss\.peak":(\d+)', own))


held, count = b"x" * (int(sys.argv[1]) << 20), int(sys.argv[2])
release, keep = os.pipe()
for _ in range(count - 1):
    if not os.fork():
        os.close(keep)
        os.read(release, 1)
        os._exit(0)
time.sleep(0 if sys.argv[3:] else 3)
while sys.argv[3:] and awaits_a_report(count * len(held)):
    time.sleep(0.1)
os.close(keep)
for _ in range(count - 1):
    os.wait()
