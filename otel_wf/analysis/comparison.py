"""What has changed between two runs, step by step."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from statistics import median
from typing import NamedTuple

from otel_wf.analysis.command_templates import command_changes
from otel_wf.analysis.earlier_runs import earlier_runs
from otel_wf.analysis.failures import FailureGroup
from otel_wf.analysis.step_profiles import FIGURES, StepProfile, profiles
from otel_wf.base.text import one_line
from otel_wf.base.units import MIB, format_size
from otel_wf.conventions import attributes as attr, causes, spans as kinds
from otel_wf.recording.reader import Recording
from otel_wf.recording.span import Span

_LEAST_RATIO, _STANDARD_ERRORS = 1.3, 3
# The least change that counts, and the least spread that is assumed, however well a few tasks agree.
_NOISE = {"duration": (1, 0.1), "cpu": (1, 0.1), "memory": (32 * MIB, 0.05), "input": (1, 0.01)}
_MOST_SPANS_OF_A_STEP = 5000
_LARGER_INPUT = 1.5
_MOST_STEPS = _MOST_RUNS = 5
_NOT_THE_STEPS = (causes.CANCELLED, causes.NODE_LOST, causes.WORKFLOW_ERROR)


class Change(NamedTuple):
    """Of a median."""

    before: float | None
    after: float | None
    stands_out: bool

    @property
    def ratio(self) -> float | None:
        return self.after / self.before if self.before and self.after is not None else None


@dataclass(frozen=True)
class StepComparison:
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
    """What stands out comes first."""
    old, new = (profiles(chain(run.task_spans(), run.spans(kinds.SUBPROCESS))) for run in (before, after))
    steps = (_compared(step, old.get(step), new.get(step)) for step in {**new, **old})
    return sorted(steps, key=lambda each: each.rank)


class Changed(NamedTuple):
    run: str  # In which the step passed.
    differences: list[str]

    def lines(self) -> list[str]:
        since = f"Changed since it passed in run {self.run}:"
        return [one_line(f"{since} {each}", 400) for each in self.differences] or [
            f"It passed in run {self.run}, and nothing that is recorded has changed."
        ]


def what_changed(
    recording: Recording, groups: Sequence[FailureGroup], earlier: Sequence[Recording] | None = None
) -> dict[str, Changed]:
    """For the first few steps whose failures stand. By default it looks at the workflow's last runs."""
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
        if old := _profile(step, other, failed_only=False):
            # The task of a hidden crash has passed.
            own = (_profile(step, recording, failed_only=each) for each in (True, False))
            new = next(filter(None, own), StepProfile())
            found = list(_differences(old, new, is_whole=False))
            was, now = old.largest_input_bytes, new.largest_input_bytes
            if was is not None and now is not None and (now > _LARGER_INPUT * was or (was and not now)):
                found.append(f"input: {format_size(now)}, where the largest was {format_size(was)}")
            return Changed(other.info.id, found)
    return None


def _profile(step: str, recording: Recording, *, failed_only: bool) -> StepProfile | None:
    def own(spans: Iterable[Span]) -> list[Span]:
        return list(islice((span for span in spans if span.text(attr.STEP) == step), _MOST_SPANS_OF_A_STEP))

    hint = [step.encode(errors="backslashreplace")]
    tasks = own(recording.task_spans(failed_only=failed_only, words=hint))
    if failed_only:  # With the commands that led up to it, so that each is set beside its like.
        tasks = [task for task in tasks if not task.flag(attr.SECONDARY)][:20]
        ids = {task.span_id for task in tasks}
        commands = recording.spans(kinds.SUBPROCESS, words=[each.encode() for each in ids]) if ids else ()
        return profiles([*tasks, *_in_order(c for c in commands if c.text(attr.TASK_ID) in ids)]).get(step)
    return profiles([*tasks, *_in_order(own(recording.spans(kinds.SUBPROCESS, words=hint)))]).get(step)


def _in_order(commands: Iterable[Span]) -> list[Span]:
    return sorted(commands, key=lambda span: span.start_ns)


def _compared(step: str, old: StepProfile | None, new: StepProfile | None) -> StepComparison:
    a, b = old or StepProfile(), new or StepProfile()
    changes = {name: _change(name, a, b) for name in FIGURES}
    flags = [name for name, change in changes.items() if change.stands_out]
    if old and new:
        differences = tuple(_differences(a, b, is_whole=bool(b.succeeded)))
        flags = ["failures", *flags] if _failures_differ(a, b) else flags
    else:
        differences = ("ran only in A" if old else "ran only in B",)
        flags = ["failures"] if b.failed else []
    return StepComparison(
        step, (a.succeeded, b.succeeded), (a.failed, b.failed), changes, tuple(flags), differences
    )


def _failures_differ(a: StepProfile, b: StepProfile) -> bool:
    if not a.failed or not b.failed:
        return a.failed != b.failed
    (one, other), pooled = (p.succeeded + p.failed for p in (a, b)), a.failed + b.failed
    error = math.sqrt(pooled / (one + other) * (1 - pooled / (one + other)) * (1 / one + 1 / other))
    return abs(a.failed / one - b.failed / other) > _STANDARD_ERRORS * error


def _change(figure: str, a: StepProfile, b: StepProfile) -> Change:
    """The same sample in both runs is the better witness, since samples differ more than runs."""
    before, after, (least_change, least_spread) = a.median(figure), b.median(figure), _NOISE[figure]
    if before is None or after is None or abs(after - before) < least_change:
        return Change(before, after, False)

    def log(value: float | None) -> float:
        return math.log(max(value or 0, least_change / 100))

    shift, of = log(after) - log(before), FIGURES[figure]
    both = ((task, b.by_title.get(title)) for title, task in a.by_title.items())
    paired = [log(of(y)) - log(of(x)) for x, y in both if x and y and of(x) is not None and of(y) is not None]
    counts = len(a.figures[figure]), len(b.figures[figure])
    if len(paired) >= max(3, min(_MOST_SPANS_OF_A_STEP / 5, max(counts) / 2)):
        error = max(least_spread, _spread(paired)) / math.sqrt(len(paired))
        shift = min(shift, median(paired), key=abs)
    else:
        spread = max(least_spread, *(_spread([*map(log, p.figures[figure])]) for p in (a, b)))
        error = spread * math.sqrt(1 / counts[0] + 1 / counts[1])
    # A median is a quarter less sure than a mean.
    return Change(before, after, abs(shift) > max(math.log(_LEAST_RATIO), _STANDARD_ERRORS * 1.25 * error))


def _spread(values: Sequence[float]) -> float:
    """A standard deviation that one odd task does not move."""
    middle = median(values)
    return 1.48 * median(abs(value - middle) for value in values)


def _differences(a: StepProfile, b: StepProfile, *, is_whole: bool) -> Iterator[str]:
    yield from (f"command {change}" for change in command_changes(a.commands, b.commands, is_whole=is_whole))
    for setting, now in b.settings.items():
        was = a.settings.get(setting)
        # A request that follows each task's input has many values, and is no setting.
        if was and now - was and (len(was) <= 3 or not setting.startswith("requested")):
            yield (
                f"{setting} has changed"
                if setting.startswith("binary")
                else f"{setting}: {_listed(was)} → {_listed(now)}"
            )


def _listed(values: set[str]) -> str:
    return ", ".join(sorted(values)[:3]) + (", …" if len(values) > 3 else "")
