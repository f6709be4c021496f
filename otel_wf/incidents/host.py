"""Facts about the failing host and its programs."""

import os
import platform
import re
import shutil
import socket
from collections.abc import Callable
from pathlib import Path

from otel_wf.base.quiet_files import open_quietly
from otel_wf.incidents.copying import blocks_of, sha256_of
from otel_wf.incidents.manifest import Host, Program


def this_host() -> Host:
    try:
        first_cpu = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    except OSError:
        first_cpu = ""
    fields = dict(re.findall(r"(?m)^(.+?)\s*: (.*)$", first_cpu))
    flags = (fields.get("flags") or fields.get("Features") or "").split()
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    return Host(socket.gethostname(), fields.get("model name") or platform.machine(), tuple(flags), system)


def describe_program(
    name: str, cwd: str, search_path: str | None, step: Callable[[], None] = lambda: None
) -> Program:
    """Describe a program. With no ``search_path`` it is not on this host, as inside a container."""
    path = None
    if search_path is not None:
        path = shutil.which(
            os.path.normpath(os.path.join(cwd, name)) if "/" in name else name, path=search_path
        )
    readable = path is not None and os.access(path, os.R_OK)
    return Program(os.path.basename(name), path, file_sha256(path, step) if path and readable else None)


def file_sha256(path: str | Path, step: Callable[[], None] = lambda: None) -> str:
    with open_quietly(path) as file:
        return sha256_of(blocks_of(file, step))
