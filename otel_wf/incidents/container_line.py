"""Reads the image, mounts and inner command from a container runtime's command line."""

from __future__ import annotations

import csv
import os
from collections.abc import Sequence

from otel_wf.incidents import command_line
from otel_wf.incidents.launch import Container, Mount

_RUNTIMES = ("docker", "podman", "singularity", "apptainer")
# Most of Docker's options take a value and most of Singularity's do not, so each lists its exceptions.
_DOCKER_SWITCHES = (
    "--rm --interactive --tty --detach --privileged --read-only --init --quiet --publish-all "
    "--no-healthcheck --oom-kill-disable --sig-proxy"
)
_SINGULARITY_VALUED = (
    "-B --bind --mount -H --home --pwd --cwd -W --workdir -S --scratch -o --overlay --env --env-file --app "
    "--add-caps --drop-caps --network --network-args --hostname --dns --security --cpus --memory --no-mount"
)


def parse_container(argv: Sequence[str], cwd: str) -> tuple[Container | None, str | None]:
    """The container that a command line starts, if it starts just one, and the name it is given."""
    if not any(runtime in word for word in argv for runtime in _RUNTIMES):
        return None, None
    starts = [stage for stage in command_line.stages(argv) if os.path.basename(stage[0]) in _RUNTIMES]
    if len(starts) != 1:
        return None, None
    runtime, words = os.path.basename(starts[0][0]), list(starts[0][1:])
    is_docker = runtime in ("docker", "podman")
    verb = next((word for word in words if not word.startswith("-") and word != "container"), "")
    if verb not in (("run",) if is_docker else ("run", "exec")):
        return None, None
    options, rest = _split_options(words[words.index(verb) + 1 :], is_docker)
    if not rest:
        return None, None
    last = dict(options)
    mounts = [mount for flag, value in options for mount in _mounts(flag, value, cwd, is_docker)]
    workdir_flags = ("-w", "--workdir") if is_docker else ("--pwd", "--cwd")
    workdir = next((last[flag] for flag in workdir_flags if flag in last), None)
    command = (*filter(None, [last.get("--entrypoint")]), *rest[1:])
    return Container(runtime, rest[0], tuple(mounts), command, workdir), last.get("--name")


def host_path(path: str, container: Container) -> str | None:
    """Where a path inside the container is on the host, if it is mounted."""
    for mount in sorted(container.mounts, key=lambda mount: -len(mount.target)):
        target = mount.target.rstrip("/")
        if path == target or path.startswith(target + "/"):
            return mount.source + path[len(target) :]
    return None


def _split_options(words: list[str], is_docker: bool) -> tuple[list[tuple[str, str]], list[str]]:
    options = []
    while words and words[0].startswith("-"):
        flag, equals, value = words.pop(0).partition("=")
        if is_docker:
            takes_value = flag not in _DOCKER_SWITCHES.split() and not set(flag[1:]) <= set("itdPq")
        else:
            takes_value = flag in _SINGULARITY_VALUED.split()
        options.append((flag, words.pop(0) if takes_value and not equals and words else value))
    return options, words


def _mounts(flag: str, value: str, cwd: str, is_docker: bool) -> list[Mount]:
    if flag == "--mount":
        pairs = dict(part.partition("=")[::2] for part in next(csv.reader([value]), []))
        source = pairs.get("source") or pairs.get("src")
        target = pairs.get("target") or pairs.get("destination") or pairs.get("dst")
        is_bind = source and target and pairs.get("type", "bind") == "bind"
        return [Mount(str(source), str(target), "readonly" in pairs or "ro" in pairs)] if is_bind else []
    if flag not in (("-v", "--volume") if is_docker else ("-B", "--bind", "-H", "--home")):
        return []
    specs = [spec.split(":") for spec in ([value] if is_docker else value.split(","))]
    return [
        Mount(os.path.normpath(os.path.join(cwd, spec[0])), spec[min(1, len(spec) - 1)], "ro" in spec[2:])
        for spec in specs
        if not is_docker or (len(spec) > 1 and spec[0].startswith(("/", ".")))  # Others are named volumes.
    ]
