"""Compares the failed program with the one at hand, asks for its version, and swaps in another."""

import os
import re
import shutil
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

from otel_wf.base.errors import UserError
from otel_wf.incidents.host import file_sha256, this_host
from otel_wf.incidents.manifest import Incident, InputFile
from otel_wf.replay.layout import SCRIPT_ENDINGS, Layout
from otel_wf.replay.rewriting import ROOT, PathMap
from otel_wf.replay.running import ask
from otel_wf.shell import command_line
from otel_wf.shell.container_edits import bind, edit_containers, running
from otel_wf.shell.container_line import ContainerLine, mounts_of
from otel_wf.shell.launch import Launch, Mount

_SWAPPED = "/.swapped"
# `command -v` gives no path for a shell's built-in, which BusyBox has for most of its programs.
_FIND_PROGRAM = (
    'case $1 in */*) PATH=. ;; esac; IFS=:; for d in $PATH; do [ -f "$d/$1" ] && [ -x "$d/$1" ] && '
    'cd "$d" && echo "${PWD%/}/$1" && exit; done; exit 1'
)


def differences(layout: Layout, swapped: Container[str] = ()) -> Iterator[str]:
    """Yield a note on each way in which the failed program, or its processor, is not the run's."""
    incident, launch = layout.plan.incident, layout.plan.launches[-1]
    search_path = f"{launch.environment.get('PATH', '')}:{os.environ.get('PATH', '')}"
    search_path, saved = search_path.replace(ROOT, layout.root), {e.path for e in incident.inputs if e.stored}
    for program in incident.suspects:
        if program.sha256 is None or program.name in swapped:
            continue
        word = next(iter(_spellings(launch, program.name)), program.name)
        local = shutil.which(_on_disk(word, launch, layout) if "/" in word else word, path=search_path)
        if program.path and program.path in saved and "/" in word:
            if os.access(program.path, os.R_OK) and file_sha256(program.path) != program.sha256:
                yield f"{program.path} has changed, and the saved copy runs. Give the new one with --swap."
        elif local is None and launch.cwd not in incident.absent_folders:
            yield f"{program.name} is not here; the run had {program.path}. Give yours with --swap."
        elif local and os.access(local, os.R_OK) and file_sha256(local) != program.sha256:
            yield f"{local} differs from the {program.name} that failed (SHA-256 {program.sha256[:12]})."
    here, there = this_host(), incident.host
    if incident.signal == "SIGILL" and there.cpu_flags and set(here.cpu_flags) != set(there.cpu_flags):
        extra = " ".join(sorted(set(here.cpu_flags) - set(there.cpu_flags))) or "no flag"
        yield f"It failed on a {there.cpu_model}. This CPU differs: it has {extra} that the other lacks."


def version_of(layout: Layout) -> str | None:
    """Ask the failed program for its version, where it ran. Some, as bwa, tell it only in their usage."""
    launch, program = layout.plan.launches[-1], layout.plan.incident.program
    if program is None or (layout.plan.runtimes and not launch.container):  # Then the host's would answer.
        return None
    word = next(iter(_spellings(launch, program.name)), program.name)
    for words in ((word, "--version"), (word,)):
        inside = edit_containers(launch.argv, lambda line, words=words: running(line, *words))  # type: ignore[misc]
        answer = ask(layout, launch, inside if launch.container else words)
        lines = f"{answer.stdout}\n{answer.stderr}".strip().splitlines()
        found = lines[:1] if len(words) > 1 and answer.returncode == 0 else []
        found += [line for line in lines[:10] if re.match(r"(?i)\s*version\b", line)]
        if version := next((line for line in found if re.search(r"\d\.\d", line)), None):
            return version
    return None


