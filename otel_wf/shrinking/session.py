"""One call of ``shrink``: it checks the failure, cuts until it is done or stopped, and checks again."""

import dataclasses
import fcntl
import os
import resource
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from otel_wf.base.errors import UserError
from otel_wf.base.text import one_line
from otel_wf.base.units import format_size
from otel_wf.conventions import causes
from otel_wf.incidents.copying import disk_bytes
from otel_wf.incidents.manifest import MANIFEST_FILE, Incident
from otel_wf.incidents.shrunk import tries
from otel_wf.replay import programs
from otel_wf.replay.debugger import Gdb, find_gdb
from otel_wf.replay.layout import check_room, make_private, plain_path_to
from otel_wf.replay.plan import LACKED_STDIN
from otel_wf.replay.running import STDERR, STDOUT, ReplayEnd
from otel_wf.replay.verdict import Ground, fault_lines, judge, not_said, sentence
from otel_wf.shrinking.best import WORK_FOLDER, Best
from otel_wf.shrinking.passes import Passes
from otel_wf.shrinking.processes import TooSlow
from otel_wf.shrinking.replays import Replayed, crashed_in, described
from otel_wf.shrinking.survey import UNKNOWN_FORM, Survey
from otel_wf.shrinking.trials import Trials, remove_tree

Stop = Literal["done", "out of time", "interrupted"]
_MOST_NOTES = 10
_LEAST_RUNS, _MOST_RUNS, _QUICK_S = 2, 5, 3  # A check goes on past the least while it has been quick.
_SLOWER, _SPARE_S = 4, 10  # A try may take so many times as long as the first run, and this much more.
_MOST_VERSION_S = 30  # A program that ignores --version may set about its whole work.
_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024
_NO_FUNCTION = "a crash in another function cannot be told from this one"
_SAME_ENOUGH = (Ground.SAME, Ground.SAME_HIDDEN, Ground.RUN_UNHEARD)


class Options(NamedTuple):
    keep: frozenset[str]  # Inputs' paths.
    only: frozenset[str]
    jobs: int
    max_time_s: float
    unprotected: bool
    memory_bytes: int  # What all tries at once may take.
    copy_limit_bytes: int  # For inputs that the run did not save.


def shrink(
    original: Incident, home: Path, folder: Path, new_id: str, options: Options, say: Callable[[str], None]
) -> tuple[Best, Stop]:
    """Make the incident in ``folder``, or go on with the one that is there."""
    end_s = time.monotonic() + options.max_time_s
    with _working_in(folder) as work:
        best = Best(original, home, folder, new_id)
        survey = Survey(original, home, best)
        trials = Trials(best, work, survey.plan.runtimes, options.unprotected, say, end_s)
        try:
            _shrink(original, survey, trials, options)
        except (KeyboardInterrupt, TooSlow) as error:
            stop: Stop = "out of time" if isinstance(error, TooSlow) else "interrupted"
            if not best.is_saved:
                raise UserError(f"{stop} before the first try. Nothing was made.") from None
            return Best(original, home, folder, new_id), stop
    return best, "done"


