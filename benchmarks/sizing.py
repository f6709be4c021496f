"""How much of the requested memory-time is used on real traces, and how many first tries are killed.

    python -m benchmarks.sizing tasks.csv

The file has one row a task, with the columns workflow, task_type, input_bytes, memory_bytes and runtime_s.
docs/reference/sizing.md has the method, the results and the data's credit.
"""

import csv
import random
import sys
from collections import defaultdict
from statistics import fmean

from otel_wf.analysis.sizer import Sizer
from otel_wf.analysis.sizing_fit import Point, tries

FEWEST_TASKS, SEEDS = 10, 10
SMALL = 12  # Tasks to learn from.
DECLARED = 2  # Times the step's largest peak. Not all traces say what was asked for.


class SimpleRule:
    """Asks for the largest peak so far, times 1.1."""

    def __init__(self):
        self._largest = 0

    def learn_need(self, step, declared, point):
        self._largest = max(self._largest, point.value)

    def first_request(self, step, declared, input_bytes):
        return min(declared, 1.1 * self._largest) or declared


def replayed(tasks, policy, history):
    """Give the memory-time used and held, and the tasks killed and sized. With no history it learns on."""
    declared, used, held, killed = DECLARED * max(task.value for task in tasks), 0, 0, 0
    for number, task in enumerate(tasks):
        if number >= history:
            requests = tries(policy.first_request("", declared, task.input_bytes), task.value, declared)
            used, held = used + task.value * task.duration_s, held + sum(requests) * task.duration_s
            killed += len(requests) > 1
        if number < history or not history:
            policy.learn_need("", declared, task)
    return used, held, killed, len(tasks) - history


def score(steps, make, history_of):
    mixed = (random.Random(seed).sample(tasks, len(tasks)) for seed in range(SEEDS) for tasks in steps)
    sums = (replayed(tasks, make(), history_of(len(tasks))) for tasks in mixed)
    used, held, killed, sized = map(sum, zip(*sums, strict=True))
    return used / held, killed / sized


def share(count):
    return round(0.3 * count)


# Each with how many of a step's tasks are learnt from, and which steps take part, by their number of tasks.
TRIALS = {
    "30% of each step": (share, lambda count: True),
    f"  where that is {SMALL} or fewer": (share, lambda count: share(count) <= SMALL),
    **{f"{n} tasks": (lambda count, n=n: n, lambda count, n=n: count >= 2 * n) for n in (1, 3, 5, 10)},
    "The run, as it goes": (lambda count: 0, lambda count: True),
}


def main(path):
    found = defaultdict(lambda: defaultdict(list))
    with open(path, newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            task = Point(int(row["input_bytes"]), int(float(row["memory_bytes"])), float(row["runtime_s"]))
            found[row["workflow"]][row["task_type"]].append(task)
    print(f"{'Learning from':28}{'otel-wf':>8}{'killed':>8}{'x 1.1':>8}{'killed':>8}{'worst lead':>12}")
    for title, (history_of, takes_part) in TRIALS.items():
        workflows = (
            [tasks for tasks in steps.values() if len(tasks) >= FEWEST_TASKS and takes_part(len(tasks))]
            for steps in found.values()
        )
        rows = [
            (*score(steps, lambda: Sizer("table"), history_of), *score(steps, SimpleRule, history_of))
            for steps in workflows
            if steps
        ]
        if rows:
            means = "".join(f"{fmean(column):8.1%}" for column in zip(*rows, strict=True))
            print(f"{title:28}{means}{100 * min(row[0] - row[2] for row in rows):+12.1f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
