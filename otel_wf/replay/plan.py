"""Plans a replay: which files and folders it mirrors, and how the command's paths are rewritten."""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from otel_wf.base.quiet_files import as_script, small_content
from otel_wf.incidents.manifest import Incident
from otel_wf.redaction.files import is_code
from otel_wf.replay.rewriting import ROOT, HostText, PathMap
from otel_wf.shell import command_line
from otel_wf.shell.container_edits import bind, container_lines, edit_containers, option, with_options
from otel_wf.shell.container_line import RUNTIMES, ContainerLine, Option, mounts_of, split_line
from otel_wf.shell.followed_paths import FollowedPaths, follow_paths
from otel_wf.shell.launch import Launch, Mount
from otel_wf.shell.named_paths import (
    SYSTEM_FOLDERS,
    is_list,
    is_projects_variable,
    is_within,
    is_within_any,
    path_words,
)

# These describe the worker's session or allocation. The caller's own apply, unless they point into the task.
_SESSION_VARIABLES = (
    r"TRACE(?:PARENT|STATE)|(?:\w+_)?(?:OTEL|RT_LOGGING)_\w*|TMP|TMPDIR|TEMP|HOME|USER|LOGNAME|HOSTNAME|SHELL"
    r"|SHLVL|PWD|OLDPWD|_|TERM|DISPLAY|TMUX\w*|SSH_\w*|DBUS_\w*|XDG_\w*|KRB5CCNAME|DOCKER_\w*|CONTAINER_HOST"
    r"|SLURM_(?:JOB_?ID|STEP\w*)|\w*CUDA_VISIBLE_DEVICES|(?:APPTAINER|SINGULARITY)_(?:CACHE|TMP)DIR"
    r"|(?:APPTAINER|SINGULARITY)ENV_TRACEPARENT|UID|EUID|PPID|SHELLOPTS|BASHOPTS|IFS|OPTIND|otel_wf_\w*"
)
_TEMPORARY_FOLDERS = ("TMPDIR", "TMP", "TEMP", "HOME")

# Many commands are given a pipe that they never read. So only a verdict that it may explain names this.
LACKED_STDIN = "stdin (a pipe, which was not saved)"

_USED_ONCE = ("--name", "--cidfile", "-d", "--detach", "--rm")
_STARTS_A_CONTAINER = rf"\b({'|'.join(RUNTIMES)}) +(?:run|exec)\b"
_HOST_PATH_OPTIONS = ("--env-file", "--overlay", "-o", "--label-file")


class ReplayPlan(NamedTuple):
    """What a replay lays out and runs. Its text has ``ROOT`` where the mirror's root goes."""

    incident: Incident
    launches: tuple[Launch, ...]  # Their cwd and streams keep the host's paths, and are always mirrored.
    folders: tuple[str, ...]
    lists: dict[str, str]  # The new content of the inputs that name other inputs.
    installed: tuple[str, ...]  # Programs and images that were not saved, but lie in a mirrored folder.
    exposed: tuple[str, ...]  # Paths outside the mirror that the command still names.
    lacks: tuple[str, ...]  # What it read in the run, and no replay can give it.
    runtimes: frozenset[str]  # The container runtimes that it starts, also from a script.
    logs: tuple[str, ...]  # The files to which its shell strings and scripts send stderr.
    words: frozenset[str]  # Those in its arguments and saved code, which may name variables.
    scripts: tuple[str, ...]  # The inputs that a shell runs.

    @property
    def workdir(self) -> str:
        return self.launches[-1].cwd if self.launches else self.incident.scratch or "/"

    @property
    def runs_only_docker(self) -> bool:
        """True if every launch is a Docker container, so that nothing of it runs on the host."""
        lines = [split_line(launch.argv) for launch in self.launches]
        return bool(lines) and all(line and line.is_docker for line in lines)

    @property
    def read_only_folders(self) -> list[str]:
        """List the mirror's own folders that are read-only. Any other path may be a link to a real one."""
        return sorted(set(self.folders).intersection(self.incident.read_only_folders))


