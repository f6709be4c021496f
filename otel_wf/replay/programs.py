"""Compares the failed program with the one at hand, and swaps in another."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from otel_wf.base.errors import UserError
from otel_wf.incidents.host import file_sha256, this_host
from otel_wf.incidents.manifest import Incident
from otel_wf.replay.layout import Layout
from otel_wf.replay.plan import ReplayPlan
from otel_wf.replay.rewriting import ROOT, PathMap
from otel_wf.shell import command_line
from otel_wf.shell.container_edits import bind, edit_containers, running, with_options
from otel_wf.shell.container_line import ContainerLine, mounts_of
from otel_wf.shell.launch import Launch, Mount

_SWAPPED = "/.swapped"


def differences(plan: ReplayPlan, layout: Layout, swapped: Sequence[str]) -> Iterator[str]:
    incident, launch = plan.incident, plan.launches[-1]
    search_path = (
        launch.environment.get("PATH", "").replace(ROOT, layout.root) + ":" + os.environ.get("PATH", "")
    )
    written, saved = as_written(launch), {entry.path for entry in incident.inputs if entry.stored}
    for program in incident.suspects:
        if program.sha256 is None or program.name in swapped:
            continue
        word = next((w for w in written if os.path.basename(w) == program.name), program.name)
        word = word.replace(ROOT, layout.root)
        local = shutil.which(
            os.path.join(layout.root + launch.cwd, word) if "/" in word else word, path=search_path
        )
        if program.path and program.path in saved and "/" in word:
            if os.access(program.path, os.R_OK) and file_sha256(program.path) != program.sha256:
                yield f"{program.path} has changed, and the saved copy runs. Give the new one with --swap."
        elif local is None and launch.cwd in incident.absent_folders:
            continue
        elif local is None:
            yield f"{program.name} is not here; the run had {program.path}. Give yours with --swap."
        elif os.access(local, os.R_OK) and file_sha256(local) != program.sha256:
            yield f"{local} differs from the {program.name} that failed (SHA-256 {program.sha256[:12]})."
    here, there = this_host(), incident.host
    if incident.signal == "SIGILL" and there.cpu_flags and set(here.cpu_flags) != set(there.cpu_flags):
        extra = " ".join(sorted(set(here.cpu_flags) - set(there.cpu_flags))) or "no flag"
        yield f"It failed on a {there.cpu_model}. This CPU differs: it has {extra} that the other lacks."


def choose_swaps(incident: Incident, given: Sequence[str]) -> dict[str, Path]:
    """Read each ``FILE`` or ``NAME=FILE`` of --swap, and return the files by the programs they replace."""
    names = {program.name for program in incident.suspects}
    names.update(os.path.basename(word) for launch in incident.launches for word in as_written(launch))
    swaps = {}
    for text in given:
        name, _, file = text.partition("=") if "=" in text and not os.path.exists(text) else ("", "", text)
        path = Path(os.path.abspath(os.path.expanduser(file)))
        if not (path.is_file() and os.access(path, os.X_OK)):
            raise UserError(f"--swap: {file} is not an executable file")
        name = name or (incident.program.name if incident.program and path.name not in names else path.name)
        if name not in names or name in ("", ".", ".."):
            raise UserError(
                f"--swap: say which program {file} replaces, as NAME={file}: {', '.join(sorted(names))}"
            )
        swaps[name] = path
    return swaps


def swap(launch: Launch, layout: Layout, name: str, fixed: Path) -> Launch:
    """Return the launch with ``fixed`` wherever it runs the program ``name``."""
    link = Path(layout.root + _SWAPPED, name)
    link.parent.mkdir(exist_ok=True)
    _point(link, fixed)
    written = [word for word in as_written(launch) if os.path.basename(word) == name]
    if launch.container is not None and written:
        return _swap_in_container(launch, written[0], link)
    for word in written:
        place = Path(
            os.path.normpath(os.path.join(layout.root + launch.cwd, word.replace(ROOT, layout.root)))
        )
        if "/" in word and place.parent.resolve().is_relative_to(Path(layout.root).resolve()):
            _point(place, fixed)
        elif word.startswith("/"):  # Installed. Its place in the mirror is free.
            Path(layout.root + word).parent.mkdir(parents=True, exist_ok=True)
            _point(Path(layout.root + word), fixed)
            rewrite = PathMap([word], ()).rewrite
            executable = launch.executable and rewrite(launch.executable)
            launch = launch._replace(argv=tuple(map(rewrite, launch.argv)), executable=executable)
    search_path = ":".join(filter(None, (ROOT + _SWAPPED, launch.environment.get("PATH"))))
    return launch._replace(environment={**launch.environment, "PATH": search_path})


def as_written(launch: Launch) -> list[str]:
    """List the programs that a launch runs, in its own spelling."""
    if launch.executable:
        return [launch.executable]
    return command_line.programs(launch.container.command if launch.container else launch.argv)


def _point(link: Path, target: Path) -> None:
    link.unlink(missing_ok=True)
    link.symlink_to(target)


def _swap_in_container(launch: Launch, word: str, link: Path) -> Launch:
    def edit(line: ContainerLine) -> ContainerLine:
        # Only the container knows where its PATH or working folder leads.
        find = 'p=$(command -v "$1") && cd "$(dirname "$p")" && echo "$PWD/${p##*/}"'
        asking = running(line, "/bin/sh", "-c", find, "sh", word).words()
        root = str(link.parent.parent)
        answer = subprocess.run(
            [each.replace(ROOT, root) for each in asking],
            cwd=root + launch.cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if answer.returncode or not answer.stdout.strip():
            raise UserError(f"--swap: cannot find {word} in {line.image}. {answer.stderr.strip()[-500:]}")
        target = answer.stdout.splitlines()[-1]
        # Docker refuses two mounts with one target, and CWL mounts each input by itself.
        targets = {each: [m.target for m in mounts_of(each, "/", line.is_docker)] for each in line.options}
        others = (each for each in line.options if targets[each] != [target])
        line = line._replace(options=tuple(others))
        return with_options(line, bind(line, Mount(str(link), target, read_only=True)))

    return launch._replace(argv=edit_containers(launch.argv, edit))
