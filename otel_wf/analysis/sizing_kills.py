"""The sizes at which a step's tasks were killed for memory, which it is not advised again."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from otel_wf.analysis.earlier_runs import earlier_runs
from otel_wf.analysis.sizing_curve import Curve
from otel_wf.analysis.sizing_fit import SAFE
from otel_wf.analysis.sizing_points import Observed
from otel_wf.conventions import causes
from otel_wf.diagnosis.phrases import after_a_kill
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import TaskRecord

_MOST_EARLIER_RUNS = 20
_NEAR = 2  # Times the request. A kill above that was another version's, or the whole host's.


class Kill(NamedTuple):
    run: str
    input_bytes: int | None
    limit_bytes: int
    is_certain: bool  # A scheduler enforced that limit, in one of the runs that the advice is from.

    def size_among(self, largest: int) -> int:
        return largest if self.input_bytes is None else self.input_bytes

    def repeats(self, memory: Curve, largest: int) -> bool:
        """True if this curve would give the killed task about what killed it, or less."""
        request, size = memory.at(self.size_among(largest)), self.size_among(largest)
        is_alike = self.limit_bytes <= _NEAR * request and (size <= SAFE * largest or not largest)
        return request < SAFE * self.limit_bytes and (self.is_certain or is_alike)


def kills_by_step(recordings: Sequence[Recording]) -> dict[str, list[Kill]]:
    """Read the kills of these runs, and of those before them, since a later pass may hide the need."""
    newest, own = max(recordings, key=lambda run: run.info.created_ns), {run.info.id for run in recordings}
    earlier = islice(earlier_runs(newest.folder), _MOST_EARLIER_RUNS)
    kills = defaultdict(list)
    for run in (*recordings, *(run for run in earlier if run.info.id not in own)):
        for span in run.task_spans(failed_only=True, words=[causes.OUT_OF_MEMORY.encode()]):
            task = TaskRecord.of(span)
            # Any other reason is a heap, a GPU or a ulimit, which no request changes.
            is_at_limit = task.cause == causes.OUT_OF_MEMORY and (task.next_memory_bytes or not task.reason)
            if is_at_limit and (limit_bytes := task.memory_limit_bytes):
                is_certain = run.info.id in own and task.batch_id is not None
                kills[task.step].append(Kill(run.info.id, task.input_bytes, limit_bytes, is_certain))
    return kills


def over_kills(
    memory: Curve, kills: Sequence[Kill], tasks: Sequence[Observed], largest: int
) -> tuple[Curve, Kill | None]:
    """Raise a curve past the kills that no peak explains, and name the highest of them.

    The peaks have then missed something, so it goes to a request that has passed, or else to double.
    """
    heeded = None
    for kill in sorted(kills, key=lambda kill: kill.limit_bytes, reverse=True):
        if kill.repeats(memory, largest):
            size, least = kill.size_among(largest), SAFE * kill.limit_bytes
            passed = (task for task in tasks if task.passed and (task.input_bytes or size) >= size)
            enough = (asked for task in passed if (asked := task.requested_memory_bytes or 0) >= least)
            wanted = min([after_a_kill(kill.limit_bytes), *enough])
            memory, heeded = replace(memory, least=wanted), heeded or kill
    return memory, heeded
