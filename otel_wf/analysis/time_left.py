"""How long a run has to go. docs/reference/activity.md has the method, and how often its range has held."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from otel_wf.base.units import NS_PER_S, format_duration
from otel_wf.recording.step_digest import StepFigures

_LOW, _HIGH = 0.6, 1.7
_SLACK = 0.1  # Of the time so far. The last few tasks can always be slow.
_UNLIKE = 2  # A run that is this many times quicker or slower is no guide.


class OpenStep(NamedTuple):
    running_s: Sequence[float] = ()  # How long each of its running tasks has run.
    queued: int = 0


class EarlierRun(NamedTuple):
    """One of the same workflow that succeeded."""

    steps: Mapping[str, StepFigures]
    started_ns: int
    ended_ns: int

    @property
    def wall_s(self) -> float:
        return (self.ended_ns - self.started_ns) / NS_PER_S


class TimeLeft(NamedTuple):
    low_s: float | None
    high_s: float | None
    basis: str

    def __str__(self) -> str:
        if self.low_s is None:
            return f"unknown ({self.basis})"
        low, high = format_duration(self.low_s), format_duration(self.high_s)
        return f"{f'at least {low}' if self.high_s is None else f'{low} to {high}'} ({self.basis})"


def time_left(
    finished: Mapping[str, StepFigures],
    now: Mapping[str, OpenStep],
    elapsed_s: float,
    earlier: EarlierRun | None = None,
    planned: Mapping[str, int] | None = None,
) -> TimeLeft:
    """Estimate the time left. ``planned`` has each step's number of tasks, if the engine knows it."""
    run = _RunSoFar(finished, now, elapsed_s, planned or {})
    least_s = _LOW * run.least_s()
    if earlier and {*finished, *now} <= earlier.steps.keys() and (guesses_s := run.guesses_s(earlier)):
        low_s = max(least_s, _LOW * min(guesses_s) - _SLACK * elapsed_s)
        high_s = max(2 * low_s, _HIGH * max(guesses_s) + _SLACK * elapsed_s)
        return TimeLeft(low_s, high_s, "from this run and an earlier one")
    if most_s := run.most_s():
        return TimeLeft(least_s, max(2 * least_s, most_s), "from this run's plan")
    if least_s >= 1:
        later = "some steps have not been timed" if planned else "more jobs may follow"
        return TimeLeft(least_s, None, f"at the present pace; {later}")
    return TimeLeft(None, None, "nothing shows how long the rest takes")


class _RunSoFar(NamedTuple):
    finished: Mapping[str, StepFigures]
    now: Mapping[str, OpenStep]
    elapsed_s: float
    planned: Mapping[str, int]

    def done(self, step: str) -> int:
        return self.finished[step].count if step in self.finished else 0

    def mean_at_once(self) -> float:
        running_s = sum(sum(each.running_s) for each in self.now.values())
        return (sum(each.total_s for each in self.finished.values()) + running_s) / max(self.elapsed_s, 1e-6)

    def least_s(self) -> float:
        """Share the known work of timed steps among as many tasks as run at once."""
        work_s = longest_s = 0.0
        for step, figures in self.finished.items():
            running_s, queued = self.now.get(step, OpenStep())
            waiting = max(queued, self.planned.get(step, 0) - figures.count - len(running_s))
            if figures.sample and (waiting or running_s):
                mean_s = figures.total_s / figures.count
                work_s += waiting * mean_s + sum(max(0, mean_s - ran_s) for ran_s in running_s)
                shortest_s = min(each.duration_s for each in figures.sample)
                longest_s = max(longest_s, shortest_s - (0 if waiting else min(running_s)))
        at_once = max(sum(len(each.running_s) for each in self.now.values()), self.mean_at_once(), 1)
        has_backlog = self.planned or any(each.queued for each in self.now.values())
        return max(longest_s, work_s / at_once if has_backlog else 0)

    def most_s(self) -> float | None:
        """Time the plan at the run's mean pace, and add each step's longest task, one after another."""
        finished, now, _, planned = self
        left = {step: count - self.done(step) for step, count in planned.items() if count > self.done(step)}
        if not left or not finished.keys() >= left.keys():
            return None
        work_s = sum(count * finished[step].total_s / finished[step].count for step, count in left.items())
        longest_s = (max([finished[step].longest_s, *now.get(step, OpenStep()).running_s]) for step in left)
        return _HIGH * work_s / max(self.mean_at_once(), 1e-6) + sum(longest_s)

    def guesses_s(self, earlier: EarlierRun) -> list[float]:
        """Give an earlier run's time left at this point: as it was, at this speed, and at this size."""
        seen = {step: self.done(step) for step in earlier.steps}
        seen.update({step: seen[step] + len(each.running_s) + each.queued for step, each in self.now.items()})
        counts = {**seen, **self.planned}
        sizes = (counts[step] / each.count for step, each in earlier.steps.items() if each.count > 1)
        size, places_s = max(sizes, default=0) or 1, []
        for step, (running_s, queued) in self.now.items():
            before = earlier.steps[step]
            expected = max(counts[step], before.count * size if before.count > 1 and not self.planned else 1)
            starts_s = sorted(each.start_s for each in before.sample) or [before.first_ns / NS_PER_S]
            # Its oldest running task began when the same share of the earlier run's had.
            share = (self.done(step) if queued or not running_s else seen[step] - 0.5) / expected
            began_s = starts_s[min(int(share * len(starts_s)), len(starts_s) - 1)]
            age_s = max(running_s, default=0) if queued else min(running_s, default=0)
            places_s.append(min(began_s + age_s, before.last_ns / NS_PER_S) - earlier.started_ns / NS_PER_S)
        if not places_s:  # Between two jobs.
            ends_ns = (earlier.steps[step].last_ns - earlier.started_ns for step in self.finished)
            places_s = [max(ends_ns, default=0) / NS_PER_S]
        guesses_s, start_s = [], earlier.wall_s / 20  # A run's first moments say little of its speed.
        for place_s in (min(places_s), max(places_s)):
            left_s = max(0, earlier.wall_s - place_s)
            slowness = (self.elapsed_s + start_s) / (max(0, place_s) + start_s or 1)
            if min(1, size) / _UNLIKE <= slowness <= max(1, size) * _UNLIKE:
                guesses_s += [left_s, left_s * slowness, left_s * size]
        return guesses_s
