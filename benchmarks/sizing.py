"""How much memory `otel-wf advise` wastes on real traces, beside two common rules.

    python benchmarks/sizing.py wfinstances_tasks.csv

The file has one row a task, with the columns workflow, task_type, input_bytes, memory_bytes and runtime_s.
docs/sizing.md has the method, the results and the data's credit.
"""

from __future__ import annotations

import argparse
import csv
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, linear_regression, pstdev

from otel_wf.analysis.sizing_cost import held
from otel_wf.analysis.sizing_fit import Line, Point, fit_line

FEWEST_TASKS = 10
Steps = dict[str, list[Point]]
Rule = Callable[[Sequence[Point]], Line]
Split = Callable[[list[Point], random.Random], tuple[list[Point], list[Point]]]


@dataclass(frozen=True)
class Score:
    efficiency: float  # used / (used + wasted)
    failed_first: float  # The share of tasks.


def largest_peak(points: Sequence[Point]) -> Line:
    return Line(1.1 * max(point.value for point in points))


def least_squares(points: Sequence[Point]) -> Line:
    sizes, peaks = [point.input_bytes or 0 for point in points], [point.value for point in points]
    slope, base = linear_regression(sizes, peaks) if len(set(sizes)) > 1 else (0.0, fmean(peaks))
    errors = [peak - base - slope * size for size, peak in zip(sizes, peaks, strict=True)]
    return Line(base + pstdev(errors), slope)


def random_part(points: list[Point], chance: random.Random) -> tuple[list[Point], list[Point]]:
    mixed, cut = chance.sample(points, len(points)), round(0.3 * len(points))
    return mixed[:cut], mixed[cut:]


def smaller_half(points: list[Point], chance: random.Random) -> tuple[list[Point], list[Point]]:
    """Inputs of the same size fall on either side by chance."""
    ordered = sorted(chance.sample(points, len(points)), key=lambda point: point.input_bytes or 0)
    return ordered[: len(points) // 2], ordered[len(points) // 2 :]


RULES: dict[str, Rule] = {
    "otel-wf advise": fit_line,
    "largest peak x 1.1": largest_peak,
    "least squares + 1 sd": least_squares,
}
SPLITS: dict[str, Split] = {"a random 30%": random_part, "the smaller half of the inputs": smaller_half}


def read_workflows(path: Path) -> dict[str, Steps]:
    found: dict[str, Steps] = defaultdict(lambda: defaultdict(list))
    with path.open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            point = Point(int(row["input_bytes"]), float(row["memory_bytes"]), float(row["runtime_s"]))
            found[row["workflow"]][row["task_type"]].append(point)
    large = {
        workflow: {step: points for step, points in steps.items() if len(points) >= FEWEST_TASKS}
        for workflow, steps in found.items()
    }
    return {workflow: steps for workflow, steps in large.items() if steps}


def score(steps: Steps, rule: Rule, split: Split, seeds: int) -> Score:
    scores = []
    for seed in range(seeds):
        chance, used, total, failures = random.Random(seed), 0.0, 0.0, []
        for points in steps.values():
            seen, unseen = split(points, chance)
            line, least = rule(seen), min(point.value for point in seen)
            for point in unseen:
                request = line.at(point.input_bytes or 0)
                if rule is least_squares:  # Its line can fall below zero, which nobody would ask for.
                    request = max(request, least)
                used += point.value * (point.duration_s or 0)
                total += held(request, point.value) * (point.duration_s or 0)
                failures.append(request < point.value)
        scores.append(Score(used / total, fmean(failures)))
    return mean(scores)


def mean(scores: Sequence[Score]) -> Score:
    return Score(fmean(one.efficiency for one in scores), fmean(one.failed_first for one in scores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--seeds", type=int, default=20, help="how many splits to average (default 20)")
    options = parser.parse_args()
    workflows = read_workflows(options.file)
    if not workflows:
        parser.error(f"{options.file} has no step with {FEWEST_TASKS} tasks or more")
    steps = [points for found in workflows.values() for points in found.values()]
    print(f"{len(workflows)} workflows, {len(steps)} steps, {sum(map(len, steps)):,} tasks")
    for title, split in SPLITS.items():
        print(f"\nLearning from {title}: used / (used + wasted), and failed first tries")
        print(f"{'':14}" + "".join(f"{name:>24}" for name in RULES))
        table = {
            workflow: [score(found, rule, split, options.seeds) for rule in RULES.values()]
            for workflow, found in workflows.items()
        }
        average = [mean(column) for column in zip(*table.values(), strict=True)]
        for name, scores in (*table.items(), ("mean", average)):
            print(f"{name:14}" + "".join(f"{one.efficiency:16.1%}{one.failed_first:8.1%}" for one in scores))


if __name__ == "__main__":
    main()
