"""Notices containers that a job starts through the Docker SDK."""

import contextlib
import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from otel_wf.base.hooks import Call, Steps
from otel_wf.base.quiet_files import TAIL_BYTES
from otel_wf.shell.launch import Mount
from otel_wf.worker.command import Command
from otel_wf.worker.streams import StreamEnd
from otel_wf.worker.subprocess_hooks import task_of, users_task
from otel_wf.worker.task import Task

_OPTIONS = {
    "name": "--name",
    "user": "--user",
    "working_dir": "--workdir",
    "network": "--network",
    "network_mode": "--network",
    "mem_limit": "--memory",
    "shm_size": "--shm-size",
    "runtime": "--runtime",
    "platform": "--platform",
}
_detached: dict[str, Command] = {}


def begin_container(
    task: Task, image: str, command: Sequence[str], mounts: Iterable[Mount], options: Mapping[str, Any]
) -> Command:
    """Begin a command for a container that an SDK starts, spelled as the equivalent ``docker run``."""
    argv = ["docker", "run", "--rm"]
    for key, flag in _OPTIONS.items():
        if options.get(key):
            argv += [flag, str(options[key])]
    if options.get("device_requests"):  # Which ones belongs to this host.
        argv += ["--gpus", "all"]
    for mount in mounts:
        argv += ["--volume", f"{mount.source}:{mount.target}" + (":ro" if mount.read_only else "")]
    variables = options.get("environment") or ()
    for variable in [f"{k}={v}" for k, v in variables.items()] if isinstance(variables, dict) else variables:
        argv += ["--env", variable]
    entrypoint = _words(options.get("entrypoint"))
    if entrypoint:
        argv += ["--entrypoint", entrypoint[0]]
    streams = StreamEnd("null"), StreamEnd("pipe"), StreamEnd("pipe")
    begun = Command(task, [*argv, image, *entrypoint[1:], *command], os.getcwd(), dict(os.environ), streams)
    task.command_started(begun, None)
    return begun


def run(call: Call) -> Steps:
    task = users_task()
    if task is None:
        return
    image = call.argument("image")
    words, mounts = _words(call.argument("command")), _mounts(call.kwargs)
    command = begin_container(task, getattr(image, "id", image), words, mounts, call.kwargs)
    yield
    if call.error is None and call.kwargs.get("detach"):
        _detached[call.result.id] = command
        return
    if call.error is None or hasattr(call.error, "exit_status"):
        said = getattr(call.error, "stderr", None)
        command.stderr_data = said[-TAIL_BYTES:] if isinstance(said, bytes) else None
        command.exited(getattr(call.error, "exit_status", 0))
    else:
        command.spawn_error = call.error
        command.exited(None)
    task.finish(command)


def wait(call: Call) -> Steps:
    if call.instance.id in _detached:
        yield
        if call.error is None:
            command = _detached.pop(call.instance.id)
            command.exited(call.result["StatusCode"])
            if command.returncode:
                with contextlib.suppress(OSError):  # It has been removed, or its log driver keeps nothing.
                    command.stderr_data = call.instance.logs(stdout=False, tail=200)[-TAIL_BYTES:]
            task_of(command).finish(command)


def _words(value: str | Sequence[str] | None) -> list[str]:
    return shlex.split(value) if isinstance(value, str) else list(value or ())


def _mounts(options: Mapping[str, Any]) -> list[Mount]:
    volumes = options.get("volumes") or {}
    if isinstance(volumes, dict):
        volumes = [f"{source}:{v['bind']}:{v.get('mode', 'rw')}" for source, v in volumes.items()]
    parts = [volume.split(":") for volume in volumes]
    return [Mount(p[0], p[1], p[2:] == ["ro"]) for p in parts if len(p) > 1] + [
        Mount(mount["Source"], mount["Target"], bool(mount.get("ReadOnly")))
        for mount in options.get("mounts") or ()
        if mount.get("Type") == "bind"
    ]
