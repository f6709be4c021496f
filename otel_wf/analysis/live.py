"""A run as it stands now: what ``status``, its live view and the report all show."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain, islice
from typing import NamedTuple

from otel_wf.analysis.activity import IDLE, SILENT, OpenTask, dead_leader_notice, open_tasks
from otel_wf.analysis.concerns import STRAGGLER, Concern, concerns
from otel_wf.analysis.earlier_runs import earlier_runs
from otel_wf.analysis.orphans import Orphan, orphans_among
from otel_wf.analysis.time_left import EarlierRun, OpenStep, TimeLeft, time_left
from otel_wf.base.units import MIB, NS_PER_S
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.curve import thinned
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.reader import Recording, RunState
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.step_digest import StepDigest, StepFigures

# Past this, the steps of an ended run that no leader has summed up are left to `tasks` and the report.
_MOST_UNREAD_BYTES = 8 * MIB
_MOST_RUNS_TRIED = 20


class StepProgress(NamedTuple):
    step: str
    internal: bool
    succeeded: int
    running: int
    queued: int
    failed: int  # Attempts.
    planned: int | None


class Waiting(NamedTuple):
    step: str
    partition: str | None
    reason: str | None
    jobs: int
    longest_s: float | None


class LiveView(NamedTuple):
    recording: Recording
    state: RunState
    now_ns: int
    dead_leader: str | None
    counts: Counter[str]
    running: list[OpenTask]
    queued: list[OpenTask]
    failures: Counter[tuple[str, str | None]]  # Failed attempts, by step and cause.
    orphans: list[Orphan]
    concerns: list[Concern]
    steps: list[StepProgress] | None
    time_left: TimeLeft | None  # None once it has ended.

    def since_s(self, time_ns: float | None) -> float | None:
        return None if time_ns is None else max(0, self.now_ns - time_ns) / NS_PER_S

    def engines_counts(self) -> Counter[str]:
        """Count the engine's own jobs by status."""
        internal = [step for step in self.steps or () if step.internal]
        return Counter({status: sum(getattr(step, status) for step in internal) for status in kinds.STATUSES})

    def waiting(self) -> list[Waiting]:
        groups: dict[tuple[str, str | None, str | None], list[TaskRecord]] = defaultdict(list)
        for item in self.queued:
            groups[item.task.step, item.task.partition, why_it_waits(item)].append(item.task)
        return [Waiting(*key, len(tasks), self.since_s(tasks[0].issued_ns)) for key, tasks in groups.items()]


def why_it_waits(item: OpenTask) -> str | None:
    if item.pending_reason:
        return ": ".join(filter(None, (item.pending_reason, item.pending_meaning)))
    if item.task.batch_system == "single_machine":
        return "no worker has begun it on the leader's host"
    return (
        "it has no ID from the scheduler yet" if item.task.batch_system and not item.task.batch_id else None
    )


