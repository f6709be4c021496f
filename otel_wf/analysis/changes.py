"""What has changed since a failing step passed. What either run did not record is not compared."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from otel_wf.analysis.earlier_runs import earlier_runs
from otel_wf.analysis.failures import FailureGroup
from otel_wf.analysis.step_setup import REQUESTS, SETTINGS, StepSetup, sampled_commands
from otel_wf.base.text import counted, one_line
from otel_wf.base.units import format_size
from otel_wf.conventions import attributes as attr, causes, spans as kinds
from otel_wf.recording.invocation import Invocation, RunFile
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.span import Span

_MOST_SPANS_OF_A_STEP, _MOST_NAMED = 5000, 10
_LARGER_INPUT = 1.5
_MOST_STEPS = _MOST_RUNS = 5
_NOT_THE_STEPS = (causes.CANCELLED, causes.NODE_LOST, causes.WORKFLOW_ERROR)
_PARTS = {
    "parameters": "parameters",
    "workflow_checksum": "workflow file",
    "engine_version": "engine version",
}


class Changed(NamedTuple):
    run: str  # In which the step passed.
    differences: list[str]
    compared: list[str]  # What both runs recorded.

    def lines(self) -> list[str]:
        if self.differences:
            since = f"Changed since it passed in run {self.run}:"
            return [one_line(f"{since} {each}", 400) for each in self.differences]
        same = f"No change was found in: {', '.join(self.compared)}."
        return [f"It passed in run {self.run}. {same if self.compared else 'Nothing can be compared.'}"]


def what_changed(
    recording: Recording, groups: Sequence[FailureGroup], since: Recording | None
) -> dict[str, Changed]:
    """Say what changed for the first few steps that still fail, by default since the workflow's last runs."""
    standing = (g.step for g in groups if g.recovered < g.count and g.failure.cause not in _NOT_THE_STEPS)
    steps = list(dict.fromkeys(standing))[:_MOST_STEPS]
    earlier = [since] if since else list(islice(earlier_runs(recording.folder), _MOST_RUNS if steps else 0))
    return {step: changed for step in steps if (changed := _changed_since(step, recording, earlier))}


def invocation_changes(before: Invocation, after: Invocation) -> list[str]:
    """Say how what was run differs between two runs."""
    found = list(_parameter_changes(before, after))
    for path, was, now in _changed_files(before, after):
        how = "other content" if was == now else f"{format_size(was)} → {format_size(now)}"
        found.append(f"input {path} has changed: {how}")
    if more := len(found[_MOST_NAMED:]):
        found[_MOST_NAMED:] = [f"and {counted(more, 'more parameter or input')}"]
    if before.workflow_checksum and after.workflow_checksum not in (None, before.workflow_checksum):
        found.append(f"workflow file {after.workflow_file} has changed")
    if before.revision and after.revision and before.revision != after.revision:
        found.append(f"git commit: {before.revision[:10]} → {after.revision[:10]}")
    if before.engine_version and after.engine_version not in (None, before.engine_version):
        found.append(f"engine version: {before.engine_version} → {after.engine_version}")
    return found


def _changed_since(step: str, recording: Recording, earlier: Iterable[Recording]) -> Changed | None:
    for other in earlier:
        failed = other.task_spans(failed_only=True)
        if any(span.text(attr.STEP) == step and not span.flag(attr.SECONDARY) for span in failed):
            continue
        old = _tasks_of(step, other)
        if any(task.status == kinds.SUCCEEDED for task in old) and not any(task.suspect for task in old):
            # A suspect has passed.
            new = _tasks_of(step, recording, failed_only=True) or _tasks_of(step, recording)
            was, now = _setup(step, old, other), _setup(step, new, recording)
            ran = other.invocation(), recording.invocation()
            found = [*invocation_changes(*ran), *now.changes_since(was, is_whole=False)]
            found += _input_change(old, new, {after - before for _, before, after in _changed_files(*ran)})
            return Changed(other.info.id, found, [*now.shared_with(was), *_compared_parts(*ran)])
    return None


