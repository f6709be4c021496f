"""How much of the requested memory-time is used on real traces, beside two simple rules.

    python -m benchmarks.sizing wfinstances_tasks.csv

The file has one row a task, with the columns workflow, task_type, input_bytes, memory_bytes and runtime_s.
docs/sizing.md has the method, the results and the data's credit.
"""

import csv
import random
import sys
from collections import defaultdict
from statistics import fmean

from otel_wf.analysis.sizer import Sizer
from otel_wf.analysis.sizing_fit import Point, tries
from otel_wf.base.units import MIB
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.usage import Usage
from tests.support.synthetic import task_span

FEWEST_TASKS, SEEDS = 10, 10
DECLARED = 2  # Times the step's largest peak. The traces do not say what was asked for.


class Simple:
    """The largest peak so far, changed by a rule, once it has seen enough tasks."""

    def __init__(self, rule, after=1):
        self._rule, self._after, self._count, self._largest = rule, after, 0, 0

    def learn_need(self, step, point):
        self._count, self._largest = self._count + 1, max(self._largest, point.value)

    def first_request(self, step, input_bytes, declared):
        return self._rule(self._largest) if self._count >= self._after else declared


def replayed(tasks, policy, *, frozen):
    """The memory-time used, and that held."""
    declared, used, held = DECLARED * max(task.usage.peak_memory_bytes for task in tasks), 0, 0
    for number, task in enumerate(tasks):
        is_history, need = frozen and number < round(0.3 * len(tasks)), task.usage.peak_memory_bytes
        if not is_history:
            request = policy.first_request(task.step, task.usage.input_bytes, declared)
            used, held = (
                used + need * task.duration_s,
                held + sum(tries(request, need, declared)) * task.duration_s,
            )
        if is_history or not frozen:
            policy.learn_need(task.step, Point(task.input_bytes, need, task.duration_s))
    return used, held


def score(steps, make, *, frozen):
    mixed = (random.Random(seed).sample(tasks, len(tasks)) for seed in range(SEEDS) for tasks in steps)
    used, held = map(sum, zip(*(replayed(tasks, make(), frozen=frozen) for tasks in mixed), strict=True))
    return used / held


def main(path):
    found = defaultdict(lambda: defaultdict(list))
    with open(path, newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            usage = Usage(
                peak_memory_bytes=int(float(row["memory_bytes"])), input_bytes=int(row["input_bytes"])
            )
            span = task_span(row["task_type"], 0, float(row["runtime_s"]), usage=usage)
            found[row["workflow"]][row["task_type"]].append(TaskRecord.of(span))
    workflows = {name: [t for t in steps.values() if len(t) >= FEWEST_TASKS] for name, steps in found.items()}
    for title, frozen, rule in (
        ("From 30% of each step, then frozen; beside the largest x 1.1", True, (lambda peak: 1.1 * peak, 1)),
        ("Learning during the run; beside the largest + 128 MiB", False, (lambda peak: peak + 128 * MIB, 5)),
    ):
        policies = lambda: Sizer("table"), lambda: Sizer("nextflow"), lambda rule=rule: Simple(*rule)
        print(f"{title}\n{'':14}{'otel-wf':>10}{'>= 64 MiB':>10}{'the rule':>10}")
        table = {
            name: [score(steps, make, frozen=frozen) for make in policies]
            for name, steps in workflows.items()
            if steps
        }
        for name, scores in {**table, "mean": map(fmean, zip(*table.values(), strict=True))}.items():
            print(f"{name:14}" + "".join(f"{each:10.1%}" for each in scores))


if __name__ == "__main__":
    main(sys.argv[1])
