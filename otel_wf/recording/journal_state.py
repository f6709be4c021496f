"""Follows one journal, and knows what it says so far."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording import journal
from otel_wf.recording.assignment import OUTPUT_SUFFIX
from otel_wf.recording.files import whole_lines
from otel_wf.recording.span import Attributes, Span, Value
from otel_wf.recording.usage import MOST_POINTS, CurvePoint, thinned

LEADER = "leader"  # Stands where a worker's journal has its job's ID.


def owner_of(name: str) -> str:
    """Read the job span's ID from a journal's name. A requeued job has several journals."""
    return name.partition(".")[0]


class JournalState:
    def __init__(self, path: Path, engine: str | None = None) -> None:
        self.path = path
        self._engine = {attr.ENGINE: engine}  # Its spans get this, so that their advice is in its words.
        self.started_ns: int | None = None
        self.last_ns = 0
        self.written_ns = self.read_ns = 0  # By the file system's clock, and by this host's.
        self.clock_offset_ns = 0  # To add to its times. Whoever knows its job sets it.
        self.job_facts: dict[str, Value] = {}
        self.finals: dict[str, Span] = {}  # Whoever folds them takes them out.
        self.curves: dict[str, list[CurvePoint]] = {}
        self.files_read: dict[str, list[journal.FileRead]] = {}
        self.relayed: list[journal.RelayedFile] = []
        self.damaged_lines = 0
        self._outputs: dict[str, journal.Output] = {}
        self._drafts: dict[str, tuple[int, Span]] = {}
        self._readings: dict[str, tuple[int, Attributes]] = {}
        self._ended: set[str] = set()
        self._offset = 0
        self._lines = 0
        self._promised_lines: int | None = None

    @property
    def complete(self) -> bool:
        """True if the worker has said goodbye, and all that it wrote before has arrived."""
        return self._promised_lines is not None and self._lines > self._promised_lines

    def read(self) -> JournalState:
        """Take in what was appended since the last call."""
        lines = list(whole_lines(self.path, self._offset))
        if lines and b"\0" in lines[-1]:
            lines.pop()  # NFS shows a hole where a write has not landed yet.
        with contextlib.suppress(FileNotFoundError):
            if lines:
                self.written_ns, self.read_ns = self.path.stat().st_mtime_ns, time.time_ns()
        for line in lines:
            self._offset += len(line)
            if line == b"\n":
                continue
            self._lines += 1
            decoded = journal.decode(line)
            if decoded is None:
                self.damaged_lines += 1
            else:
                self._take(*decoded)
        return self

    def drafts(self) -> list[Span]:
        """List the spans that have no final form, each with its latest usage."""
        return [self._with_reading(span) for _, span in self._drafts.values()]

    def outputs(self) -> dict[str, journal.Output]:
        """Give each task's last lines by its ID. A running task's are in a file of their own."""
        lines = whole_lines(self.path.with_suffix(OUTPUT_SUFFIX)) if self._drafts else ()
        latest = (decoded[1] for decoded in map(journal.decode, lines) if decoded)
        return {each.task_id: each for each in latest if isinstance(each, journal.Output)} | self._outputs

    def remove(self) -> None:
        self.path.with_suffix(OUTPUT_SUFFIX).unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)

    def _with_reading(self, span: Span) -> Span:
        if span.end_ns is not None or span.type not in (kinds.TASK, kinds.SUBPROCESS):
            return span
        _, usage = self._readings.get(span.span_id, (0, {}))
        return span.with_attributes(
            {**usage, attr.USAGE_PARTIAL: True, attr.LAST_SEEN: self.last_ns / NS_PER_S}
        )

    def _take(self, time_ns: int, record: journal.Record) -> None:
        self.last_ns = max(self.last_ns, time_ns)
        self.started_ns = min(self.started_ns or time_ns, time_ns)
        if isinstance(record, journal.Final):
            span_id = record.span.span_id
            if span_id not in self._ended:
                self._ended.add(span_id)
                self.finals[span_id] = record.span.with_attributes(self._engine)
            self._drafts.pop(span_id, None)
            self._readings.pop(span_id, None)
            self.files_read.pop(span_id, None)
        elif isinstance(record, journal.Draft):
            span_id = record.span.span_id
            if span_id not in self._ended and time_ns >= self._drafts.get(span_id, (0,))[0]:
                self._drafts[span_id] = (time_ns, record.span.with_attributes(self._engine))
        elif isinstance(record, journal.UsageSoFar):
            self._take_reading(time_ns, record)
        elif isinstance(record, journal.FileRead):
            self.files_read.setdefault(record.task_id, []).append(record)
        elif isinstance(record, journal.Output):
            self._outputs[record.task_id] = record
        elif isinstance(record, journal.RelayedFile):
            self.relayed.append(record)
        else:
            self.job_facts.update(record.attributes)
            if isinstance(record, journal.Goodbye):
                self._promised_lines = record.records

    def _take_reading(self, time_ns: int, reading: journal.UsageSoFar) -> None:
        span_id = reading.span_id
        is_newest = time_ns >= self._readings.get(span_id, (0,))[0]
        if reading.attributes and is_newest and span_id not in self._ended:
            self._readings[span_id] = (time_ns, reading.attributes)
        if reading.points:
            curve = self.curves.setdefault(span_id, [])
            curve += reading.points
            if len(curve) > 2 * MOST_POINTS:
                curve[:] = thinned(curve)
