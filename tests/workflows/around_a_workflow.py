"""Runs a workflow, and prints all that the program around it can tell of its own interpreter."""

import builtins
import gc
import json
import logging
import os
import resource
import signal
import subprocess
import sys
import threading
import time
import warnings

from toil.common import Toil
from toil.job import Job


def nothing(job):
    pass


def interpreter():
    def name(function):
        return getattr(function, "__qualname__", repr(function))

    return {
        "tracing": [repr(each) for each in (sys.gettrace(), sys.getprofile(), sys._getframe(1).f_trace)],
        "hooks": list(map(name, (sys.excepthook, sys.breakpointhook, threading.excepthook))),
        "functions": [repr(type(each)) for each in (builtins.__import__, os.system, os.waitpid)],
        "popen": subprocess.Popen.__init__.__code__.co_filename,
        "signals": [name(signal.getsignal(each)) for each in signal.Signals],
        "blocked": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, ())),
        "limits": [resource.getrlimit(each) for each in (resource.RLIMIT_AS, resource.RLIMIT_NOFILE)],
        "environment": {k: v for k, v in os.environ.items() if k != "TOIL_OTEL_ENDPOINT"},
        "path": sys.path,
        "settings": [gc.get_threshold(), sys.getswitchinterval(), threading.stack_size()],
        "logging": [
            len(logging.root.handlers),
            logging.root.level,
            len(logging.getLogger("toil.worker").filters),
        ],
        "warnings": [str(each) for each in warnings.filters if each[2] is Warning],
        "threads": sorted(type(each).__name__ for each in threading.enumerate()),
    }


def native_threads():
    """A thread that has been joined may take a moment to go."""
    for _ in range(100):
        if len(os.listdir("/proc/self/task")) == threading.active_count():
            break
        time.sleep(0.1)
    return len(os.listdir("/proc/self/task")) - threading.active_count()


if __name__ == "__main__":
    before = interpreter()
    with Toil(Job.Runner.getDefaultArgumentParser().parse_args()) as toil:
        toil.start(Job.wrapJobFn(nothing))
        inside = interpreter()
    print(json.dumps([before, inside, interpreter(), native_threads()]))
    breakpoint()
    print("past the breakpoint")
