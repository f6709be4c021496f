"""A few figures for each step's finished tasks, so that ``status`` need not read a million of them."""

import contextlib
from bisect import insort
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording import stored
from otel_wf.recording.files import replace_file
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.frames import Damaged
from otel_wf.recording.selection import Selection
from otel_wf.recording.span import Span

_FILE = "steps.msgpack"
_SAMPLE = 64
_TASKS = Selection([kinds.TASK])


class Finished(msgspec.Struct, array_like=True, order=True, frozen=True):
    id: str
    start_s: float  # Since the epoch.
    duration_s: float
    input_bytes: int | None


class StepFigures(msgspec.Struct, array_like=True):
    """Holds the figures of a step's tasks that have succeeded."""

    internal: bool
    first_ns: int
    last_ns: int = 0
    count: int = 0
    total_s: float = 0
    longest_s: float = 0
    most_memory_bytes: int = 0
    sample: list[Finished] = []  # Those with the lowest IDs: random, and the same in any order of reading.


class StepDigest(msgspec.Struct, array_like=True):
    steps: dict[str, StepFigures] = {}
    offsets: dict[str, int] = {}  # How far each file of routine spans is counted.

    def add(self, span: Span, step: str | None = None) -> None:
        if span.failed or span.end_ns is None or span.type != kinds.TASK:
            return
        step = step or span.text(attr.STEP) or span.name
        if (figures := self.steps.get(step)) is None:
            figures = self.steps[step] = StepFigures(span.flag(attr.INTERNAL), span.start_ns)
        figures.count, figures.first_ns = figures.count + 1, min(figures.first_ns, span.start_ns)
        figures.last_ns = max(figures.last_ns, span.end_ns)
        is_timed = not span.flag(attr.UNTIMED)
        duration_s = (span.end_ns - span.start_ns) / NS_PER_S if is_timed else span.number(attr.TASK_DURATION)
        figures.most_memory_bytes = max(figures.most_memory_bytes, span.integer(attr.MEMORY_PEAK) or 0)
        if duration_s is not None:
            figures.total_s += duration_s
            figures.longest_s = max(figures.longest_s, duration_s)
            if len(figures.sample) < _SAMPLE or span.span_id < figures.sample[-1].id:
                start_s, input_bytes = span.start_ns / NS_PER_S, span.integer(attr.INPUT_SIZE)
                finished = Finished(span.span_id, start_s, round(duration_s, 3), input_bytes)
                insort(figures.sample, finished, key=lambda each: each.id)
                del figures.sample[_SAMPLE:]

    def with_spans(self, spans: Iterable[Span]) -> "StepDigest":
        whole = StepDigest({step: replace(own, sample=own.sample[:]) for step, own in self.steps.items()})
        for span in spans:
            whole.add(span)
        return whole

    def catch_up(self, folder: RunFolder, damaged: Damaged = stored.ignore_damage) -> bool:
        """Count the routine spans that are new. Returns whether there were any."""
        before = dict(self.offsets)
        for path in filter(stored.is_routine, stored.span_files(folder)):
            for _, end, span in stored.read_spans(path, _TASKS, self.offsets.get(path.name, 0), damaged):
                self.offsets[path.name] = end
                if span is not None:
                    self.add(span)
        return self.offsets != before

    def unread_bytes(self, folder: RunFolder) -> int:
        return sum(p.stat().st_size - self.offsets.get(p.name, 0) for p in stored.span_files(folder))

    def save(self, folder: RunFolder) -> None:
        replace_file(folder.path / _FILE, msgspec.msgpack.encode(self))

    @staticmethod
    def saved(folder: RunFolder) -> "StepDigest":
        """Read the saved digest. It only saves work, so a missing or damaged one is taken as empty."""
        with contextlib.suppress(OSError, msgspec.MsgspecError, UnicodeError):
            return msgspec.msgpack.decode((folder.path / _FILE).read_bytes(), type=StepDigest)
        return StepDigest()
