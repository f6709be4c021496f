"""Removes old runs, or only their incidents, and tells how much that frees."""

import contextlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from otel_wf.base.errors import UserError
from otel_wf.conventions import spans as kinds
from otel_wf.incidents.lookup import incident_folders
from otel_wf.recording.folder import IMPORT_PREFIX, INFO_FILE, RunFolder, list_runs
from otel_wf.recording.reader import Recording
from otel_wf.recording.run_facts import AskAboutJobs


class Removal(NamedTuple):
    run: RunFolder
    workflow: str
    ended_ns: int
    incidents: int
    paths: tuple[Path, ...]
    size_bytes: int


def run_named(directory: Path, name: str) -> RunFolder:
    """Find a run by its whole name or its own path. What readers take for "the latest" names none here."""
    runs = {run.path.name: run for run in list_runs(directory)}
    if name in runs:
        return runs[name]
    path = Path(name)
    if name and os.path.isfile(path / INFO_FILE):
        # A link to a run is removed as a link, so only the way to it is resolved.
        return RunFolder(path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name)
    alike = [each for each in runs if name and each.startswith(name)]
    hint = f"Did you mean {alike[0]}?" if len(alike) == 1 else "`otel-wf runs` lists them."
    raise UserError(f"{name!r} is not a run's whole name or its own folder, so nothing was removed. {hint}")


def ended_ns(run: RunFolder, ask: AskAboutJobs) -> int | None:
    """Return when the run ended, or None while its leader or a worker lives. An import ends when made."""
    recording = Recording(run, ask)
    state = recording.state()
    if state.status in (kinds.RUNNING, kinds.QUEUED) or any(recording.facts.workers.values()):
        return None
    return recording.info.created_ns if recording.info.id.startswith(IMPORT_PREFIX) else state.ended_ns


def plan_removal(run: RunFolder, ended: int, *, incidents_only: bool) -> Removal:
    paths = tuple(filter(Path.exists, (run.incidents, run.blobs))) if incidents_only else (run.path,)
    return Removal(run, run.info().workflow, ended, len(incident_folders(run)), paths, _size_of(paths))


def remove(removal: Removal, ask: AskAboutJobs) -> bool:
    """Carry out a removal. Return False, and remove nothing, if the run has been restarted since."""
    if ended_ns(removal.run, ask) is None:
        return False
    for path in removal.paths:
        path.unlink() if path.is_symlink() else shutil.rmtree(path)
    return True


def _size_of(tops: Iterable[Path]) -> int:
    """Add up the space that the folders take. Hard links to one file count once."""
    sizes = {}
    for top in tops:
        for folder, _, names in () if top.is_symlink() else os.walk(top):
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    status = os.lstat(os.path.join(folder, name))
                    sizes[status.st_ino] = min(status.st_size, status.st_blocks * 512)
    return sum(sizes.values())
