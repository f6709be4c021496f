"""What has changed between two runs, step by step."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Annotated, NamedTuple

from otel_wf.analysis.command_templates import SampledCommand, sampled_commands
from otel_wf.analysis.earlier_runs import earlier_runs
from otel_wf.analysis.failures import FailureGroup
from otel_wf.analysis.invocation_changes import compared_parts, invocation_changes
from otel_wf.analysis.step_setup import REQUESTS, SETTINGS, StepSetup
from otel_wf.base.text import one_line
from otel_wf.base.units import MIB, format_size
from otel_wf.conventions import attributes as attr, causes, spans as kinds
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.span import Span

if TYPE_CHECKING:  # `why` uses this module too, and reads no table.
    from otel_wf.analysis.task_table import TaskTable

_LEAST_RATIO, _STANDARD_ERRORS, _ENOUGH_PAIRS = 1.3, 3, 1000
# A figure's column, the least change that counts, and the least spread, however well a few tasks agree.
_FIGURES = {
    "duration": ("duration_s", 1, 0.1),
    "cpu": ("cpu_s", 1, 0.1),
    "memory": ("peak_memory_bytes", 32 * MIB, 0.05),
    "input": ("input_bytes", 1, 0.01),
}
_MOST_SPANS_OF_A_STEP, _MOST_VALUES = 5000, 200
_LARGER_INPUT = 1.5
_MOST_STEPS = _MOST_RUNS = 5
_NOT_THE_STEPS = (causes.CANCELLED, causes.NODE_LOST, causes.WORKFLOW_ERROR)


class _Sample(NamedTuple):
    size: int = 0
    median: float | None = None
    spread: float | None = None  # A standard deviation of the logarithms that one odd task does not move.


def _samples(value: str, log: str) -> str:
    """Return SQL for a list of samples, one a figure. The two expressions have {0} for the figure's name."""
    sample = f"row(count({value}), median({value}), 1.48 * mad({log}))"
    return f"[{', '.join(map(sample.format, _FIGURES))}]"


class _StepOfRun(NamedTuple):
    step: str = ""
    run_number: int = 0
    succeeded: Annotated[int, "count(*) FILTER (passed)"] = 0
    failed: Annotated[int, "count(*) FILTER (failed)"] = 0
    samples: Annotated[tuple[_Sample, ...], _samples("{0}", "log_{0}")] = (_Sample(),) * len(_FIGURES)


class _PairedStep(NamedTuple):
    """How the figures of tasks that have the same name in both runs have moved, as logarithms."""

    step: str = ""
    shifts: Annotated[tuple[_Sample, ...], _samples("{0}", "{0}")] = (_Sample(),) * len(_FIGURES)


# Figures are of the tasks that succeeded, since the others stopped early.
_ENDED = """
    CREATE OR REPLACE VIEW ended AS
    SELECT step, run_number, place, hash(name, label) AS title, status = 'succeeded' AS passed,
        status = 'failed' AND NOT secondary AS failed, {}
    FROM tasks WHERE NOT internal AND (passed OR failed)
""".format(
    ", ".join(
        f"if(passed, {column}::DOUBLE, NULL) AS {name}, "
        f"ln(if({name} < {least / 100}, {least / 100}, {name})) AS log_{name}"
        for name, (column, least, _) in _FIGURES.items()
    )
)
COMPARISON_READS = " ".join([_ENDED, *SETTINGS, "attempt"])
_PAIRS = """
    FROM (
        SELECT step, {} FROM ended
        WHERE passed AND title IN (SELECT title FROM ended WHERE run_number = $smaller)
        GROUP BY step, title HAVING count(*) = 2 AND sum(run_number) = 1
    ) GROUP BY step
""".format(
    ", ".join(f"if(count({n}) = 2, sum(log_{n} * (2 * run_number - 1)), NULL) AS {n}" for n in _FIGURES)
)