def _shrink(original: Incident, survey: Survey, trials: Trials, options: Options) -> None:
    best, say = trials.best, trials.say
    survey.load_pysam(survey.kept(options.keep, options.only))
    # The disk must hold the best and, for each job, a replay's copy and a candidate.
    size_bytes = sum(disk_bytes(s.stat()) for s in map(best.source_of, best.incident.inputs) if s)
    fewer = ", or give fewer --jobs" if options.jobs > 1 else ""
    check_room(best.folder, (1 + options.jobs) * size_bytes, "shrinking needs about", fewer)
    say(f"Going on after {tries(best.shrunk.tries)}." if best.is_saved else "Checking that it fails again.")
    best.shrunk.minimal = False
    _check_at_first(trials)
    largest_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * _MAXRSS_BYTES  # In the replays.
    peak_bytes = max(largest_bytes, original.usage.peak_memory_bytes or 1)
    trials.jobs = max(1, min(options.jobs, options.memory_bytes // peak_bytes))
    if trials.jobs < options.jobs:
        room = f"A try takes {format_size(peak_bytes)}, and {format_size(options.memory_bytes)} is free"
        say(f"note: --jobs is {trials.jobs}. {room}.")
    say("Counting the records.")
    survey.count(trials.end_s)
    kept = survey.kept(options.keep, options.only)
    best.take(best.incident)
    passes = Passes(trials, survey, kept)
    passes.run()
    whole = [(path, why) for path, why in survey.why_whole().items() if path not in kept]
    for path, why in whole[:_MOST_NOTES]:
        say(f"note: {os.path.basename(path)} stays whole: {why}.")
    if trials.timed_out:
        say(f"note: {tries(trials.timed_out)} ran too long, and counted as another failure.")
    say("Checking what is left.")
    last = _check_recurs(trials, list(_runs(trials, time.monotonic(), 0)))
    checked = trials.as_it_ended(best.incident, last)._replace(exit_status=last.end.status)
    best.shrunk.minimal = not passes.given_up and all(why == UNKNOWN_FORM for _, why in whole)
    best.take(best.with_copies(checked, options.copy_limit_bytes))


def _check_at_first(trials: Trials) -> None:
    """Learn how the failure looks and how long it takes, and refuse one that does not recur every time."""
    best, started_s = trials.best, time.monotonic()
    with trials.folder() as folder:
        (first,) = trials.replayed([best.incident], folder, None)
        assert first is not None  # There is no time limit yet.
        trials.limit_s = _SLOWER * (time.monotonic() - started_s) + _SPARE_S
        for note in programs.differences(first.layout):
            trials.say(f"note: {note.partition(' Give ')[0]}")
        if not best.is_saved:
            (answer,) = trials.called([partial(programs.version_of, first.layout)], folder, _MOST_VERSION_S)
            best.shrunk.version = one_line(first.as_recorded(answer)) if isinstance(answer, str) else None
    runs = [first, *_runs(trials, started_s, 1)]
    if not best.progress.failure.said:
        alike = (run for run in runs if run and judge(*run).ground in _SAME_ENOUGH)
        best.progress.failure = _as_in_the_run(next(alike, first), trials)
    _check_recurs(trials, runs)
    if best.incident.signal in causes.CRASH_SIGNALS:
        _find_the_function(trials)


def _as_in_the_run(run: Replayed, trials: Trials) -> ReplayEnd:
    """Return a replay's end with only the streams that tell of the fault, if it is the run's."""
    verdict, said = judge(*run), run.end.said
    if verdict.ground is Ground.NOT_RUN:
        raise UserError(said[STDERR].strip().removeprefix("error: "))
    is_unheard = verdict.ground is Ground.RUN_UNHEARD
    if verdict.ground not in _SAME_ENOUGH or (is_unheard and set(verdict.lacks) - {LACKED_STDIN}):
        recurs = "cannot be seen to recur" if is_unheard else "does not recur"
        raise UserError(f"the failure {recurs}, so it cannot be shrunk. {sentence(verdict)}")
    if is_unheard:
        trials.say("note: the run left no stderr, so the failure that is kept is that of a replay.")
    if verdict.incident.stderr_tail is None:
        return run.own_end(stream for stream in said if stream != STDOUT)
    said = run.own_end(said).said
    elsewhere = not_said(fault_lines(verdict.incident.stderr_tail), said[STDERR])
    telling = (stream for stream, text in said.items() if not_said(elsewhere, text) != elsewhere)
    return run.own_end([STDERR, *telling])


def _check_recurs(trials: Trials, runs: Sequence[Replayed | None]) -> Replayed:
    """Refuse unless all of the runs fail as the whole inputs did. Return the first."""
    same = [run for run in runs if run and run.is_same(trials.best.progress.failure)]
    if len(same) < len(runs):
        recurs = "recurs only sometimes" if same else "does not recur"
        count = f"in {len(same)} of {len(runs)} runs"
        left = f" What was cut so far is in {trials.best.folder}. Unless you have since changed the tool, it"
        left = f"{left} proves nothing." if trials.best.is_saved else ""
        raise UserError(f"the failure {recurs} ({count}), so it cannot be shrunk.{left}")
    return same[0]


def _runs(trials: Trials, started_s: float, done: int) -> Iterator[Replayed | None]:
    """Replay the best as often as a check asks that has ``done`` runs already."""
    quick_s = min(_QUICK_S, (trials.end_s - started_s) / 10)
    for number in range(done, _MOST_RUNS):
        if number < _LEAST_RUNS or time.monotonic() - started_s < quick_s:
            yield _run(trials)


def _run(trials: Trials, gdb: Gdb | None = None) -> Replayed | None:
    with trials.folder() as folder:
        return trials.replayed([trials.best.incident], folder, gdb)[0]


def _find_the_function(trials: Trials) -> None:
    """Have all tries run under gdb, if it sees the crash."""
    best, started_s = trials.best, time.monotonic()
    try:
        gdb = find_gdb()
    except UserError:
        trials.say(f"note: without a gdb that has Python, {_NO_FUNCTION}.")
        return
    run = _run(dataclasses.replace(trials, limit_s=_SLOWER * trials.limit_s), gdb)
    if run is None or run.end.signal != best.incident.signal:
        trials.say(f"note: gdb does not see this crash, so {_NO_FUNCTION}. `otel-wf replay --gdb` shows why.")
        return
    best.progress.under_gdb = best.progress.under_gdb or run.own_end(best.progress.failure.said)
    trials.as_it_ended(best.incident, run)
    trials.gdb, trials.limit_s = gdb, max(trials.limit_s, _SLOWER * (time.monotonic() - started_s) + _SPARE_S)
    if frame := crashed_in(run.end.backtrace):
        trials.say(f"It crashes in {described(frame)}, and each cut must crash there too.")


@contextmanager
def _working_in(folder: Path) -> Iterator[Path]:
    """Hold the folder against a second call, and yield a place in it that is removed afterwards."""
    make_private(folder)
    with (folder / ".gitignore").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"another `otel-wf shrink` is at work in {folder}") from None
        except OSError:  # Some clusters' file systems have no locks.
            pass
        remove_tree(work := folder / WORK_FOLDER)
        work.mkdir()
        plain = Path(plain_path_to(work))
        try:
            yield plain
        finally:
            remove_tree(work)
            if plain != work:
                remove_tree(plain.parent)
            if not (folder / MANIFEST_FILE).exists():
                remove_tree(folder)
