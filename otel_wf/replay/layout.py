"""Lays an incident's inputs out in a folder of their own. They are copies: a command may change them."""

import itertools
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from otel_wf.base.errors import UserError
from otel_wf.base.quiet_files import open_quietly
from otel_wf.base.units import format_size
from otel_wf.incidents.copying import copy_with_holes, disk_bytes
from otel_wf.incidents.manifest import Incident, InputFile
from otel_wf.replay.plan import LACKED_STDIN, ReplayPlan
from otel_wf.replay.rewriting import ROOT, needs_no_quoting
from otel_wf.replay.script import ROOT_VARIABLE, START, UNPROTECTED, lacking, protecting
from otel_wf.shell.named_paths import is_within_any

RUN_SCRIPT = "run.sh"
_MOST_LACKS = 20
SCRIPT_ENDINGS = (".py", ".R", ".r", ".pl", ".pm", ".rb", ".sh", ".jar")


class Layout(NamedTuple):
    """A replay's folder, once the plan's inputs are in it."""

    plan: ReplayPlan
    folder: Path
    root: str  # The mirror, by a path that needs no quoting.
    notes: tuple[str, ...]
    lacks: tuple[str, ...]  # Inputs that are not as they were in the run.
    unprotected: bool  # The user has allowed writes outside the folder.

    def write_protected(self, name: str, lines: Iterable[str]) -> list[str]:
        """Write a protected script that ends in ``lines``, and return the command that runs it."""
        path, lacks = self.folder / name, map(lacking, self.lacks[:_MOST_LACKS])
        lines = [*protecting(self.plan, lines, sys.executable), *lacks, START]
        text = "\n".join(("#!/bin/sh", f"{ROOT_VARIABLE}={shlex.quote(self.root)}", *lines, ""))
        path.write_bytes(os.fsencode(text))
        path.chmod(0o700)
        return ["sh", str(path), *[UNPROTECTED] * self.unprotected]


def free_folder(wanted: Path | None, default: str) -> Path:
    """Choose a new or empty folder, since an earlier replay's may hold the user's own changes."""
    if wanted is None:
        names = (default + (f"-{n}" if n > 1 else "") for n in itertools.count(1))
        return Path(next(name for name in names if not os.path.lexists(name))).absolute()
    if os.path.lexists(wanted) and not (wanted.is_dir() and not any(wanted.iterdir())):
        script = wanted / RUN_SCRIPT
        again = f" To run what is there again: sh {script}" if script.exists() else ""
        raise UserError(f"{wanted} is in use. Give --dir a new or empty folder.{again}")
    return Path(os.path.abspath(wanted))


def make_private(folder: Path) -> None:
    """Make a folder that only its owner can read and that git ignores, since inputs may be patient data."""
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    (folder / ".gitignore").write_text("*\n")


def lay_out(plan: ReplayPlan, home: Path, folder: Path, *, unprotected: bool = False) -> Layout:
    """Fill ``folder`` for the replay of an incident whose saved files are in ``home``."""
    incident = plan.incident
    sources = {entry: source_of(entry, incident, home) for entry in incident.inputs}
    check_room(folder, sum(disk_bytes(os.stat(each)) for each in sources.values() if each), "the inputs take")
    make_private(folder)
    (mirror := folder / "root").mkdir()
    root = plain_path_to(mirror)
    for path in plan.folders:
        os.makedirs(root + path, exist_ok=True)
        if plan.runtimes:  # A container's user may be another. The replay's folder keeps strangers out.
            os.chmod(root + path, 0o777)
    notes = [f"The replay lacks {what}." for what in plan.lacks if what != LACKED_STDIN]
    lacks = list(plan.lacks)
    for entry, source in sources.items():
        if source:
            _copy(entry, source, root, plan.lists.get(entry.path))
        note, is_as_it_was = _origin_of(entry, source)
        notes += [note] if note else []
        lacks += [] if is_as_it_was else [f"the original {entry.path}"]
    modules = set(_modules_beside_scripts(incident)) - {*incident.outputs, *incident.absent_folders}
    for path in (*modules, *plan.installed):
        place = Path(root + path)
        is_free = not os.path.lexists(place) and place.resolve().is_relative_to(mirror.resolve())
        if is_free and os.path.exists(path):
            place.parent.mkdir(parents=True, exist_ok=True)
            if path not in modules:
                place.symlink_to(path)  # A program finds what belongs to it beside its real place.
            elif os.path.isdir(path):
                shutil.copytree(path, place, ignore_dangling_symlinks=True)
            else:
                shutil.copy2(path, place)
    for path in plan.read_only_folders:
        os.chmod(root + path, 0o555)
    (folder / "work").symlink_to("root" + plan.workdir)
    notes += (f"Paths were rewritten in {path}." for path in plan.lists)
    return Layout(plan, folder, root, tuple(notes), tuple(lacks), unprotected)


