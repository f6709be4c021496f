"""The old address of what is now in ``otel_wf.worker.watchdog``."""

from importlib import import_module
from typing import Any

copies_stopped: Any = import_module("otel_wf.worker.watchdog").copies_stopped