class Change(NamedTuple):
    """How a step's median moved from one run to the other."""

    before: float | None
    after: float | None
    stands_out: bool

    @property
    def ratio(self) -> float | None:
        return self.after / self.before if self.before and self.after is not None else None


class StepComparison(NamedTuple):
    step: str
    tasks: tuple[int, int]  # That succeeded, in each run.
    failures: tuple[int, int]
    changes: dict[str, Change]  # By figure.
    flags: tuple[str, ...]  # What stands out.
    differences: tuple[str, ...]

    @property
    def rank(self) -> tuple[object, ...]:
        sizes = (abs(math.log(c.ratio or 1e-9)) for name, c in self.changes.items() if name in self.flags)
        return "failures" not in self.flags, not self.flags, -max(sizes, default=0), not self.differences


def compare(table: "TaskTable") -> list[StepComparison]:
    """Compare the steps of the table's second run with those of its first. What stands out comes first."""
    table.query(_ENDED)
    found = table.select(
        _StepOfRun, "FROM ended GROUP BY step, run_number ORDER BY run_number DESC, min(place)"
    )
    smaller = min((0, 1), key=lambda run: sum(each.succeeded for each in found if each.run_number == run))
    pairs = {each.step: each for each in table.select(_PairedStep, _PAIRS, smaller=smaller)}
    sides, setups = {(each.step, each.run_number): each for each in found}, _setups(table)
    steps = []
    for step in dict.fromkeys(each.step for each in found):
        a, b = (sides.get((step, run), _StepOfRun()) for run in (0, 1))
        figures = zip(_FIGURES, a.samples, b.samples, pairs.get(step, _PairedStep()).shifts, strict=True)
        changes = {name: _change(name, *samples) for name, *samples in figures}
        flags = [name for name, change in changes.items() if change.stands_out]
        if (step, 0) in sides and (step, 1) in sides:
            differences = tuple(setups[step, 1].changes_since(setups[step, 0], is_whole=bool(b.succeeded)))
            flags = ["failures", *flags] if _failures_differ(a, b) else flags
        else:
            seen = "is recorded" if table.lacks_records else "ran"
            differences = (f"{seen} only in {'A' if (step, 0) in sides else 'B'}",)
            flags = ["failures"] if b.failed else []
        counts = (a.succeeded, b.succeeded), (a.failed, b.failed)
        steps.append(StepComparison(step, *counts, changes, tuple(flags), differences))
    return sorted(steps, key=lambda each: each.rank)


def _setups(table: "TaskTable") -> dict[tuple[str, int], StepSetup]:
    setups: dict[tuple[str, int], StepSetup] = defaultdict(StepSetup)
    for column in SETTINGS:
        tasks = "tasks WHERE NOT internal" + (" AND attempt = 1" if column in REQUESTS else "")
        distinct = f'SELECT DISTINCT step, run_number, "{column}" AS value FROM {tasks}'
        listed = (
            f"SELECT step, run_number, list_sort(list(value))[:{_MOST_VALUES}] FROM ({distinct}) GROUP BY ALL"
        )
        for step, run, values in table.query(listed):
            setups[step, run].add_values(column, values)
    for run, *cells in table.query(f"SELECT run_number, {', '.join(SampledCommand._fields)} FROM commands"):
        setups[cells[0], run].add_command(SampledCommand(*cells))
    return setups


class Changed(NamedTuple):
    run: str  # In which the step passed.
    differences: list[str]
    compared: list[str]  # What both runs recorded.

    def lines(self) -> list[str]:
        since = f"Changed since it passed in run {self.run}:"
        same = (
            f"No change was found in: {', '.join(self.compared)}."
            if self.compared
            else "Nothing can be compared."
        )
        return [one_line(f"{since} {each}", 400) for each in self.differences] or [
            f"It passed in run {self.run}. {same}"
        ]