def _origin_of(entry: InputFile, source: str | None) -> tuple[str | None, bool]:
    """Give a note on an input that is no saved original, and tell whether it is as it was in the run."""
    if entry.state == "changed":
        return f"{entry.path} was changed after the command started; this is the changed file.", False
    if entry.stored is not None:
        return None, True
    reason = f"{entry.path} ({format_size(entry.size_bytes)}) {entry.why_absent}"
    if source is None:
        origin = f" It came from {entry.source}." if entry.source else ""
        return f"{reason}, and is not on this machine.{origin}", False
    status, note = os.stat(source), f"{reason}; using a copy of {source} as it is now"
    if entry.size_bytes not in (None, status.st_size):
        return f"{note}, with another size.", False
    return f"{note}.", source != entry.path or entry.mtime_ns in (None, status.st_mtime_ns)


def source_of(entry: InputFile, incident: Incident, home: Path) -> str | None:
    """Find an input's saved copy, or else the file where it lives."""
    if entry.stored is not None:
        if not (home / entry.stored).is_file():
            raise UserError(f"the incident in {home} is damaged: it lacks {entry.stored}")
        return str(home / entry.stored)
    store = _store_folder(incident)
    in_store = os.path.join(store, entry.source) if store and entry.source else None
    places = filter(None, (entry.path, entry.source, in_store))
    return next((place for place in places if os.path.isabs(place) and os.path.isfile(place)), None)


def _store_folder(incident: Incident) -> str | None:
    store = (incident.job_store or "").removeprefix("file:")
    return store if store.startswith("/") else None


def check_room(folder: Path, size_bytes: int, need: str, other_way: str = "") -> None:
    """Refuse a folder with too little room. ``need`` and ``other_way`` are words for the message."""
    free_bytes = shutil.disk_usage(next(place for place in (folder, *folder.parents) if place.exists())).free
    if size_bytes > free_bytes:
        room = f"{need} {format_size(size_bytes)}, and {folder} has {format_size(free_bytes)} free"
        raise UserError(f"{room}. Choose another place with --dir{other_way}.")


def plain_path_to(mirror: Path) -> str:
    """Return a path to the folder that needs no quoting, if need be a link in a new temporary folder."""
    if needs_no_quoting(str(mirror)):
        return str(mirror)
    temporary = tempfile.gettempdir()
    link = Path(tempfile.mkdtemp(prefix="otel-wf-", dir=temporary if needs_no_quoting(temporary) else "/tmp"))
    (link / "root").symlink_to(mirror)
    return str(link / "root")


def _copy(entry: InputFile, source: str, root: str, new_text: str | None) -> None:
    place = Path(root + entry.path)
    if new_text is None:
        with open_quietly(source) as original, place.open("wb") as copy:
            copy_with_holes(original, copy)
    else:
        place.write_bytes(os.fsencode(new_text.replace(ROOT, root)))
    place.chmod(entry.mode & 0o777 | 0o600)
    if entry.mtime_ns is not None:
        os.utime(place, ns=(entry.mtime_ns, entry.mtime_ns))


def _modules_beside_scripts(incident: Incident) -> Iterator[str]:
    """Yield the code that lies beside each saved script, which the script may import."""
    engines = [os.path.realpath(place) for place in (_store_folder(incident), incident.scratch) if place]
    scripts = (entry.path for entry in incident.inputs if entry.path.endswith(SCRIPT_ENDINGS))
    for folder in {os.path.dirname(p) for p in scripts if not is_within_any(os.path.realpath(p), engines)}:
        for path in Path(folder).glob("*") if os.access(folder, os.R_OK) else ():
            if path.suffix in SCRIPT_ENDINGS or os.path.exists(path / "__init__.py"):
                yield str(path)