def _compared_parts(before: Invocation, after: Invocation) -> list[str]:
    """Name what both runs recorded, which alone can be said not to have changed."""
    found = [words for part, words in _PARTS.items() if getattr(before, part) and getattr(after, part)]
    is_checked = after.inputs and all(file.checksum for file in after.inputs.values())
    return [*found, "input files"] if is_checked and before.inputs == after.inputs else found


def _parameter_changes(before: Invocation, after: Invocation) -> Iterator[str]:
    if (old := before.parameters) is None or (new := after.parameters) is None:
        return
    for name in {**new, **old}:
        was, now = (json.dumps(p[name], ensure_ascii=False) if name in p else "not set" for p in (old, new))
        if was != now:
            yield f"parameter {name}: {one_line(was, 120)} → {one_line(now, 120)}"


def _changed_files(before: Invocation, after: Invocation) -> Iterator[tuple[str, int, int]]:
    """List changed inputs and their sizes. One of one run alone shows in a parameter, or was not needed."""
    for path, now in (after.inputs or {}).items():
        was = (before.inputs or {}).get(path, RunFile(None))
        if was.size_bytes is not None and now.size_bytes is not None and was != now:
            yield path, was.size_bytes, now.size_bytes


def _input_change(old: list[TaskRecord], new: list[TaskRecord], said: set[int]) -> list[str]:
    """Set a task's input beside the largest before, or else beside that of the task of its name.

    A change that one of the run's files accounts for is not told again. ``said`` has their growth in bytes.
    """
    sizes: dict[str, set[int]] = defaultdict(set)
    for task in old:
        sizes[task.title].update(() if task.input_bytes is None else [task.input_bytes])
    was = max(set().union(*sizes.values()), default=None)
    now = max((task.input_bytes for task in new if task.input_bytes is not None), default=None)
    found = []
    if was is not None and now is not None and (now > _LARGER_INPUT * was or (was and not now)):
        found.append((now - was, f"input: {format_size(now)}, where the largest was {format_size(was)}"))
    for task in (task for task in new if len(sizes[task.title]) == 1):
        (was,), now = sizes[task.title], task.input_bytes
        if now is not None and format_size(was) != format_size(now):
            found.append((now - was, f"input of {task.title}: {format_size(was)} → {format_size(now)}"))
    return [text for growth, text in found if growth not in said][:1]


def _tasks_of(step: str, recording: Recording, *, failed_only: bool = False) -> list[TaskRecord]:
    spans = _first_of(step, recording.task_spans(failed_only=failed_only, words=[_hint(step)]))
    tasks = [task for task in map(TaskRecord.of, spans) if not task.internal]
    return [task for task in tasks if not task.secondary][:20] if failed_only else tasks


def _setup(step: str, tasks: Sequence[TaskRecord], recording: Recording) -> StepSetup:
    """Failed tasks come with only their own commands, so that each is set beside its like."""
    setup = StepSetup()
    for column in SETTINGS:
        counted = (task for task in tasks if task.attempt == 1 or column not in REQUESTS)
        setup.add_values(column, [getattr(task, column) for task in counted])
    ids = {task.id for task in tasks} if all(task.status == kinds.FAILED for task in tasks) else None
    spans = recording.spans(kinds.SUBPROCESS, words=list(map(_hint, ids or [step]))) if tasks else ()
    commands = _first_of(step, (span for span in spans if ids is None or span.text(attr.TASK_ID) in ids))
    for command in sampled_commands(sorted(commands, key=lambda span: span.start_ns)):
        setup.add_command(command)
    return setup


def _first_of(step: str, spans: Iterable[Span]) -> Iterable[Span]:
    return islice((span for span in spans if span.text(attr.STEP) == step), _MOST_SPANS_OF_A_STEP)


def _hint(word: str) -> bytes:
    return word.encode(errors="backslashreplace")
