"""Reads the image, mounts and inner command from a container runtime's command line."""

import csv
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from otel_wf.shell import command_line
from otel_wf.shell.launch import Container, Mount

DAEMON_RUNTIMES = ("docker", "podman")
# Apptainer has no status of its own, but pads its messages' level in a way that tools do not.
APPTAINERS_ERROR = r"FATAL: {3}|ERROR {2}:"
RUNTIMES = (*DAEMON_RUNTIMES, "singularity", "apptainer")
# Most of Docker's options take a value and most of Singularity's do not, so each lists its exceptions.
_DOCKER_SWITCHES = (
    "--rm --interactive --tty --detach --privileged --read-only --init --quiet --publish-all "
    "--no-healthcheck --oom-kill-disable --sig-proxy --replace --env-host --http-proxy --no-hosts "
    "--rmi --rootfs --read-only-tmpfs --tls-verify --passwd --unsetenv-all --disable-content-trust "
    "--use-api-socket"
)
_DOCKER_GLOBAL_VALUED = ("-H", "--host", "-c", "--context", "--config", "-l", "--log-level")
_SINGULARITY_VALUED = (
    "-B --bind --mount -H --home --pwd --cwd -W --workdir -S --scratch -o --overlay --env --env-file --app "
    "--add-caps --drop-caps --network --network-args --hostname --dns --security --cpus --memory --no-mount "
    "--cpuset-cpus --cpuset-mems --cpu-shares --memory-swap --memory-reservation --pids-limit --blkio-weight "
    "--blkio-weight-device --apply-cgroups --fusemount --pem-path --authfile --docker-host --netns-path"
)


class Option(NamedTuple):
    flag: str
    value: str
    words: tuple[str, ...]  # As it was written.


class ContainerLine(NamedTuple):
    head: tuple[str, ...]  # From the runtime to its verb.
    options: tuple[Option, ...]
    image: str
    command: tuple[str, ...]

    @property
    def runtime(self) -> str:
        return os.path.basename(self.head[0])

    @property
    def is_docker(self) -> bool:
        return self.runtime in DAEMON_RUNTIMES

    def value_of(self, *flags: str) -> str | None:
        return next((option.value for option in reversed(self.options) if option.flag in flags), None)

    def words(self) -> tuple[str, ...]:
        options = (word for each in self.options for word in each.words)
        return (*self.head, *options, self.image, *self.command)


def split_line(words: Sequence[str]) -> ContainerLine | None:
    """Split a simple command into its parts, if it starts a container."""
    if not words or os.path.basename(words[0]) not in RUNTIMES:
        return None
    is_docker, verb = os.path.basename(words[0]) in DAEMON_RUNTIMES, 1
    while verb < len(words) and (words[verb].startswith("-") or words[verb] == "container"):
        verb += 2 if is_docker and words[verb] in _DOCKER_GLOBAL_VALUED else 1
    if verb >= len(words) or words[verb] not in (("run",) if is_docker else ("run", "exec")):
        return None
    options, rest = _split_options(list(words[verb + 1 :]), is_docker)
    return ContainerLine(tuple(words[: verb + 1]), tuple(options), rest[0], tuple(rest[1:])) if rest else None


def parse_container(argv: Sequence[str], cwd: str) -> tuple[Container | None, str | None]:
    """Find the container that a command line starts, if it starts just one, and its name."""
    if not any(runtime in word for word in argv for runtime in RUNTIMES):
        return None, None
    stages = command_line.stages(argv, quickly=True)
    if any(map(command_line.script_of, stages)):  # Its usage is measured only if it is known beforehand.
        stages = command_line.stages(argv)
    lines = list(filter(None, map(split_line, stages)))
    if len(lines) != 1:
        return None, None
    line = lines[0]
    mounts = tuple(mount for option in line.options for mount in mounts_of(option, cwd, line.is_docker))
    workdir = line.value_of("-w", "--workdir") if line.is_docker else line.value_of("--pwd", "--cwd")
    command = (*filter(None, [line.value_of("--entrypoint")]), *line.command)
    return Container(line.runtime, line.image, mounts, command, workdir), line.value_of("--name")


def host_path(path: str, container: Container) -> str | None:
    """Say where a path inside the container is on the host, if it is mounted."""
    for mount in sorted(container.mounts, key=lambda mount: -len(mount.target)):
        target = mount.target.rstrip("/")
        if path == target or path.startswith(target + "/"):
            return mount.source + path[len(target) :]
    return None


def mounts_of(option: Option, cwd: str, is_docker: bool) -> list[Mount]:
    flag = option.flag
    value = re.sub(r"(?<![^=,])\$(?:\(pwd\)|PWD\b|\{PWD\})", ".", option.value)
    if flag == "--mount":
        pairs = dict(part.partition("=")[::2] for part in next(csv.reader([value]), []))
        source = pairs.get("source") or pairs.get("src")
        target = pairs.get("target") or pairs.get("destination") or pairs.get("dst")
        if not (source and target and pairs.get("type", "bind") == "bind"):
            return []
        return [
            Mount(os.path.normpath(os.path.join(cwd, source)), target, bool({"readonly", "ro"} & {*pairs}))
        ]
    if flag not in (("-v", "--volume") if is_docker else ("-B", "--bind", "-H", "--home")):
        return []
    specs = [spec.split(":") for spec in ([value] if is_docker else value.split(","))]
    return [
        Mount(os.path.normpath(os.path.join(cwd, spec[0])), spec[min(1, len(spec) - 1)], "ro" in spec[2:])
        for spec in specs
        if not is_docker or (len(spec) > 1 and spec[0].startswith(("/", ".")))  # Others are named volumes.
    ]


def _split_options(words: list[str], is_docker: bool) -> tuple[list[Option], list[str]]:
    def takes_value(flag: str) -> bool:
        if is_docker:
            return flag not in _DOCKER_SWITCHES.split() and not set(flag[1:]) <= set("itdPq")
        return flag in _SINGULARITY_VALUED.split()

    options = []
    while words and words[0].startswith("-"):
        word = words.pop(0)
        flag, equals, value = word.partition("=")
        switches = re.match(r"-[itdPq]+(?=[a-z])", flag) if is_docker and takes_value(flag) else None
        if switches:  # As in -itv /data:/data.
            words[:0] = [switches[0], "-" + word[switches.end() :]]
        elif len(flag) > 2 and flag[1] != "-" and takes_value(flag[:2]):  # As in -v/data:/data.
            options.append(Option(word[:2], word[2:], (word,)))
        elif takes_value(flag) and not equals and words:
            options.append(Option(flag, words[0], (word, words.pop(0))))
        else:
            options.append(Option(flag, value, (word,)))
    return options, words
