"""Tries cuts, each in a folder of its own, and keeps those with which the command fails as before."""

import errno
import hashlib
import math
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from otel_wf.base.errors import UserError
from otel_wf.base.text import one_line
from otel_wf.base.units import format_duration
from otel_wf.incidents.manifest import Incident
from otel_wf.replay.debugger import Gdb
from otel_wf.shrinking.best import Best
from otel_wf.shrinking.cuts import Candidate, Cut, make_candidate
from otel_wf.shrinking.processes import TooSlow, in_processes
from otel_wf.shrinking.replays import Replayed, end_containers, replay
from otel_wf.shrinking.sameness import Ending, described, is_same

_Result = TypeVar("_Result")


class CannotCut(Exception):
    """A cut's files could not be written."""


class Tried(NamedTuple):
    candidate: Candidate
    is_same: bool
    ending: Ending | None  # None if it was not run now.


@dataclass
class Trials:
    best: Best
    work: Path  # Needs no quoting.
    runtimes: frozenset[str]
    protection: Sequence[str]
    say: Callable[[str], None]
    end_s: float  # When --max-time is over, by ``time.monotonic``.
    jobs: int = 1
    limit_s: float = math.inf  # Of one run of the command.
    gdb: Gdb | None = None
    timed_out: int = 0

    @contextmanager
    def folder(self) -> Iterator[Path]:
        folder = self.work / os.urandom(4).hex()
        folder.mkdir()
        try:
            yield folder
        finally:
            remove_tree(folder)

    def replayed(self, incidents: Sequence[Incident], folder: Path, gdb: Gdb | None) -> list[Replayed | None]:
        """Run the incidents' commands at once. None stands for one that passed its time limit."""
        calls = [
            partial(replay, incident, self.best.folder, folder / f"replay-{number}", self.protection, gdb)
            for number, incident in enumerate(incidents)
        ]
        results = self.called(calls, folder, self.limit_s)
        for result in results:
            if isinstance(result, Exception) and not isinstance(result, TooSlow):
                raise result
        return [None if isinstance(result, Exception) else result for result in results]

    def called(
        self, calls: Sequence[Callable[[], _Result]], folder: Path, limit_s: float = math.inf
    ) -> list[_Result | Exception]:
        """Call functions that work in ``folder``, and raise TooSlow if --max-time ends them."""
        results: list[_Result | Exception] = [TooSlow()]
        try:
            results = in_processes(calls, min(self.end_s, time.monotonic() + limit_s))
        finally:
            if was_ended := any(isinstance(result, TooSlow) for result in results):
                end_containers(self.runtimes, folder)
        if was_ended and time.monotonic() >= self.end_s:
            raise TooSlow
        return results

    def first_accepted(self, cuts: Sequence[Cut], confirm: Callable[[], bool] = lambda: True) -> int | None:
        """Make the first cut that keeps the failure and is confirmed, and return which it is."""
        for start in range(0, len(cuts), self.jobs):
            with self.folder() as folder:
                for number, tried in enumerate(self._tried(cuts[start : start + self.jobs], folder), start):
                    if tried.is_same and confirm():
                        incident = tried.candidate.incident
                        incident = self.as_it_ended(incident, tried.ending) if tried.ending else incident
                        self.best.take(tried.candidate._replace(incident=incident))
                        return number
        return None

    def keeps_the_failure(self, cut: Cut) -> bool:
        """Try a cut without making it."""
        with self.folder() as folder:
            return self._tried([cut], folder)[0].is_same

    def as_it_ended(self, incident: Incident, ending: Ending) -> Incident:
        """Give an incident the messages of its own run, which quote none of the records that are gone."""
        if ending.backtrace:
            lines = (f"#{number} {described(frame)}" for number, frame in enumerate(ending.backtrace))
            self.best.shrunk.backtrace = "\n".join(lines)
        streams = self.best.progress.plain.said if self.best.progress.plain else ()
        lines = (line for stream in streams for line in ending.said.get(stream, "").splitlines())
        return incident._replace(stderr_tail="\n".join(dict.fromkeys(lines)))

    def _tried(self, cuts: Sequence[Cut], folder: Path) -> list[Tried]:
        best, started_s = self.best, time.monotonic()
        making = [
            partial(make_candidate, best.incident, best.folder, best.shrunk, cut, folder / f"cut-{number}")
            for number, cut in enumerate(cuts)
        ]
        candidates = [_made(result) for result in self.called(making, folder)]
        keys = [key_of(each.incident) for each in candidates]
        new = {key: number for number, key in enumerate(keys) if key not in best.progress.tried}
        runs = self.replayed([candidates[number].incident for number in new.values()], folder, self.gdb)
        endings = {key: run and run.ending for key, run in zip(new, runs, strict=True)}
        known = best.progress.debugged if self.gdb else best.progress.plain
        for key, ending in endings.items():
            cut = cuts[new[key]]
            same = bool(known and ending and is_same(known, ending, [*map(os.path.basename, cut.removed)]))
            best.progress.tried[key] = same
            best.shrunk.tries += 1
            self.timed_out += ending is None
            took = format_duration(time.monotonic() - started_s)
            self.say(f"try {best.shrunk.tries}: {cut.description}: {_outcome(ending, same)} ({took})")
        if new:
            best.save_progress()
        return [
            Tried(c, best.progress.tried[k], endings.get(k)) for c, k in zip(candidates, keys, strict=True)
        ]


def _made(result: Candidate | Exception) -> Candidate:
    if isinstance(result, OSError) and result.errno in (errno.ENOSPC, errno.EDQUOT):
        raise UserError(f"cannot write a candidate: {result.strerror}. Make room, and run this again.")
    if isinstance(result, Exception):
        raise CannotCut(one_line(str(result)))
    return result


def _outcome(ending: Ending | None, same: bool) -> str:
    if ending is None:
        return "past its time limit"
    return "the same failure" if same else "another failure" if ending.status or ending.program else "passed"


def key_of(incident: Incident) -> str:
    """Hash an incident's inputs, by which a candidate is known again."""
    files = [(entry.path, entry.sha256) for entry in incident.inputs]
    return hashlib.sha256(ascii(files).encode()).hexdigest()[:16]


def remove_tree(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # A replay has the job's read-only folders.
        subprocess.run(["chmod", "-R", "u+rwx", folder], capture_output=True)
        shutil.rmtree(folder, ignore_errors=True)
