"""Finds the recorded run that holds Snakemake's lock on a folder."""

from collections.abc import Iterable
from pathlib import Path

from otel_wf.conventions import attributes as attr, journal_only, spans as kinds
from otel_wf.recording.folder import list_runs
from otel_wf.recording.leader_state import read_leader_states
from otel_wf.recording.reader import Recording
from otel_wf.recording.span import Value


def stamps_of(paths: Iterable[str | Path]) -> list[str]:
    """Tell each lock file from any that had its name before."""
    return [f"{Path(path).name} {Path(path).stat().st_mtime_ns}" for path in paths]


def holder_facts(directory: Path, locks: Path) -> dict[str, Value | None]:
    """A lock is stale only if each of its files is a dead leader's, since a run may be unrecorded."""
    left, dead = set(stamps_of(locks.glob("*.lock"))), None
    for folder in reversed(list_runs(directory)):
        leader = next(reversed(read_leader_states(folder).values()), None)
        if leader is None or leader.status != kinds.RUNNING:
            continue
        starts = Recording(folder).notable_spans(kinds.RUN)
        if held := left.intersection(each for start in starts for each in start.texts(attr.RUN_LOCKS)):
            holder = f"run {folder.info().id} (process {leader.pid} on {leader.host})"
            if leader.is_alive:
                return {journal_only.LOCK_HOLDER: holder, journal_only.LOCK_IS_STALE: False}
            left, dead = left - held, dead or holder
    return {journal_only.LOCK_HOLDER: dead, journal_only.LOCK_IS_STALE: True} if dead and not left else {}
