"""A run as it stands now: what ``status``, its live view and the report all show."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

from otel_wf.analysis.activity import ENDED, IDLE, SILENT, OpenTask, dead_leader_notice, open_tasks
from otel_wf.analysis.concerns import STRAGGLER, concerns
from otel_wf.analysis.earlier_runs import earlier_runs
from otel_wf.analysis.orphans import orphans_among
from otel_wf.analysis.time_left import EarlierRun, OpenStep, TimeLeft, time_left
from otel_wf.base.units import MIB, NS_PER_S, format_duration, format_size
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.step_digest import StepDigest, StepFigures
from otel_wf.recording.usage import thinned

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


class LiveView:
    """Describes a run from what is open or has failed, and from a digest of the rest.

    A caller that lists the ``failed`` gives them. One that looks again gives the last view's ``digest``.
    """

    RUNNING_FIGURES = ("Time", "CPU", "Memory", "Of", "Last seen")  # The numbers in a ``running_row``.

    def __init__(
        self,
        recording: Recording,
        stall_after_s: float | None = None,
        *,
        failed: Iterable[TaskRecord] | None = None,
        digest: StepDigest | None = None,
    ) -> None:
        self.recording, self.digest = recording, digest or StepDigest.saved(recording.folder)
        finished = _finished_steps(recording, self.digest)
        open_spans, self.state, self.now_ns = recording.open_spans(), recording.state(), time.time_ns()
        self.dead_leader, self.orphans = dead_leader_notice(recording), orphans_among(open_spans)
        unfinished = open_tasks(open_spans, self.now_ns, stall_after_s)
        own = [item for item in unfinished if self.state.leader_dead or not item.is_orphan]
        self.running = [item for item in own if item.task.status == kinds.RUNNING]
        self.queued = [item for item in own if item.task.status == kinds.QUEUED]
        curves = {key: thinned(curve) for each in recording.journals for key, curve in each.curves.items()}
        self.concerns = concerns(self.running, finished or {}, curves)
        runs = [span for span in open_spans if span.type == kinds.RUN]
        entries = (entry.partition(" ") for run in runs[-1:] for entry in run.texts(attr.RUN_PLAN))
        planned = {step: int(count) for count, _, step in entries}
        is_running = self.state.status == kinds.RUNNING
        self.time_left = self._time_left(finished or {}, own, planned) if is_running else None
        # A live run moves on between two readings, so what is listed is counted from the lists.
        failed = map(TaskRecord.of, recording.task_spans(failed_only=True)) if failed is None else failed
        steps, self.failures = _progress(finished or {}, chain((item.task for item in own), failed), planned)
        self.counts, self.engines_counts = _counts(steps), _counts([step for step in steps if step.internal])
        self.steps = None if finished is None else steps
        if finished is None:
            self.counts[kinds.SUCCEEDED], self.engines_counts = recording.succeeded_tasks(), Counter()

    def since_s(self, time_ns: float | None) -> float | None:
        return None if time_ns is None else max(0, self.now_ns - time_ns) / NS_PER_S

    def waiting(self) -> list[Waiting]:
        groups: dict[tuple[str, str | None, str | None], list[TaskRecord]] = defaultdict(list)
        for item in self.queued:
            groups[item.task.step, item.task.partition, item.why_it_waits()].append(item.task)
        return [Waiting(*key, len(tasks), self.since_s(tasks[0].issued_ns)) for key, tasks in groups.items()]

    def running_row(self, item: OpenTask) -> dict[str, str | None]:
        """Word a running task, by heading. A cell is None where there is nothing to say."""
        task = item.task
        # A task whose leader or job has ended may be long gone, so only the time that was seen counts.
        elapsed_s = task.duration_s if self.state.ended_ns or item.activity == ENDED else item.elapsed_s
        return {
            "Host": task.host,
            "Batch ID": task.batch_id,
            "Time": None if elapsed_s is None else format_duration(elapsed_s),
            "Activity": item.activity if item.idle_s is None else f"idle {format_duration(item.idle_s)}",
            "CPU": None if item.recent_cores is None else f"{item.recent_cores:.0%}",
            "Memory": "-" if task.last_memory_bytes is None else format_size(task.last_memory_bytes),
            "Of": None if task.memory_limit_bytes is None else format_size(task.memory_limit_bytes),
            "Last seen": None if item.silent_s is None else f"{format_duration(item.silent_s)} ago",
            "Command": item.programs(),
        }

    def _time_left(
        self, finished: dict[str, StepFigures], own: list[OpenTask], planned: dict[str, int]
    ) -> TimeLeft:
        running_s: dict[str, list[float]] = defaultdict(list)
        queued: Counter[str] = Counter()
        for item in (item for item in own if not item.task.service):
            if item.task.status == kinds.QUEUED:
                queued[item.task.step] += 1
            else:
                running_s[item.task.step].append(item.elapsed_s or 0)
        now = {step: OpenStep(running_s[step], queued[step]) for step in {*running_s, *queued}}
        elapsed_s = (self.now_ns - self.state.started_ns) / NS_PER_S
        left = time_left(finished, now, elapsed_s, _earlier_run(self.recording.folder), planned)
        if held_up := next((each for each in self.concerns if each.kind in (IDLE, SILENT, STRAGGLER)), None):
            what = "a straggler" if held_up.kind == STRAGGLER else held_up.kind
            return TimeLeft(left.low_s if (left.low_s or 0) >= 1 else None, None, f"a task is {what}")
        return left


def _finished_steps(recording: Recording, routine: StepDigest) -> dict[str, StepFigures] | None:
    if routine.unread_bytes(recording.folder) > _MOST_UNREAD_BYTES and recording.state().ended_ns:
        return None
    routine.catch_up(recording.folder, recording.note_damage)  # Before the journals, or a task counts twice.
    return routine.with_spans(recording.tasks_beside_routine()).steps


@cache
def _earlier_run(folder: RunFolder) -> EarlierRun | None:
    """Find an earlier run to compare with. A restarted one would count the days between its starts."""
    for other in islice(earlier_runs(folder), _MOST_RUNS_TRIED):
        state = other.state()
        has_one_start = state.leader and state.leader.started_ns == state.started_ns
        is_whole = state.status == kinds.SUCCEEDED and has_one_start
        if is_whole and (steps := _finished_steps(other, StepDigest.saved(other.folder))):
            return EarlierRun(steps, state.started_ns, state.ended_ns or 0)
    return None


def _progress(
    finished: dict[str, StepFigures], others: Iterable[TaskRecord], planned: dict[str, int]
) -> tuple[list[StepProgress], Counter[tuple[str, str | None]]]:
    """Count each step's tasks without keeping them, and also its failed attempts by cause."""
    counts = Counter({(step, kinds.SUCCEEDED): figures.count for step, figures in finished.items()})
    first = {step: (figures.first_ns, figures.internal) for step, figures in finished.items()}
    failures: Counter[tuple[str, str | None]] = Counter()
    for task in others:
        counts[task.step, task.status] += 1
        if task.failed:
            failures[task.step, task.cause] += 1
        own = task.start_ns or task.issued_ns or 0, task.internal
        first[task.step] = min(first.get(task.step, own), own)
    steps = []
    for step in dict.fromkeys([*sorted(first, key=first.__getitem__), *planned]):
        numbers = {status: counts[step, status] for status in kinds.STATUSES}
        is_internal = step in first and first[step][1]
        steps.append(StepProgress(step, is_internal, **numbers, planned=planned.get(step)))
    return steps, failures


def _counts(steps: list[StepProgress]) -> Counter[str]:
    return Counter({status: sum(getattr(step, status) for step in steps) for status in kinds.STATUSES})
