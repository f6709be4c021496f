"""One pass over a run's tasks for the exact figures, and the choice of those that the page lists."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

from otel_wf.analysis.cost import Ledger
from otel_wf.analysis.critical_path import CriticalPath, JobEnds, job_of
from otel_wf.analysis.prices import Prices
from otel_wf.analysis.sizing import Observations
from otel_wf.analysis.summary import Figures
from otel_wf.conventions import spans as kinds
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.span import Span

MOST_LISTED = 100_000
_SAMPLE = 20_000  # Of a larger run. As many again may be listed for being failed, running or on the path.


@dataclass(frozen=True)
class Survey:
    steps: dict[str, Figures]  # In the order of their first task.
    observations: Observations
    listed: list[TaskRecord]  # In the order in which they started.
    path: CriticalPath | None
    is_timed: bool
    ledger: Ledger


def survey(recording: Recording, most_listed: int = MOST_LISTED, prices: Prices | None = None) -> Survey:
    steps: dict[str, Figures] = defaultdict(Figures)
    observations, ends, listed = Observations(), JobEnds(), []
    count, is_timed = 0, False
    ledger = Ledger(prices=prices)

    def charged(spans: Iterator[Span], kind: str) -> Iterator[Span]:
        for span in spans:
            if span.type == kind:
                ledger.add(span)
            yield span

    for task in map(TaskRecord.of, charged(recording.task_spans(), kinds.TASK)):
        steps[task.step].add(task)
        observations.add(task)
        ends.add(task)
        count, is_timed = count + 1, is_timed or bool(task.start_ns or task.issued_ns)
        listed.append(task)
        if count > most_listed:
            listed.clear()
    chain = ends.chain(charged(recording.spans(kinds.JOB), kinds.JOB))
    if count > most_listed:
        listed = _chosen(recording, set(chain), -(-count // min(_SAMPLE, most_listed)))
    ordered = dict(sorted(steps.items(), key=lambda pair: pair[1].first_order))
    return Survey(
        ordered,
        observations,
        sorted(listed, key=attrgetter("order")),
        ends.path(chain, listed),
        is_timed,
        ledger,
    )


def _chosen(recording: Recording, critical: set[int], one_in: int) -> list[TaskRecord]:
    """Counted within each step, so that a small step is there too."""
    chosen: dict[object, TaskRecord] = {}
    seen: dict[str, int] = defaultdict(int)
    unusual = 0
    for task in _tasks(recording):
        unusual += task.status != kinds.SUCCEEDED
        is_unusual = task.status != kinds.SUCCEEDED and unusual <= _SAMPLE
        if is_unusual or not seen[task.step] % one_in or job_of(task) in critical:
            chosen[task.id] = task
        seen[task.step] += 1
        for figure in (_memory, _duration):
            if figure(task) > figure(chosen.setdefault((task.step, figure), task)):
                chosen[task.step, figure] = task
    return list({task.id: task for task in chosen.values()}.values())


def _memory(task: TaskRecord) -> float:
    return task.usage.peak_memory_bytes or 0


def _duration(task: TaskRecord) -> float:
    return task.duration_s or 0


def _tasks(recording: Recording) -> Iterator[TaskRecord]:
    return map(TaskRecord.of, recording.task_spans())
