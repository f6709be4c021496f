"""What has changed between two runs, step by step."""

import math
from collections import defaultdict
from typing import Annotated, NamedTuple

from otel_wf.analysis.step_setup import REQUESTS, SETTINGS, SampledCommand, StepSetup
from otel_wf.analysis.task_table import TaskTable, task_table
from otel_wf.base.units import MIB
from otel_wf.recording.reader import Recording

_LEAST_RATIO, _STANDARD_ERRORS, _ENOUGH_PAIRS = 1.3, 3, 1000
# A figure's column, the least change that counts, and the least spread, however well a few tasks agree.
_FIGURES = {
    "duration": ("duration_s", 1, 0.1),
    "cpu": ("cpu_s", 1, 0.1),
    "memory": ("peak_memory_bytes", 32 * MIB, 0.05),
    "input": ("input_bytes", 1, 0.01),
}
_MOST_VALUES = 200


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
_SHIFTS = (f"if(count({n}) = 2, sum(log_{n} * (2 * run_number - 1)), NULL) AS {n}" for n in _FIGURES)
# How the figures of tasks that have the same name in both runs have moved, as logarithms.
_PAIRS = f"""
    SELECT step, {_samples("{0}", "{0}")} FROM (
        SELECT step, {", ".join(_SHIFTS)} FROM ended
        WHERE passed AND title IN (SELECT title FROM ended WHERE run_number = $smaller)
        GROUP BY step, title HAVING count(*) = 2 AND sum(run_number) = 1
    ) GROUP BY step
"""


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


def compare(before: Recording, after: Recording) -> list[StepComparison]:
    """Compare the steps of one run with those of an earlier one. What stands out comes first."""
    with task_table([before, after], "tasks", "commands", reads=f"{_ENDED} {SETTINGS} attempt") as table:
        table.query(_ENDED)
        found = table.select(_StepOfRun, "FROM ended GROUP BY ALL ORDER BY run_number DESC, min(place)")
        smaller = min((0, 1), key=lambda run: sum(each.succeeded for each in found if each.run_number == run))
        pairs = {step: map(_Sample._make, shifts) for step, shifts in table.query(_PAIRS, smaller=smaller)}
        sides, setups = {(each.step, each.run_number): each for each in found}, _setups(table)
    steps = []
    for step in dict.fromkeys(each.step for each in found):
        a, b = (sides.get((step, run), _StepOfRun()) for run in (0, 1))
        figures = zip(_FIGURES, a.samples, b.samples, pairs.get(step, _StepOfRun().samples), strict=True)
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


def _setups(table: TaskTable) -> dict[tuple[str, int], StepSetup]:
    setups: dict[tuple[str, int], StepSetup] = defaultdict(StepSetup)
    for column in SETTINGS:
        tasks = "tasks WHERE NOT internal" + (" AND attempt = 1" if column in REQUESTS else "")
        distinct = f'SELECT DISTINCT step, run_number, "{column}" AS value FROM {tasks}'
        listed = f"list_sort(list(value))[:{_MOST_VALUES}]"
        for step, run, values in table.query(
            f"SELECT step, run_number, {listed} FROM ({distinct}) GROUP BY ALL"
        ):
            setups[step, run].add_values(column, values)
    for run, *cells in table.query(f"SELECT run_number, {', '.join(SampledCommand._fields)} FROM commands"):
        setups[cells[0], run].add_command(SampledCommand(*cells))
    return setups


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
