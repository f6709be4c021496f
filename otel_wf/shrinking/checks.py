"""Checks that the failure recurs every time, before the inputs are cut and after."""

import dataclasses
import os
import time
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from otel_wf.base.errors import UserError
from otel_wf.conventions import causes
from otel_wf.incidents.manifest import Incident
from otel_wf.replay import programs
from otel_wf.replay.debugger import find_gdb
from otel_wf.replay.messages import fault_lines, not_said
from otel_wf.replay.plan import LACKED_STDIN
from otel_wf.replay.verdict import Ground, judge, sentence
from otel_wf.shrinking.replays import Replayed, as_recorded, version_of
from otel_wf.shrinking.sameness import STDERR, STDOUT, Ending, culprit_of, described, is_same
from otel_wf.shrinking.trials import Trials

_LEAST_RUNS, _MOST_RUNS, _QUICK_S = 2, 5, 3  # A check goes on past the least while it has been quick.
_SLOWER, _SPARE_S = 4, 10  # A try may take so many times as long as the first run, and this much more.
_NO_FUNCTION = "a crash in another function cannot be told from this one"
_SAME_ENOUGH = (Ground.SAME, Ground.SAME_HIDDEN, Ground.RUN_UNHEARD)


def check_at_first(trials: Trials) -> int:
    """Learn how the failure looks and how long it takes. Return the memory of its largest process."""
    best, started_s = trials.best, time.monotonic()
    with trials.folder() as folder:
        (first,) = trials.replayed([best.incident], folder, None)
        assert first is not None  # There is no time limit yet.
        took_s = time.monotonic() - started_s
        trials.limit_s = _SLOWER * took_s + _SPARE_S
        for note in programs.differences(first.plan, first.layout, ()):
            trials.say(f"note: {note.partition(' Give ')[0]}")
        if not best.is_saved:
            best.progress.plain = _as_in_the_run(first, trials)
            (answer,) = trials.called([partial(version_of, first, trials.protection)], folder, _SPARE_S)
            best.shrunk.version = answer if isinstance(answer, str) else None
    _check_recurs(trials, first, started_s)
    if best.incident.signal in causes.CRASH_SIGNALS:
        _find_the_function(trials)
    return first.peak_memory_bytes


def check_at_last(trials: Trials, incident: Incident) -> Incident:
    """Run the best again, and return it with the status and the messages that it has now."""
    started_s = time.monotonic()
    last = _run(trials, incident)
    _check_recurs(trials, last, started_s)
    assert last is not None
    said = {**last.ending.said, STDERR: as_recorded(last.end.stderr or "", last.layout)}
    return trials.as_it_ended(incident, replace(last.ending, said=said))._replace(exit_status=last.end.status)


def _as_in_the_run(first: Replayed, trials: Trials) -> Ending:
    """Return the first replay's ending with only the streams that tell of the fault, if it is the run's."""
    verdict = judge(first.plan, first.end, first.layout.lacks, os.environ)
    if verdict.ground is Ground.NOT_RUN:
        raise UserError((first.end.stderr or "").strip().removeprefix("error: "))
    if verdict.ground not in _SAME_ENOUGH:
        again = (judge(r.plan, r.end, (), os.environ) for r in _more_runs(trials, time.monotonic()) if r)
        recurs = (
            "recurs only sometimes"
            if any(each.ground in _SAME_ENOUGH for each in again)
            else "does not recur"
        )
        raise UserError(f"the failure {recurs}, so it cannot be shrunk. {sentence(verdict)}")
    if verdict.ground is Ground.RUN_UNHEARD:
        if set(verdict.lacks) - {LACKED_STDIN}:
            raise UserError(
                f"the failure cannot be seen to recur, so it cannot be shrunk. {sentence(verdict)}"
            )
        trials.say(
            "note: the run left no stderr, so the failure that is kept is the one that a replay gives."
        )
    said, heard = first.ending.said, first.plan.incident.stderr_tail
    elsewhere = not_said(fault_lines(heard or ""), said[STDERR])

    def tells(stream: str) -> bool:
        return stream != STDOUT if heard is None else not_said(elsewhere, said[stream]) != elsewhere

    return replace(first.ending, said={s: said[s] for s in said if s == STDERR or tells(s)})


def _check_recurs(trials: Trials, first: Replayed | None, started_s: float) -> None:
    known = trials.best.progress.plain
    runs = [first, *_more_runs(trials, started_s)]
    same = sum(bool(known and run and is_same(known, run.ending)) for run in runs)
    if same < len(runs):
        recurs = "recurs only sometimes" if same else "does not recur"
        left = f" What was cut so far is in {trials.best.folder}. Unless you have since changed the tool, it"
        left = f"{left} proves nothing." if trials.best.is_saved else ""
        raise UserError(
            f"the failure {recurs} (in {same} of {len(runs)} runs), so it cannot be shrunk.{left}"
        )


def _more_runs(trials: Trials, started_s: float) -> Iterator[Replayed | None]:
    quick_s = min(_QUICK_S, (trials.end_s - started_s) / 10)
    for done in range(1, _MOST_RUNS):
        if done < _LEAST_RUNS or time.monotonic() - started_s < quick_s:
            yield _run(trials, trials.best.incident)


def _run(trials: Trials, incident: Incident) -> Replayed | None:
    with trials.folder() as folder:
        return trials.replayed([incident], folder, None)[0]


def _find_the_function(trials: Trials) -> None:
    """Have all tries run under gdb, if it sees the crash."""
    best, started_s = trials.best, time.monotonic()
    try:
        gdb = find_gdb()
    except UserError:
        trials.say(f"note: without a gdb that has Python, {_NO_FUNCTION}.")
        return
    patient = dataclasses.replace(trials, limit_s=_SLOWER * trials.limit_s)
    with trials.folder() as folder:
        (run,) = patient.replayed([best.incident], folder, gdb)
    if run is None or run.end.signal != best.incident.signal:
        trials.say(f"note: gdb does not see this crash, so {_NO_FUNCTION}. `otel-wf replay --gdb` shows why.")
        return
    streams = best.progress.plain.said if best.progress.plain else ()
    said = {stream: text for stream, text in run.ending.said.items() if stream in streams}
    best.progress.debugged = best.progress.debugged or replace(run.ending, said=said)
    trials.as_it_ended(best.incident, run.ending)
    trials.gdb, trials.limit_s = gdb, max(trials.limit_s, _SLOWER * (time.monotonic() - started_s) + _SPARE_S)
    if frame := culprit_of(run.ending.backtrace):
        trials.say(f"It crashes in {described(frame)}, and each cut must crash there too.")
