"""Tries cuts, each in a folder of its own, and keeps those with which the command fails as before."""

import errno
import math
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from otel_wf.base.errors import UserError
from otel_wf.base.text import one_line
from otel_wf.base.units import format_duration
from otel_wf.incidents.manifest import Incident
from otel_wf.replay.debugger import Gdb
from otel_wf.shell.container_line import DAEMON_RUNTIMES
from otel_wf.shrinking.best import Best, Contents, Cut, key_of
from otel_wf.shrinking.processes import TooSlow, in_processes
from otel_wf.shrinking.replays import Replayed, described, replay

_Result = TypeVar("_Result")


class CannotCut(Exception):
    """A file can be cut no further, for the reason that this gives."""


@dataclass
class Trials:
    best: Best
    work: Path  # Needs no quoting.
    runtimes: frozenset[str]
    unprotected: bool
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
            partial(replay, incident, self.best.folder, folder / f"replay-{number}", gdb, self.unprotected)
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
                _end_containers(self.runtimes, folder)
        if was_ended and time.monotonic() >= self.end_s:
            raise TooSlow
        return results

    def first_accepted(self, cuts: Sequence[Cut], confirm: Callable[[], bool] = lambda: True) -> int | None:
        """Make the first cut that keeps the failure and is confirmed, and return which it is."""
        for start in range(0, len(cuts), self.jobs):
            with self.folder() as folder:
                for number, same in enumerate(self._tried(cuts[start : start + self.jobs], folder), start):
                    if same and confirm():
                        self.best.take(*same)
                        return number
        return None

    def keeps_the_failure(self, cut: Cut) -> bool:
        """Try a cut without making it."""
        with self.folder() as folder:
            return self._tried([cut], folder)[0] is not None

    def as_it_ended(self, incident: Incident, run: Replayed) -> Incident:
        """Give an incident the messages of its own run, which quote none of the records that are gone."""
        if run.end.backtrace:
            lines = (f"#{number} {described(frame)}" for number, frame in enumerate(run.end.backtrace))
            self.best.shrunk.backtrace = "\n".join(lines)
        said = (run.as_recorded(run.end.said.get(stream, "")) for stream in self.best.progress.failure.said)
        lines = (line for text in said for line in text.splitlines())
        return incident._replace(stderr_tail="\n".join(dict.fromkeys(lines)))

    def _tried(self, cuts: Sequence[Cut], folder: Path) -> list[tuple[Incident, Contents] | None]:
        """Try the cuts at once, and give the candidates of those that keep the failure."""
        best, progress, started_s = self.best, self.best.progress, time.monotonic()
        making = [partial(best.candidate, cut, folder / f"cut-{number}") for number, cut in enumerate(cuts)]
        made = [_made(result) for result in self.called(making, folder)]
        keys = [key_of(incident) for incident, _ in made]
        candidates = dict(zip(keys, made, strict=True))
        new = {key: cut for key, cut in zip(keys, cuts, strict=True) if key not in progress.tried}
        runs = self.replayed([candidates[key][0] for key in new], folder, self.gdb)
        known = (self.gdb and progress.under_gdb) or progress.failure
        for (key, cut), run in zip(new.items(), runs, strict=True):
            progress.tried[key] = bool(run and run.is_same(known, cut.removed))
            if run is None:
                outcome, self.timed_out = "past its time limit", self.timed_out + 1
            elif progress.tried[key]:
                outcome, (incident, contents) = "the same failure", candidates[key]
                candidates[key] = self.as_it_ended(incident, run), contents
            else:
                outcome = "another failure" if run.own_end(()).status else "passed"
            best.shrunk.tries += 1
            took = format_duration(time.monotonic() - started_s)
            self.say(f"try {best.shrunk.tries}: {cut.description}: {outcome} ({took})")
        if new:
            best.save_progress()
        return [candidates[key] if progress.tried[key] else None for key in keys]


def _made(result: _Result | Exception) -> _Result:
    if isinstance(result, OSError) and result.errno in (errno.ENOSPC, errno.EDQUOT):
        raise UserError(f"cannot write a candidate: {result.strerror}. Make room, and run this again.")
    if isinstance(result, Exception):
        raise CannotCut(one_line(str(result)))
    return result


def _end_containers(runtimes: frozenset[str], folder: Path) -> None:
    """Kill the containers that mount something in ``folder``. A daemon's outlive their client."""
    for client in runtimes.intersection(DAEMON_RUNTIMES):
        with suppress(OSError):
            listing = [client, "ps", "--no-trunc", "--format", "{{.ID}} {{.Mounts}}"]
            rows = subprocess.run(listing, capture_output=True, text=True).stdout.splitlines()
            if ours := [row.split()[0] for row in rows if f"{folder}/" in row]:
                subprocess.run([client, "kill", *ours], capture_output=True)


def remove_tree(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # A replay has the job's read-only folders.
        subprocess.run(["chmod", "-R", "u+rwx", folder], capture_output=True)
        shutil.rmtree(folder, ignore_errors=True)