def plan_replay(incident: Incident, home: Path) -> ReplayPlan:
    """Plan the replay of an incident whose saved files are in ``home``."""
    launches = incident.launches
    streams = [s.path for each in launches for s in (each.stdin, each.stdout, each.stderr) if s.path]
    own_files = {*(entry.path for entry in incident.inputs), *incident.outputs, *streams}
    arguments = [word for each in launches for word in each.argv]
    files = own_files.union(_other_spellings(arguments, own_files))
    absent = incident.absent_folders
    trees = {*incident.folders, *absent, *filter(None, [incident.scratch])}
    stored = {entry.path: home / entry.stored for entry in incident.inputs if entry.stored}
    all_followed = [
        follow_paths(each, lambda path, _: as_script(small_content(stored.get(path, ""))))
        for each in launches
    ]
    scripts = {path: text for followed in all_followed for path, text in followed.scripts.items()}
    host = HostText(launches, all_followed, files, trees)
    on_host = host.saved
    lines = [(line, each.cwd) for each in launches for line in container_lines(each.argv)]
    mounts = [m for line, cwd in lines for each in line.options for m in mounts_of(each, cwd, line.is_docker)]
    mirrored = {
        mount.source
        for mount in mounts
        if on_host.moves(mount.source) or any(is_within(path, mount.source) for path in files | trees)
    } - {"/"}
    # Docker shows only what is mounted. Apptainer also shows home, /tmp and what the site has chosen.
    targets = [mount.target for mount in mounts]
    seen = [path for path in files if not is_within_any(path, targets)]
    seen_trees = [path for path in trees if not is_within_any(path, targets)]
    in_container = (
        PathMap((), ()) if all(line.is_docker for line, _ in lines) else PathMap(seen, seen_trees, targets)
    )

    def rewritten(launch: Launch) -> Launch:
        def edit(line: ContainerLine) -> ContainerLine:
            return _rewrite_container(line, launch.cwd, mirrored, on_host, in_container)

        return launch._replace(
            argv=edit_containers(launch.argv, edit, partial(host.argument, launch=launch)),
            executable=launch.executable and on_host.rewrite(launch.executable),
            environment=dict(_environment(launch, host, in_container)),
        )

    folders = {*trees, *(each.cwd for each in launches), *map(os.path.dirname, map(os.path.normpath, files))}
    for launch in launches:
        places = (launch.environment.get(name, "") for name in _TEMPORARY_FOLDERS)
        folders.update(os.path.normpath(place) for place in places if on_host.moves(place))
    folders.update(host.bases, mirrored - files, incident.partial_folders, map(os.path.dirname, absent))
    lists = dict(_lists(incident, home, in_container if lines else host.paths)) if launches else {}
    lists.update((path, new) for path, text in scripts.items() if (new := host.script_file(text)) != text)
    installed = set(_installed(incident, lines, on_host))
    for followed in all_followed:
        installed.update(p for p in followed.programs if is_within_any(p, host.bases | trees))
    installed = {path for path in installed - own_files if not is_within_any(path, absent)}
    moved = tuple(map(rewritten, launches))
    texts = [lists.get(path, text) for path, text in scripts.items()]
    code = [as_script(small_content(copy)) or "" for path, copy in stored.items() if is_code(path)]
    exposed = {*_exposed(moved, texts, host), *(m.source for m in mounts if m.source not in mirrored)}
    exposed.update(entry.path for entry in incident.inputs if entry.stored is None)
    return ReplayPlan(
        incident,
        moved,
        tuple(sorted(path for path in folders if not is_within_any(path, absent))),
        lists,
        tuple(sorted(installed)),
        tuple(sorted(path for path in exposed if not (path + "/").startswith(SYSTEM_FOLDERS))),
        tuple(_lacks(incident, all_followed, {*exposed, *targets} - mirrored)),
        frozenset((*(line.runtime for line, _ in lines), *re.findall(_STARTS_A_CONTAINER, "\n".join(texts)))),
        tuple(path for followed in all_followed for path in followed.logs),
        frozenset(re.findall(r"\w+", " ".join((*arguments, *texts, *code)))),
        tuple(scripts),
    )


def _exposed(launches: Sequence[Launch], scripts: Sequence[str], host: HostText) -> Iterator[str]:
    texts = list(scripts)
    for launch in launches:
        texts += [
            word for word in launch.argv if not launch.container or word not in launch.container.command
        ]
        texts += [value for name, value in launch.environment.items() if is_projects_variable(name)]
    targets = {m.target for each in launches if each.container for m in each.container.mounts}
    return (os.path.normpath(path) for path in host.left_in(texts) if path not in targets)