def what_changed(
    recording: Recording, groups: Sequence[FailureGroup], earlier: Sequence[Recording] | None = None
) -> dict[str, Changed]:
    """Say what changed for the first few steps that still fail, by default since the workflow's last runs."""
    standing = (g.step for g in groups if g.recovered < g.count and g.failure.cause not in _NOT_THE_STEPS)
    steps = list(dict.fromkeys(standing))[:_MOST_STEPS]
    if earlier is None:
        earlier = list(islice(earlier_runs(recording.folder), _MOST_RUNS)) if steps else []
    return {step: changed for step in steps if (changed := _changed_since(step, recording, earlier))}


def _changed_since(step: str, recording: Recording, earlier: Iterable[Recording]) -> Changed | None:
    for other in earlier:
        if any(
            span.text(attr.STEP) == step and not span.flag(attr.SECONDARY)
            for span in other.task_spans(failed_only=True)
        ):
            continue
        old = _tasks_of(step, other, failed_only=False)
        if any(task.status == kinds.SUCCEEDED for task in old) and not any(task.suspect for task in old):
            # A suspect has passed.
            new = _tasks_of(step, recording, failed_only=True) or _tasks_of(
                step, recording, failed_only=False
            )
            was, now = _setup(step, old, other), _setup(step, new, recording)
            ran = other.invocation(), recording.invocation()
            found = [
                *invocation_changes(*ran),
                *now.changes_since(was, is_whole=False),
                *_input_changes(old, new),
            ]
            return Changed(other.info.id, found, [*now.shared_with(was), *compared_parts(*ran)])
    return None


def _input_changes(old: Sequence[TaskRecord], new: Sequence[TaskRecord]) -> Iterator[str]:
    """Set a task's input beside that of the task of its name before, or else beside the largest."""
    sizes: dict[str, set[int]] = defaultdict(set)
    for task in old:
        sizes[task.title].update(() if task.input_bytes is None else [task.input_bytes])
    was = max(set().union(*sizes.values()), default=None)
    now = max((task.input_bytes for task in new if task.input_bytes is not None), default=None)
    if was is not None and now is not None and (now > _LARGER_INPUT * was or (was and not now)):
        yield f"input: {format_size(now)}, where the largest was {format_size(was)}"
        return
    for task in new:
        if len(own := sizes[task.title]) == 1 and task.input_bytes is not None:
            before, after = format_size(*own), format_size(task.input_bytes)
            if before != after:
                yield f"input of {task.title}: {before} → {after}"
                return


def _tasks_of(step: str, recording: Recording, *, failed_only: bool) -> list[TaskRecord]:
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


def _failures_differ(a: _StepOfRun, b: _StepOfRun) -> bool:
    if not a.failed or not b.failed:
        return a.failed != b.failed
    (one, other), pooled = (p.succeeded + p.failed for p in (a, b)), a.failed + b.failed
    error = math.sqrt(pooled / (one + other) * (1 - pooled / (one + other)) * (1 / one + 1 / other))
    return abs(a.failed / one - b.failed / other) > _STANDARD_ERRORS * error


def _change(figure: str, a: _Sample, b: _Sample, paired: _Sample) -> Change:
    """Compare a figure, by the same samples where possible, since samples differ more than runs."""
    before, after, (_, least_change, least_spread) = a.median, b.median, _FIGURES[figure]
    if before is None or after is None or abs(after - before) < least_change:
        return Change(before, after, False)
    shift = math.log(max(after, least_change / 100) / max(before, least_change / 100))
    if paired.median is not None and paired.size >= max(3, min(_ENOUGH_PAIRS, max(a.size, b.size) / 2)):
        error = max(least_spread, paired.spread or 0) / math.sqrt(paired.size)
        shift = min(shift, paired.median, key=abs)
    else:
        error = max(least_spread, a.spread or 0, b.spread or 0) * math.sqrt(1 / a.size + 1 / b.size)
    # A median is a quarter less sure than a mean.
    return Change(before, after, abs(shift) > max(math.log(_LEAST_RATIO), _STANDARD_ERRORS * 1.25 * error))
