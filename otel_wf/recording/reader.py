"""Reads a run: its recording, and what ``resolve`` makes of the journals. It changes nothing."""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording import otlp_decoding, otlp_json, writer
from otel_wf.recording.curve import thinned
from otel_wf.recording.files import whole_lines
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.journal_state import JournalState
from otel_wf.recording.leader_state import LeaderState, read_leader_states
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.resolve.runs import Resolution, RunFacts, resolve
from otel_wf.recording.run_facts import gather, recorded_spans
from otel_wf.recording.span import Span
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
        """What is queued or running now."""
        return [span for span in self._unrecorded.values() if span.end_ns is None]

    def succeeded_tasks(self) -> int:
        """How many of ``tasks`` have succeeded, without parsing them."""
        found = {
            s.span_id for s in self._unrecorded.values() if s.type == kinds.TASK and s.end_ns and not s.failed
        }
        lines = self._best_lines(with_ids=True)
        found.update(key for *_, key, line in lines if _is_task(line) and otlp_json.FAILED_MARK not in line)
        return len(found)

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
        if not tasks or any(self.facts.workers.values()):
            return RunState(kinds.RUNNING if tasks else kinds.QUEUED, started_ns, None, trace_id, None, False)
        status = kinds.SUCCEEDED if all(task.status == kinds.SUCCEEDED for task in tasks) else kinds.FAILED
        ended_ns = max(task.end_ns or started_ns for task in tasks)
        return RunState(status, started_ns, ended_ns, trace_id, None, False)

    def warnings(self) -> list[str]:
        """The run's notes, and the damage met in what has been read so far."""
        damage = {path: len(lines) for path, lines in self._damaged.items()}
        damage.update({state.path: state.damaged_lines for state in self.journals if state.damaged_lines})
        places = (f"{counted(count, 'damaged line')} in {path}" for path, count in damage.items())
        return [*self.info.notes, *(f"{place} left out; totals may be low." for place in places)]

    @cached_property
    def facts(self) -> RunFacts:
        return gather(self.folder, self.folder.journal_names())

    @cached_property
    def resolutions(self) -> list[Resolution]:
        """Of all that is not folded yet."""
        return list(resolve(self.facts))

    @property
    def journals(self) -> list[JournalState]:
        return [*(leader.journal for leader in self.facts.leaders), *self.facts.workers]

    def recorded(self, span_ids: Collection[str] | None = None) -> Iterator[Span]:
        return recorded_spans(self.folder, span_ids)

    @cached_property
    def _unrecorded(self) -> dict[str, Span]:
        return {span.span_id: span for each in self.resolutions for span in each.new}

    def _best_lines(self, *, with_ids: bool) -> Iterator[tuple[Path, int, str, bytes]]:
        """The recorded spans, each as corrected. The ID may be left empty unless it is asked for."""
        better = {
            s.span_id: otlp_json.encode_line(s, {}) for each in self.resolutions for s in each.corrections
        }
        better = {otlp_json.span_id_of(line): line for _, _, line in self._lines(writer.CORRECTIONS)} | better
        for path, number, line in self._lines(writer.SPANS):
            span_id = otlp_json.span_id_of(line) if better or with_ids else ""
            yield path, number, span_id, better.get(span_id, line)

    def _select(self, picks: Callable[[bytes], bool]) -> Iterator[Span]:
        unrecorded, seen = dict(self._unrecorded), set()
        for path, number, span_id, line in self._best_lines(with_ids=bool(unrecorded)):
            unrecorded.pop(span_id, None)  # It has been folded meanwhile.
            if not picks(line):
                continue
            span = otlp_decoding.decode_line(line)
            if span is None:
                self._damaged.setdefault(path, set()).add(number)
            elif span.span_id not in seen:
                seen.add(span.span_id)
                yield span
        yield from (span for span in unrecorded.values() if picks(otlp_json.encode_line(span, {})))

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


_STANDS_IN = otlp_json.attribute_mark(attr.JOB_STANDS_IN, True)


def _type_of(line: bytes) -> bytes | None:
    start = line.find(_TYPE_MARK)
    if start < 0:
        return None
    start += len(_TYPE_MARK)
    return line[start : line.find(b'"', start)]


def _is_task(line: bytes) -> bool:
    found = _type_of(line)
    return found in (b"task", None) or (found == b"job" and _STANDS_IN in line)
