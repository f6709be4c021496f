"""Reads a run: its recording, and the journals that are not folded yet."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from otel_wf.conventions import attributes as attr
from otel_wf.conventions import spans as kinds
from otel_wf.recording import otlp_json, writer
from otel_wf.recording.curve import thinned
from otel_wf.recording.files import whole_lines
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.journal_state import JournalState
from otel_wf.recording.leader_state import LeaderState, is_alive, read_leader_states
from otel_wf.recording.records import TaskRecord, facts_for_tasks
from otel_wf.recording.span import Span
from otel_wf.recording.unfolded import unfolded_spans
from otel_wf.recording.usage import CurvePoint
from otel_wf.text import counted

_TYPE_MARK = otlp_json.attribute_mark(attr.SPAN_TYPE) + b'"value":{"stringValue":"'


@dataclass(frozen=True)
class RunState:
    status: str
    started_ns: int
    ended_ns: int | None
    trace_id: str | None
    leader: LeaderState | None  # The latest. A run of `otel-wf exec` calls has none.
    leader_dead: bool


class Recording:
    """A view of one run. Make a new one to see what has happened since."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.info = folder.info()
        self._damaged: dict[Path, set[int]] = {}

    def spans(self, *types: str, failed_only: bool = False, marks: Collection[bytes] = ()) -> Iterator[Span]:
        """Each span of these types once, open ones included. No type means all.

        Only lines that can match are parsed. ``marks`` narrows them further, to those that hold one of
        these ``attribute_mark``s.
        """
        wanted = {name.encode() for name in types}

        def picks(line: bytes) -> bool:
            if failed_only and otlp_json.FAILED_MARK not in line:
                return False
            if wanted and (found := _type_of(line)) is not None and found not in wanted:
                return False
            return not marks or any(mark in line for mark in marks)

        return self._select(picks)

    def tasks(self, *, failed_only: bool = False) -> list[TaskRecord]:
        """In the order in which they started."""
        records = [TaskRecord.of(span) for span in self.task_spans(failed_only=failed_only)]
        return sorted(records, key=lambda task: task.start_ns or task.issued_ns or 0)

    def task_spans(self, *, failed_only: bool = False) -> Iterator[Span]:
        """The spans behind ``tasks``: tasks, and jobs that stand in for one."""
        return self._select(
            lambda line: _is_task(line) and (not failed_only or otlp_json.FAILED_MARK in line)
        )

    def open_spans(self) -> list[Span]:
        """What is queued or running now, or was when the leader died."""
        return [span for span in self._pending_unrecorded() if span.end_ns is None]

    def task_counts(self) -> Counter[str]:
        """How many of ``tasks`` have each status, without parsing them."""
        pending = self._pending
        failed = {
            otlp_json.span_id_of(line): otlp_json.FAILED_MARK in line
            for kind in (writer.SPANS, writer.CORRECTIONS)
            for _, _, line in self._lines(kind)
            if _is_task(line)
        }
        counts = Counter(kinds.FAILED if value else kinds.SUCCEEDED for value in failed.values())
        for span in pending.values():
            if span.span_id not in failed and (span.type == kinds.TASK or span.flag(attr.JOB_STANDS_IN)):
                counts[TaskRecord.of(span).status] += 1
        return counts

    def curves(self, task_ids: Collection[str] | None = None) -> dict[str, list[CurvePoint]]:
        found = {key: thinned(curve) for state in self.journals for key, curve in state.curves.items()}
        for path, number, line in self._lines(writer.CURVES):
            if task_ids is None or line[9:25].decode("ascii", "replace") in task_ids:
                try:
                    curve = json.loads(line)
                    found[curve["task"]] = [CurvePoint(*point) for point in curve["points"]]
                except (ValueError, TypeError, KeyError):
                    self._damaged.setdefault(path, set()).add(number)
        return {key: curve for key, curve in found.items() if task_ids is None or key in task_ids}

    def state(self) -> RunState:
        leaders = list(read_leader_states(self.folder).values())
        if leaders:
            last, dead = leaders[-1], leaders[-1].dead
            status = kinds.FAILED if dead else last.status
            ended_ns = None if status == kinds.RUNNING else last.beat_ns
            return RunState(status, leaders[0].started_ns, ended_ns, last.trace_id, last, dead)
        tasks = self.tasks()
        started_ns = min((task.start_ns for task in tasks if task.start_ns), default=self.info.created_ns)
        trace_id = tasks[0].trace_id if tasks else None
        if not tasks or any(worker_is_alive(state) for state in self.journals):
            return RunState(kinds.RUNNING if tasks else kinds.QUEUED, started_ns, None, trace_id, None, False)
        status = kinds.SUCCEEDED if all(task.status == kinds.SUCCEEDED for task in tasks) else kinds.FAILED
        ended_ns = max(task.end_ns or started_ns for task in tasks)
        return RunState(status, started_ns, ended_ns, trace_id, None, False)

    def warnings(self) -> list[str]:
        """The run's notes, and the damage met in what has been read so far."""
        damage = {path: len(lines) for path, lines in self._damaged.items()}
        damage.update({state.path: state.damaged_lines for state in self.journals if state.damaged_lines})
        return [
            *self.info.notes,
            *(
                f"{counted(n, 'damaged line')} in {path} left out; totals may be low."
                for path, n in damage.items()
            ),
        ]

    @cached_property
    def journals(self) -> list[JournalState]:
        return [JournalState(self.folder.journals / name).read() for name in self.folder.journal_names()]

    @cached_property
    def _pending(self) -> dict[str, Span]:
        """Read before the recording, since a journal is removed only after it has been folded."""
        return unfolded_spans(self.journals, self.recorded)

    def recorded(self, span_ids: Collection[str] | None = None) -> Iterator[Span]:
        """Folded spans as first written, which is how they are sent. All, or those with these IDs."""
        for _, _, line in self._lines(writer.SPANS):
            wanted = span_ids is None or otlp_json.span_id_of(line) in span_ids
            if wanted and (span := otlp_json.decode_line(line)):
                yield span

    def _pending_unrecorded(self) -> list[Span]:
        pending = dict(self._pending)
        if pending:
            for _, _, line in self._lines(writer.SPANS):
                pending.pop(otlp_json.span_id_of(line), None)
        return list(pending.values())

    def _select(self, picks: Callable[[bytes], bool]) -> Iterator[Span]:
        pending = dict(self._pending)
        better = {otlp_json.span_id_of(line): line for _, _, line in self._lines(writer.CORRECTIONS)}
        seen: set[str] = set()
        for path, number, line in self._lines(writer.SPANS):
            if pending or better:
                span_id = otlp_json.span_id_of(line)
                line = better.get(span_id, line)
                late = pending.pop(span_id, None)
                if late and _corrects(late, line) and (closed := otlp_json.decode_line(line)):
                    line = otlp_json.encode_line(late.with_attributes(facts_for_tasks(closed)), {})
            if not picks(line):
                continue
            span = otlp_json.decode_line(line)
            if span is None:
                self._damaged.setdefault(path, set()).add(number)
            elif span.span_id not in seen:
                seen.add(span.span_id)
                yield span
        yield from (span for span in pending.values() if picks(otlp_json.encode_line(span, {})))

    def _lines(self, kind: str) -> Iterator[tuple[Path, int, bytes]]:
        for path in self.folder.files(kind):
            read_bytes = number = 0
            size_bytes = path.stat().st_size
            for number, line in enumerate(whole_lines(path), 1):
                read_bytes += len(line)
                if line.startswith(b'{"') and line.endswith(b"]}\n"):
                    yield path, number, line
                elif line.strip():
                    self._damaged.setdefault(path, set()).add(number)
            if read_bytes < size_bytes == path.stat().st_size:
                self._damaged.setdefault(path, set()).add(number + 1)


def worker_is_alive(journal: JournalState) -> bool:
    host, pid = journal.job_facts.get(attr.HOST), journal.job_facts.get(attr.PID)
    return not journal.complete and is_alive(
        str(host), pid if isinstance(pid, int) else None, journal.last_ns
    )


_STANDS_IN = otlp_json.attribute_mark(attr.JOB_STANDS_IN, True)
_CLOSED_FOR_WORKER = otlp_json.attribute_mark(attr.CLOSED_BY)


def _corrects(late: Span, line: bytes) -> bool:
    return late.end_ns is not None and attr.CLOSED_BY not in late.attributes and _CLOSED_FOR_WORKER in line


def _type_of(line: bytes) -> bytes | None:
    start = line.find(_TYPE_MARK)
    if start < 0:
        return None
    start += len(_TYPE_MARK)
    return line[start : line.find(b'"', start)]


def _is_task(line: bytes) -> bool:
    found = _type_of(line)
    return found in (b"task", None) or (found == b"job" and _STANDS_IN in line)
