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
    least_s = _LOW * _least_s(finished, now, elapsed_s, planned or {})
    has_same_steps = earlier and {*finished, *now} <= earlier.steps.keys()
    if (
        earlier
        and has_same_steps
        and (guesses_s := _by_earlier_run(finished, now, elapsed_s, earlier, planned))
    ):
        low_s = max(least_s, _LOW * min(guesses_s) - _SLACK * elapsed_s)
        high_s = max(2 * low_s, _HIGH * max(guesses_s) + _SLACK * elapsed_s)
        return TimeLeft(low_s, high_s, "from this run and an earlier one")
    if planned and (most_s := _most_s(finished, now, elapsed_s, planned)):
        return TimeLeft(least_s, max(2 * least_s, most_s), "from this run's plan")
    if least_s >= 1:
        later = "some steps have not been timed" if planned else "more jobs may follow"
        return TimeLeft(least_s, None, f"at the present pace; {later}")
    return TimeLeft(None, None, "nothing shows how long the rest takes")


def _least_s(
    finished: Mapping[str, StepFigures],
    now: Mapping[str, OpenStep],
    elapsed_s: float,
    planned: Mapping[str, int],
) -> float:
    """Share the known work of timed steps among as many tasks as run at once."""
    work_s = longest_s = 0.0
    for step, figures in finished.items():
        running_s, queued = now.get(step, OpenStep())
        waiting = max(queued, planned.get(step, 0) - figures.count - len(running_s))
        if figures.sample and (waiting or running_s):
            mean_s, shortest_s = (
                figures.total_s / figures.count,
                min(each.duration_s for each in figures.sample),
            )
            work_s += waiting * mean_s + sum(max(0, mean_s - ran_s) for ran_s in running_s)
            longest_s = max(longest_s, shortest_s - (0 if waiting else min(running_s)))
    at_once = max(
        sum(len(each.running_s) for each in now.values()), _mean_at_once(finished, now, elapsed_s), 1
    )
    return max(longest_s, work_s / at_once if planned or any(each.queued for each in now.values()) else 0)


def _most_s(
    finished: Mapping[str, StepFigures],
    now: Mapping[str, OpenStep],
    elapsed_s: float,
    planned: Mapping[str, int],
) -> float | None:
    """Time all work at the run's mean pace, and add each step's longest task, one after another."""
    left = {
        step: count - (finished[step].count if step in finished else 0) for step, count in planned.items()
    }
    steps = [step for step, count in left.items() if count > 0]
    if not steps or not finished.keys() >= set(steps):
        return None
    work_s = sum(left[step] * finished[step].total_s / finished[step].count for step in steps)
    longest_s = (max([finished[step].longest_s, *now.get(step, OpenStep()).running_s]) for step in steps)
    return _HIGH * work_s / max(_mean_at_once(finished, now, elapsed_s), 1e-6) + sum(longest_s)


def _mean_at_once(
    finished: Mapping[str, StepFigures], now: Mapping[str, OpenStep], elapsed_s: float
) -> float:
    work_s = sum(each.total_s for each in finished.values()) + sum(
        sum(each.running_s) for each in now.values()
    )
    return work_s / max(elapsed_s, 1e-6)


def _by_earlier_run(
    finished: Mapping[str, StepFigures],
    now: Mapping[str, OpenStep],
    elapsed_s: float,
    earlier: EarlierRun,
    planned: Mapping[str, int] | None,
) -> list[float]:
    """Give an earlier run's time left at this point: as it was, at this speed, and at this size."""
    done = {step: finished[step].count if step in finished else 0 for step in earlier.steps}
    seen = {
        step: n + len(now[step].running_s) + now[step].queued if step in now else n
        for step, n in done.items()
    }
    counts = {**seen, **(planned or {})}
    size = (
        max((counts[step] / each.count for step, each in earlier.steps.items() if each.count > 1), default=0)
        or 1
    )
    places_s = []
    for step, (running_s, _) in now.items():
        before = earlier.steps[step]
        expected = max(counts[step], before.count * size if before.count > 1 and not planned else 1)
        starts_s = sorted(each.start_s for each in before.sample) or [before.first_ns / NS_PER_S]
        # Its oldest running task began when the same share of the earlier run's had.
        longer_ago_s = max(running_s, default=0)
        share = done[step] / expected if now[step].queued or not running_s else (seen[step] - 0.5) / expected
        age_s = longer_ago_s if now[step].queued else min(running_s, default=0)
        place_s = min(
            starts_s[min(int(share * len(starts_s)), len(starts_s) - 1)] + age_s, before.last_ns / NS_PER_S
        )
        places_s.append(place_s - earlier.started_ns / NS_PER_S)
    if not places_s:  # Between two jobs.
        latest_ns = max((earlier.steps[step].last_ns for step in finished), default=earlier.started_ns)
        places_s = [(latest_ns - earlier.started_ns) / NS_PER_S]
    guesses_s, start_s = [], earlier.wall_s / 20  # A run's first moments say little of its speed.
    for place_s in (min(places_s), max(places_s)):
        left_s, slowness = (
            max(0, earlier.wall_s - place_s),
            (elapsed_s + start_s) / (max(0, place_s) + start_s or 1),
        )
        if min(1, size) / _UNLIKE <= slowness <= max(1, size) * _UNLIKE:
            guesses_s += [left_s, left_s * slowness, left_s * size]
    return guesses_s
