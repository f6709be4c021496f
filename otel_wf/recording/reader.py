"""Reads a run: its recording, and what ``resolve`` makes of the journals. It changes nothing."""

import time
from collections.abc import Collection, Iterator
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from otel_wf.base.text import counted
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording import frames, stored
from otel_wf.recording.folder import CORRECTIONS, IMPORT_PREFIX, OUTPUTS, RunFolder
from otel_wf.recording.format_2 import read_outputs
from otel_wf.recording.invocation import Invocation
from otel_wf.recording.journal import Output
from otel_wf.recording.journal_state import JournalState
from otel_wf.recording.leader_state import LeaderState, read_leader_states, spans_files_of
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.resolve.runs import Resolution, RunFacts, resolve
from otel_wf.recording.run_facts import AskAboutJobs, gather
from otel_wf.recording.selection import Selection
from otel_wf.recording.span import Span
from otel_wf.recording.usage import CurvePoint, thinned

_TASKS = Selection([kinds.TASK])


class RunState(NamedTuple):
    status: str
    started_ns: int
    ended_ns: int | None
    trace_id: str | None
    leader: LeaderState | None  # The latest. A run of `otel-wf exec` calls has none.
    leader_dead: bool


class Recording:
    """A view of one run at one moment. With ``ask``, a dead leader's jobs have their scheduler's word."""

    def __init__(self, folder: RunFolder, ask: AskAboutJobs | None = None) -> None:
        self.folder, self._ask = folder, ask
        self.info = folder.info()
        self._damaged: dict[Path, set[int]] = {}

    def again(self) -> "Recording":
        """Return a new view, which shows what has happened since this one was made."""
        return Recording(self.folder, self._ask)

    def spans(
        self, *types: str, failed_only: bool = False, words: Collection[bytes] = (), links: bool = True
    ) -> Iterator[Span]:
        """Read each span of these types once, open ones included. No type means all.

        ``failed_only`` leaves out commands that the job dealt with. Spans with none of ``words`` may be too,
        and so may links that are not asked for.
        """
        wanted = Selection(types, failed_only, notable_only=failed_only, words=words, links=links)
        found = self._select(wanted)
        return self._with_suspects(found) if kinds.TASK in types and not failed_only else found

    def notable_spans(self, *types: str) -> Iterator[Span]:
        """Quick however large the run is."""
        return self._select(Selection(types, notable_only=True))

    def flagged(self, kind: str, flag: str) -> Iterator[Span]:
        """Notable spans with this attribute, without parsing each of a run whose every job has failed."""
        found = self._select(Selection([kind], notable_only=True, words=[flag.encode()]))
        return (span for span in found if span.flag(flag))

    def tasks(self, *, failed_only: bool = False) -> list[TaskRecord]:
        """Read all tasks, in the order in which they started."""
        return sorted(map(TaskRecord.of, self.task_spans(failed_only=failed_only)), key=attrgetter("order"))

    def task_spans(self, *, failed_only: bool = False, words: Collection[bytes] = ()) -> Iterator[Span]:
        """Read the spans behind ``tasks``: tasks, and jobs that stand in for one."""
        waiting = (span for span in self.open_spans() if span.type == kinds.JOB)
        unfinished = {span.span_id: span for span in waiting if span.flag(attr.JOB_STANDS_IN)}
        for span in self.flagged(kinds.JOB, attr.JOB_STANDS_IN):
            unfinished.pop(span.span_id, None)  # It has ended meanwhile.
            if span.failed or not failed_only:
                yield span
        yield from (span for span in unfinished.values() if span.failed or not failed_only)
        yield from self.spans(kinds.TASK, failed_only=failed_only, words=words)

    def hidden_crashes(self) -> Iterator[Span]:
        """Read the commands that passed though a program in them failed."""
        return (span for span in self.spans(kinds.SUBPROCESS, failed_only=True) if span.flag(attr.HIDDEN))

    def tasks_beside_routine(self) -> Iterator[Span]:
        """Read the tasks that are in no file of routine spans."""
        return self._select(_TASKS, routine=False)

    def open_spans(self) -> list[Span]:
        """List what is queued or running now."""
        return [span for span in self._unrecorded.values() if span.end_ns is None]

    def succeeded_tasks(self) -> int:
        """Count the tasks that have succeeded. Routine ones are not read, since their files keep a tally."""
        found: set[str] = set()
        routine = 0
        for path in stored.span_files(self.folder):
            if stored.is_routine(path):
                routine += frames.tally(path, self.note_damage).total
            else:
                found.update(stored.succeeded_task_ids(path, self.note_damage))
        for span in (*self._corrections.values(), *self._unrecorded.values()):
            has_succeeded = span.type == kinds.TASK and span.end_ns is not None and not span.failed
            (found.add if has_succeeded else found.discard)(span.span_id)
        return routine + len(found)

    def curves(self, task_ids: Collection[str] | None = None) -> dict[str, list[CurvePoint]]:
        found = {key: thinned(curve) for state in self.journals for key, curve in state.curves.items()}
        found.update(stored.curves(self.folder, task_ids, self.note_damage))
        return {key: curve for key, curve in found.items() if task_ids is None or key in task_ids}

    def outputs(self, task_ids: Collection[str]) -> dict[str, Output]:
        found = {key: each for state in self.journals for key, each in state.outputs().items()}
        unfinished = {span.span_id for span in self.open_spans()}
        for path in self.folder.records(OUTPUTS) if set(task_ids) - unfinished else ():
            found.update((each.task_id, each) for each in read_outputs(path, task_ids, self.note_damage))
        return {key: each for key, each in found.items() if key in task_ids}

    def invocation(self) -> Invocation:
        return Invocation.of(self.notable_spans(kinds.RUN))

    def state(self) -> RunState:
        leaders = list(read_leader_states(self.folder).values())
        if leaders:
            last, dead = leaders[-1], leaders[-1].dead
            status = kinds.FAILED if dead else last.status
            ended_ns = None if status == kinds.RUNNING else last.beat_ns
            return RunState(status, leaders[0].started_ns, ended_ns, last.trace_id or None, last, dead)
        return self._state_without_leader()

    def warnings(self, *, with_imports: bool = False) -> list[str]:
        """Return the run's notes, and what it lacks. Damage is known only in what has been read so far.

        The notes of an import were said when it was made, so they are left out unless asked for.
        """
        were_said = self.info.id.startswith(IMPORT_PREFIX) and self.info.marker and not with_imports
        notes = [] if were_said else list(self.info.notes)
        for name, leader in read_leader_states(self.folder).items():
            if leader.is_rebuilt:
                notes.append(f"leader-{name}.json is damaged, so the run's status is taken from its spans.")
        return notes + [f"{loss}, so counts and totals are lower bounds." for loss in self._losses()]

    def lacks_records(self) -> bool:
        """Return whether counts and totals are only lower bounds. Ask after reading."""
        return bool(self._losses())

    def _losses(self) -> list[str]:
        damage = {path: len(lines) for path, lines in self._damaged.items()}
        damage.update({state.path: state.damaged_lines for state in self.journals if state.damaged_lines})
        losses = [f"{counted(count, 'damaged part')} in {path} left out" for path, count in damage.items()]
        return self._known_losses + losses

    @cached_property
    def _known_losses(self) -> list[str]:
        losses = []
        if jobs := sum(1 for _ in self.flagged(kinds.JOB, attr.RECORDS_MISSING)):
            reasons = "as after a full disk, or where otel-wf could not load"
            losses.append(f"records of {counted(jobs, 'job')} are missing ({reasons})")
        for writer, leader in read_leader_states(self.folder).items():
            size_bytes = sum(path.stat().st_size for path in spans_files_of(self.folder, writer))
            if leader.lost_spans:
                lost = counted(leader.lost_spans, "span")
                losses.append(f"records are missing: the leader could not write {lost}")
            elif size_bytes < leader.recorded_bytes:
                losses.append(f"records are missing: the files spans-{writer}* are shorter than they were")
        return losses

    @cached_property
    def facts(self) -> RunFacts:
        return gather(self.folder, self.folder.journal_names(), self._ask, quickly=True)

    @cached_property
    def resolutions(self) -> list[Resolution]:
        """Resolve the journals that are not yet in the recording."""
        return list(resolve(self.facts))

    @property
    def journals(self) -> list[JournalState]:
        return [*(leader.journal for leader in self.facts.leaders if leader.journal), *self.facts.workers]

    def recorded(self, span_ids: Collection[str] | None = None) -> Iterator[Span]:
        return stored.recorded_spans(self.folder, span_ids)

    @cached_property
    def _unrecorded(self) -> dict[str, Span]:
        return {span.span_id: span for each in self.resolutions for span in each.new}

    @cached_property
    def _corrections(self) -> dict[str, Span]:
        paths = self.folder.records(CORRECTIONS)
        written = (span for path in paths for span in stored.spans_in(path, Selection(), 0, self.note_damage))
        unwritten = (span for each in self.resolutions for span in each.corrections)
        return {span.span_id: span for span in (*unwritten, *written)}

    def _select(self, wanted: Selection, *, routine: bool = True) -> Iterator[Span]:
        unrecorded, seen = dict(self._unrecorded), set(self._corrections)
        yield from filter(wanted.has, self._corrections.values())
        for path in stored.span_files(self.folder, wanted):
            # Writers that race may both record a span, but then never both in a routine file.
            remember = not stored.is_routine(path)
            for span in stored.spans_in(path, wanted, 0, self.note_damage) if routine or remember else ():
                if span.span_id not in seen:
                    unrecorded.pop(span.span_id, None)  # It has been folded meanwhile.
                    if remember:
                        seen.add(span.span_id)
                    yield span
        yield from filter(wanted.has, unrecorded.values())

    def _with_suspects(self, spans: Iterator[Span]) -> Iterator[Span]:
        """Mark each task that passed with a hidden crash. Release 0.1 marked only the command."""
        ids = {command.text(attr.TASK_ID) for command in self.flagged(kinds.SUBPROCESS, attr.HIDDEN)}
        for span in spans:
            is_suspect = span.span_id in ids and span.end_ns is not None and not span.failed
            yield span.with_attributes({attr.SUSPECT: True}) if is_suspect else span

    def _state_without_leader(self) -> RunState:
        first, started_ns, last_ns, status = None, self.info.created_ns or time.time_ns(), 0, kinds.SUCCEEDED
        for task in map(TaskRecord.of, self._outermost_tasks()):
            first = task if first is None or task.order < first.order else first
            started_ns, last_ns = min(started_ns, task.start_ns or started_ns), max(last_ns, task.end_ns or 0)
            status = status if task.status == kinds.SUCCEEDED else kinds.FAILED
        if first is None:
            return RunState(kinds.QUEUED, started_ns, None, None, None, False)
        if any(self.facts.workers.values()):
            return RunState(kinds.RUNNING, started_ns, None, first.trace_id, None, False)
        return RunState(status, started_ns, max(last_ns, started_ns), first.trace_id, None, False)

    def _outermost_tasks(self) -> Iterator[Span]:
        """Enough to tell when a run without a leader began and ended, and whether all went well."""
        yield from (span for span in self._unrecorded.values() if span.type == kinds.TASK)
        for path in stored.span_files(self.folder):
            found = stored.outermost_tasks(path) if stored.is_routine(path) else stored.spans_in(path, _TASKS)
            yield from (self._corrections.get(span.span_id, span) for span in found)

    def note_damage(self, path: Path, offset: int) -> None:
        self._damaged.setdefault(path, set()).add(offset)