class Viewer:
    """Each ``view`` reads only what is open, has failed or is new since the one before."""

    def __init__(self, recording: Recording, stall_after_s: float | None = None) -> None:
        self._folder, self._again, self._stall_after_s = recording.folder, recording.again, stall_after_s
        self._digest = StepDigest.saved(recording.folder)
        self._earlier: list[EarlierRun | None] = []

    def view(
        self, recording: Recording | None = None, failed: Iterable[TaskRecord] | None = None
    ) -> LiveView:
        """Describe the run now. A caller that lists the ``failed`` gives them; otherwise they are counted."""
        recording = recording or self._again()
        finished = _finished_steps(recording, self._digest)
        open_spans, state, now_ns = recording.open_spans(), recording.state(), time.time_ns()
        unfinished = open_tasks(open_spans, now_ns, self._stall_after_s)
        own = [item for item in unfinished if state.leader_dead or not item.is_orphan]
        running = [item for item in own if item.task.status == kinds.RUNNING]
        queued = [item for item in own if item.task.status == kinds.QUEUED]
        failed = map(TaskRecord.of, recording.task_spans(failed_only=True)) if failed is None else failed
        others = _Unsucceeded(chain((item.task for item in own), failed))
        # A live run moves on between two readings, so what is listed is counted from the lists.
        counts = Counter({kinds.RUNNING: len(running), kinds.QUEUED: len(queued)})
        counts[kinds.FAILED] = others.failures.total()
        counts[kinds.SUCCEEDED] = (
            recording.succeeded_tasks() if finished is None else sum(f.count for f in finished.values())
        )
        curves = {key: thinned(curve) for each in recording.journals for key, curve in each.curves.items()}
        found = concerns(running, finished or {}, curves, now_ns / NS_PER_S)
        planned = _plan(recording)
        left = None
        if state.status == kinds.RUNNING:
            left = self._time_left(
                finished or {}, own, found, (now_ns - state.started_ns) / NS_PER_S, planned
            )
        steps = None if finished is None else _progress(finished, others, planned)
        notice, orphans = dead_leader_notice(recording), orphans_among(open_spans)
        return LiveView(
            recording,
            state,
            now_ns,
            notice,
            counts,
            running,
            queued,
            others.failures,
            orphans,
            found,
            steps,
            left,
        )

    def _time_left(
        self,
        finished: dict[str, StepFigures],
        unfinished: list[OpenTask],
        found: list[Concern],
        elapsed_s: float,
        planned: dict[str, int] | None,
    ) -> TimeLeft:
        if not self._earlier:
            self._earlier.append(_earlier_run(self._folder))
        running_s: dict[str, list[float]] = defaultdict(list)
        queued: Counter[str] = Counter()
        for item in (item for item in unfinished if not item.task.service):
            if item.task.status == kinds.QUEUED:
                queued[item.task.step] += 1
            else:
                running_s[item.task.step].append(item.elapsed_s or 0)
        now = {step: OpenStep(running_s[step], queued[step]) for step in {*running_s, *queued}}
        left = time_left(finished, now, elapsed_s, self._earlier[0], planned)
        if held_up := next((each for each in found if each.kind in (IDLE, SILENT, STRAGGLER)), None):
            what = "a straggler" if held_up.kind == STRAGGLER else held_up.kind
            return TimeLeft(left.low_s if (left.low_s or 0) >= 1 else None, None, f"a task is {what}")
        return left


class _Unsucceeded:
    """Counts the tasks that are queued, running or failed, without keeping them."""

    def __init__(self, tasks: Iterable[TaskRecord]) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()  # By step and status.
        self.failures: Counter[tuple[str, str | None]] = Counter()
        self.first: dict[str, tuple[int, bool]] = {}  # When each step began, and whether it is internal.
        for task in tasks:
            self.counts[task.step, task.status] += 1
            if task.status == kinds.FAILED:
                self.failures[task.step, task.cause] += 1
            own = task.start_ns or task.issued_ns or 0, task.internal
            self.first[task.step] = min(self.first.get(task.step, own), own)


def _finished_steps(recording: Recording, routine: StepDigest) -> dict[str, StepFigures] | None:
    if routine.unread_bytes(recording.folder) > _MOST_UNREAD_BYTES and recording.state().ended_ns:
        return None
    routine.catch_up(recording.folder, recording.note_damage)  # Before the journals, or a task counts twice.
    return routine.with_spans(recording.tasks_beside_routine()).steps


def _plan(recording: Recording) -> dict[str, int] | None:
    runs = [span for span in recording.open_spans() if span.type == kinds.RUN]
    entries = (entry.partition(" ") for run in runs[-1:] for entry in run.texts(attr.RUN_PLAN))
    return {step: int(count) for count, _, step in entries} or None


def _earlier_run(folder: RunFolder) -> EarlierRun | None:
    """Find an earlier run to compare with. A restarted one would count the days between its starts."""
    for other in islice(earlier_runs(folder), _MOST_RUNS_TRIED):
        state = other.state()
        is_whole = (
            state.status == kinds.SUCCEEDED and state.leader and state.leader.started_ns == state.started_ns
        )
        if is_whole and (steps := _finished_steps(other, StepDigest.saved(other.folder))):
            return EarlierRun(steps, state.started_ns, state.ended_ns or 0)
    return None


def _progress(
    finished: dict[str, StepFigures], others: _Unsucceeded, planned: dict[str, int] | None
) -> list[StepProgress]:
    counts = others.counts
    first = {step: (figures.first_ns, figures.internal) for step, figures in finished.items()}
    first.update({step: min(first.get(step, own), own) for step, own in others.first.items()})
    return [
        StepProgress(
            step,
            first.get(step, (0, False))[1],
            finished[step].count if step in finished else 0,
            counts[step, kinds.RUNNING],
            counts[step, kinds.QUEUED],
            counts[step, kinds.FAILED],
            (planned or {}).get(step),
        )
        for step in dict.fromkeys([*sorted(first, key=first.__getitem__), *(planned or ())])
    ]
