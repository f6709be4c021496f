"""Finds and starts the real servers that `make servers` installs. A test skips if its server is absent."""

import atexit
import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.workspace import wait_for

RIG = Path(__file__).parent.parent / "rig"
CACHE = Path(os.environ.get("OTEL_WF_TEST_CACHE", "/var/cache/otel-wf-ci"))
_PORTS = range(10_000, 14_000)


def program(name):
    places = [CACHE / "bin", CACHE / "conda/bin", os.environ["PATH"], "/usr/sbin"]
    path = shutil.which(name, path=os.pathsep.join(map(str, places)))
    if path is None:
        pytest.skip(f"{name} is not installed; `make servers` installs it")
    return path


def need_root(what):
    if os.geteuid() != 0:
        pytest.skip(f"{what} needs root")


def free_port():
    """Give a port that stays free: the kernel hands out none so low, and no test process gets it again."""
    for port in _PORTS:
        with contextlib.suppress(OSError), contextlib.ExitStack() as claim, socket.socket() as probe:
            claim.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0otel-wf-test-port-{port}")
            probe.bind(("127.0.0.1", port))
            atexit.register(claim.pop_all().close)
            return port
    raise AssertionError("no port is free")


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def serving(command, *ports, log, env=None, cwd=None):
    """Run a server until the block ends. It is ready when all its ports answer."""
    with open(log, "ab") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, env={**os.environ, **(env or {})}, cwd=cwd
        )
    try:
        wait_for(lambda: process.poll() is not None or all(map(listening, ports)), f"{command[0]} to start")
        assert process.poll() is None, Path(log).read_text()[-4000:]
        yield process
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
