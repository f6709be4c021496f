"""Looks at a run while it goes on."""

import contextlib
import json

import psutil

from tests.support.workspace import wait_for

SOON = {"OTEL_WF_STALL_AFTER": "3s"}
UNTIL_RELEASED = 'while [ ! -e "$RELEASE" ]; do sleep 0.5; done'


@contextlib.contextmanager
def running(workspace, *command, env=None, status=0):
    """Its tasks wait for the file that $RELEASE names, which is made on leaving."""
    release, log = workspace.path / "release", workspace.path / "leader.log"
    with log.open("w") as file:
        process = workspace.start(*command, env={"RELEASE": release, **(env or {})}, stdout=file, stderr=file)
    try:
        yield process
    finally:
        release.touch()
        code = process.wait()
    assert status in (None, code), log.read_text()


def status_when(workspace, condition, what, *run):
    def look():
        done = workspace.cli("status", *run, "--json", status=None)
        return done.returncode == 0 and condition(now := json.loads(done.stdout)[0]) and now

    return wait_for(look, what)


def by_name(now):
    return {row["name"]: row for row in now["running"]}


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