def _lacks(
    incident: Incident, all_followed: Sequence[FollowedPaths], not_mirrored: set[str]
) -> Iterator[str]:
    for stream in incident.unsaved_streams:
        yield LACKED_STDIN if stream == "stdin" else f"{stream} (a pipe, which was not saved)"
    if not incident.inputs_known:
        yield "inputs that could not be looked for"
    for folder in incident.partial_folders:
        if folder not in not_mirrored and any(folder in followed.named for followed in all_followed):
            yield f"the files in {folder} that the command does not name"


def _other_spellings(arguments: list[str], files: set[str]) -> Iterator[str]:
    """Yield the words that stand for saved files: patterns, stems of indexes, paths with doubled slashes."""
    for word in path_words(arguments):
        path = os.path.normpath(word)
        if word.startswith("/") and word not in files and ".." not in word.split("/"):
            is_pattern = bool(re.search(r"[*?]", word)) and bool(fnmatch.filter(files, path))
            if path in files or is_pattern or any(file.startswith(path + ".") for file in files):
                yield word


def _rewrite_container(
    line: ContainerLine, cwd: str, mirrored: set[str], on_host: PathMap, in_container: PathMap
) -> ContainerLine:
    """Give mounts a new source and keep their target, so that the program sees the paths that it saw."""
    inside = str if line.is_docker else in_container.rewrite

    def moved(given: Option) -> Iterator[Option]:
        mounts = mounts_of(given, cwd, line.is_docker)
        if not any(mount.source in mirrored for mount in mounts) or "$" in given.value:
            is_hosts = given.flag in _HOST_PATH_OPTIONS or (
                given.flag in ("-W", "--workdir") and not line.is_docker
            )
            yield given._replace(words=tuple(map(on_host.rewrite if is_hosts else inside, given.words)))
        elif given.flag == "--mount":
            source = r"""(?<![^,"])((?:source|src)=)(?=/)"""
            yield option("--mount", re.sub(source, lambda key: key[1] + ROOT, given.value))
        else:
            for mount in mounts:
                source = ROOT + mount.source if mount.source in mirrored else mount.source
                relabel = ":z" if given.value.endswith((":z", ":Z")) and not mount.read_only else ""
                yield option(given.flag, bind(line, mount._replace(source=source)).value + relabel)

    options = [new for given in line.options for new in moved(given)]
    line = ContainerLine(
        line.head, tuple(options), on_host.rewrite(line.image), tuple(map(inside, line.command))
    )
    if line.is_docker:
        line = line._replace(head=(line.runtime, *line.head[1:]))  # So that it leads through our wrapper.
        return with_options(line, option("--rm"), without=_USED_ONCE)
    return with_options(line, bind(line, Mount(ROOT, ROOT)))


def _environment(launch: Launch, host: HostText, in_container: PathMap) -> Iterator[tuple[str, str]]:
    for name, value in launch.environment.items():
        if re.fullmatch(r"(?:APPTAINER|SINGULARITY)_BIND(?:PATH)?", name):
            specs = (spec if ":" in spec else f"{spec}:{spec}" for spec in value.split(",") if spec)
            new = ",".join(ROOT + spec if host.saved.moves(spec) else spec for spec in specs)
        elif re.match("(?:APPTAINER|SINGULARITY)ENV_", name):
            new = in_container.rewrite(value)
        else:
            new = host.variable(name, value)
        if not re.fullmatch(_SESSION_VARIABLES, name) or (name in _TEMPORARY_FOLDERS and new != value):
            yield name, new


def _lists(incident: Incident, home: Path, paths: PathMap) -> Iterator[tuple[str, str]]:
    read_from_offset = {launch.stdin.path for launch in incident.launches if launch.stdin.offset}
    for entry in incident.inputs:
        if entry.stored is None or entry.path in read_from_offset:
            continue
        text = as_script(small_content(home / entry.stored))
        if text and is_list(text) and (new := paths.rewrite_list(text)) != text:
            yield entry.path, new


def _installed(incident: Incident, lines: list[tuple[ContainerLine, str]], on_host: PathMap) -> Iterator[str]:
    named = [(line.image, cwd) for line, cwd in lines if not line.is_docker]
    for launch in incident.launches:
        programs = (*command_line.programs(launch.argv), launch.executable or launch.argv[0])
        named += [(name, launch.cwd) for name in programs if "/" in name]
    named += [(each.path, "/") for each in (incident.program, *incident.candidates) if each and each.path]
    for name, cwd in named:
        if "://" not in name and (not name.startswith("/") or on_host.moves(name)):
            yield os.path.normpath(os.path.join(cwd, name))
