#!/usr/bin/env python3
"""share.py MIB PROCESSES: hold that much memory, shared among so many processes, for three seconds."""

import os
import sys
import time

held = b"x" * (int(sys.argv[1]) << 20)
for _ in range(int(sys.argv[2]) - 1):
    if not os.fork():
        time.sleep(3)
        os._exit(0)
for _ in range(int(sys.argv[2]) - 1):
    os.wait()