def choose_swaps(incident: Incident, given: Sequence[str]) -> tuple[Incident, dict[str, Path]]:
    """Read each ``FILE`` or ``NAME=FILE`` of --swap, and return the files by the names that they replace.

    A script that an interpreter runs is an input, so the incident is returned with the new one.
    """
    run = {os.path.basename(word) for launch in incident.launches for word in _programs(launch)}
    programs = run.union(each.name for each in incident.suspects) - {"", ".", ".."}
    read = {os.path.basename(entry.path) for entry in incident.inputs} - run
    scripts = {name for name in read if name.endswith(SCRIPT_ENDINGS)}
    swaps = {}
    for text in given:
        name, _, file = text.partition("=") if "=" in text and not os.path.exists(text) else ("", "", text)
        if not (path := Path(os.path.abspath(os.path.expanduser(file)))).is_file():
            raise UserError(f"--swap: there is no file {file}")
        can_run = os.access(path, os.X_OK)
        # Without NAME, FILE stands for its namesake, or else for the only one that it can stand for.
        likely = {each for each in scripts if Path(each).suffix == path.suffix}
        likely.update([incident.program.name] if incident.program and (can_run or not likely) else [])
        name = name or (likely.pop() if len(likely) == 1 and path.name not in programs | read else path.name)
        if name not in programs | read:
            known = ", ".join(sorted(programs | scripts))
            raise UserError(f"--swap: say which program {file} replaces, as NAME={file}: {known}")
        if not (can_run or name in read):
            raise UserError(f"--swap: {file} is not an executable file, so it cannot run as {name}")
        swaps[name] = path

    def swapped(entry: InputFile) -> InputFile:
        name = os.path.basename(entry.path)
        is_swapped = name in swaps and name in read
        return entry._replace(state="copied", stored=str(swaps[name]), mtime_ns=None) if is_swapped else entry

    return incident._replace(inputs=tuple(map(swapped, incident.inputs))), swaps


def swap(layout: Layout, name: str, fixed: Path) -> Layout:
    """Return the layout with ``fixed`` wherever its command runs the program ``name``."""
    _point(link := Path(layout.root + _SWAPPED, name), fixed)
    launches = tuple(_swap_in(launch, layout, link, fixed) for launch in layout.plan.launches)
    return layout._replace(plan=layout.plan._replace(launches=launches))


def _swap_in(launch: Launch, layout: Layout, link: Path, fixed: Path) -> Launch:
    written = _spellings(launch, link.name)
    if launch.container is not None and written:
        return _swap_in_container(launch, layout, written[0], link)
    # The place of an installed program in the mirror is free.
    installed = PathMap([word for word in written if word.startswith("/")], ())
    for word in written:
        place = Path(_on_disk(installed.rewrite(word), launch, layout))
        if "/" in word and place.parent.resolve().is_relative_to(Path(layout.root).resolve()):
            _point(place, fixed)
    search_path = ":".join(filter(None, (ROOT + _SWAPPED, launch.environment.get("PATH"))))
    return launch._replace(
        argv=tuple(map(installed.rewrite, launch.argv)),
        executable=launch.executable and installed.rewrite(launch.executable),
        environment={**launch.environment, "PATH": search_path},
    )


def _swap_in_container(launch: Launch, layout: Layout, word: str, link: Path) -> Launch:
    def place_in(line: ContainerLine) -> str:
        if word.startswith("/") and "$" not in word:
            return word
        # Only the container knows where its PATH or working folder leads, and only the script its variables.
        fixed = line._replace(options=tuple(each for each in line.options if "$" not in each.value))
        answer = ask(layout, launch, running(fixed, "/bin/sh", "-c", _FIND_PROGRAM, "sh", word).words())
        if answer.returncode or not answer.stdout.strip():
            raise UserError(f"--swap: cannot find {word} in {line.image}. {answer.stderr.strip()[-500:]}")
        return os.path.normpath(answer.stdout.splitlines()[-1])

    def edit(line: ContainerLine) -> ContainerLine:
        if "/" in word and line.command[:1] == (word,) and "$" in "".join(line.words()):
            target = f"{_SWAPPED}/{link.name}"
            line = line._replace(command=(target, *line.command[1:]))
        else:
            target = place_in(line)
        # Docker refuses two mounts with one target, and CWL mounts each input by itself.
        targets = {each: [m.target for m in mounts_of(each, "/", line.is_docker)] for each in line.options}
        others = (each for each in line.options if targets[each] != [target])
        return line._replace(options=(*others, bind(line, Mount(str(link), target, read_only=True))))

    return launch._replace(argv=edit_containers(launch.argv, edit))


def _programs(launch: Launch) -> list[str]:
    return [launch.executable] if launch.executable else command_line.programs(launch.words)


def _spellings(launch: Launch, name: str) -> list[str]:
    """List the words by which a launch runs the program ``name``."""
    return [word for word in _programs(launch) if os.path.basename(word) == name]


def _on_disk(word: str, launch: Launch, layout: Layout) -> str:
    return os.path.normpath(os.path.join(layout.root + launch.cwd, word.replace(ROOT, layout.root)))


def _point(link: Path, target: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(target)
