"""Removes old runs, or only their incidents, and tells how much that frees."""

import contextlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from otel_wf.conventions import spans as kinds
from otel_wf.incidents.lookup import incident_folders
from otel_wf.recording.folder import IMPORT_PREFIX, RunFolder
from otel_wf.recording.reader import Recording


class Removal(NamedTuple):
    run: RunFolder
    workflow: str
    ended_ns: int
    incidents: int
    paths: tuple[Path, ...]
    size_bytes: int


def ended_ns(run: RunFolder) -> int | None:
    """None while it is going, as it is while workers outlive their leader. An import ends when it is made."""
    recording = Recording(run)
    state = recording.state()
    if state.status in (kinds.RUNNING, kinds.QUEUED) or any(recording.facts.workers.values()):
        return None
    return recording.info.created_ns if recording.info.id.startswith(IMPORT_PREFIX) else state.ended_ns


def plan_removal(run: RunFolder, ended: int, *, incidents_only: bool) -> Removal:
    paths = tuple(filter(Path.exists, (run.incidents, run.blobs))) if incidents_only else (run.path,)
    return Removal(run, run.info().workflow, ended, len(incident_folders(run)), paths, _size_of(paths))


def remove(removal: Removal) -> bool:
    """False if the run has been restarted since the removal was planned."""
    if ended_ns(removal.run) is None:
        return False
    for path in removal.paths:
        path.unlink() if path.is_symlink() else shutil.rmtree(path)
    return True


def _size_of(tops: Iterable[Path]) -> int:
    """An incident's files are hard links, which count once."""
    sizes = {}
    for top in tops:
        for folder, _, names in () if top.is_symlink() else os.walk(top):
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    status = os.lstat(os.path.join(folder, name))
                    sizes[status.st_ino] = min(status.st_size, status.st_blocks * 512)
    return sum(sizes.values())
