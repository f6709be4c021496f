"""What a comparison needs of each step of one run."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import median

from otel_wf.analysis.command_templates import Templates
from otel_wf.base.units import format_duration, format_size
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.span import Span

FIGURES: dict[str, Callable[[TaskRecord], float | None]] = {
    "duration": lambda task: task.duration_s,
    "cpu": lambda task: task.usage.cpu_s,
    "memory": lambda task: task.usage.peak_memory_bytes,
    "input": lambda task: task.usage.input_bytes,
}
_MOST_PAIRED, _MOST_VALUES = 2000, 50


class StepProfile:
    """Its figures are of the tasks that succeeded, since the others stopped early."""

    def __init__(self) -> None:
        self.succeeded = self.failed = 0
        self.figures = {name: array("d") for name in FIGURES}
        self.by_title: dict[str, TaskRecord | None] = {}  # None where tasks share a title.
        self.settings: dict[str, set[str]] = defaultdict(set)  # The values seen of each.
        self.commands = Templates()
        self.largest_input_bytes: int | None = None

    def median(self, figure: str) -> float | None:
        return median(self.figures[figure]) if self.figures[figure] else None

    def add(self, span: Span) -> None:
        if span.type == kinds.SUBPROCESS:
            self.commands.add(span)
            self._note("container image", span.text(attr.CONTAINER_IMAGE))
            return
        task = TaskRecord.of(span)
        self.failed += span.failed and not span.flag(attr.SECONDARY)
        if task.usage.input_bytes is not None:
            self.largest_input_bytes = max(self.largest_input_bytes or 0, task.usage.input_bytes)
        if task.status == kinds.SUCCEEDED:
            self.succeeded += 1
            for name, of in FIGURES.items():
                if (value := of(task)) is not None:
                    self.figures[name].append(value)
            if len(self.by_title) < _MOST_PAIRED:
                self.by_title[task.title] = None if task.title in self.by_title else task
        if self.succeeded + self.failed <= _MOST_PAIRED or span.failed:
            self._note_settings(task, span)

    def _note_settings(self, task: TaskRecord, span: Span) -> None:
        request = task.request
        if task.attempt == 1:  # A retry may have been given more.
            self._note("requested cores", f"{request.cores:g}" if request.cores else None)
            self._note(
                "requested memory", format_size(request.memory_bytes) if request.memory_bytes else None
            )
            self._note("requested disk", format_size(request.disk_bytes) if request.disk_bytes else None)
            self._note("requested time", format_duration(request.walltime_s) if request.walltime_s else None)
            self._note("requested accelerators", request.accelerators or "none")
        self._note("partition", task.partition)
        self._note("CPU model", span.text(attr.HOST_CPU))
        self._note("container image", span.text(attr.CONTAINER_IMAGE))
        for name, _, fingerprint in (each.rpartition(" ") for each in span.texts(attr.TASK_PROGRAMS)):
            self._note(f"binary {name}", fingerprint)

    def _note(self, setting: str, value: str | None) -> None:
        if value and len(self.settings) <= _MOST_VALUES and len(self.settings[setting]) < _MOST_VALUES:
            self.settings[setting].add(value)


def profiles(spans: Iterable[Span]) -> dict[str, StepProfile]:
    """From tasks and their commands. The engine's own steps are left out."""
    steps: dict[str, StepProfile] = defaultdict(StepProfile)
    for span in spans:
        if not span.flag(attr.INTERNAL):
            steps[span.text(attr.STEP) or span.name].add(span)
    return {step: profile for step, profile in steps.items() if profile.succeeded or profile.failed}
