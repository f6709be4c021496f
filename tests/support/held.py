"""held.py MIB WORD [RUNS]: hold that much memory until a worker has written it in its journal, in place of a sleep.

The journal is the one that holds WORD, such as its task's name, among the runs in RUNS or in .otel-wf.
"""

import contextlib
import re
import sys
import time
from pathlib import Path

HOLD_UNTIL_REPORTED = f"{sys.executable} -S {__file__}"


def is_reported(size_bytes, word, runs=".otel-wf"):
    for path in Path(runs).glob("*/journals/[!l]*.journal"):  # All but the leader's.
        with contextlib.suppress(FileNotFoundError):
            text = path.read_text(errors="replace")
            peaks = re.findall(r'"wf\.usage\.memory\.peak":(\d+)', text)
            if word in text and any(int(peak) > size_bytes for peak in peaks):
                return True
    return False


if __name__ == "__main__":
    held = b"x" * (int(sys.argv[1]) << 20)
    while not is_reported(len(held), *sys.argv[2:]):
        time.sleep(0.1)
