"""How often the range for the time left holds, and how often a healthy task is called a straggler.

    python -m benchmarks.time_left FOLDER

FOLDER holds WfInstances' JSON files.
docs/reference/activity.md has the method, the results and the data's credit.
"""

import heapq
import json
import random
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean, median

from otel_wf.analysis.activity import open_tasks
from otel_wf.analysis.concerns import concerns
from otel_wf.analysis.time_left import EarlierRun, OpenStep, time_left
from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr
from otel_wf.recording.span import Span
from otel_wf.recording.step_digest import StepDigest

MOST_TASKS = 7000


def replayed(path):
    """Each task as (issued, span), started in order of readiness on the cores that the trace names."""
    workflow, dice = json.loads(path.read_text())["workflow"], random.Random(0)
    graph = {task["id"]: task for task in workflow["specification"]["tasks"]}
    ran = {task["id"]: task for task in workflow["execution"]["tasks"]}
    sizes = {file["id"]: file["sizeInBytes"] for file in workflow["specification"].get("files", ())}
    cores = sum(
        machine.get("cpu", {}).get("coreCount", 0) for machine in workflow["execution"].get("machines", ())
    )
    free, waiting, tasks = (
        [0.0] * (cores or 16),
        {key: len(each["parents"]) for key, each in graph.items()},
        [],
    )
    ready, issued = [(0.0, key) for key, count in waiting.items() if not count], defaultdict(float)
    while ready and len(graph) <= MOST_TASKS:
        issued_s, key = heapq.heappop(ready)
        start_s = max(issued_s, heapq.heappop(free))
        heapq.heappush(free, end_s := start_s + ran[key]["runtimeInSeconds"])
        step = (
            graph[key]["name"]
            if "nextflow" in path.parts
            else re.sub(r"_(?:ID)?\d+$", "", ran[key]["command"]["program"])
        )
        size = sum(sizes.get(name, 0) for name in graph[key].get("inputFiles", ()))
        facts = {attr.SPAN_TYPE: "task", attr.STEP: step, attr.INPUT_SIZE: size}
        times_ns = round(start_s * NS_PER_S), round(end_s * NS_PER_S)
        tasks.append((issued_s, Span("", dice.randbytes(8).hex(), None, step, *times_ns, facts)))
        for child in graph[key]["children"]:
            waiting[child], issued[child] = waiting[child] - 1, max(issued[child], end_s)
            if not waiting[child]:
                heapq.heappush(ready, (issued[child], child))
    return tasks


def whole(tasks):
    spans = [span for _, span in tasks]
    return EarlierRun(StepDigest().with_spans(spans).steps, 0, max(span.end_ns for span in spans))


def at(tasks, now_s):
    """The finished steps, the open ones, and the running tasks."""
    now_ns = now_s * NS_PER_S
    finished = StepDigest().with_spans(span for _, span in tasks if span.end_ns <= now_ns).steps
    running = [span for _, span in tasks if span.start_ns <= now_ns < span.end_ns]
    queued = Counter(span.name for issued_s, span in tasks if issued_s <= now_s and now_ns < span.start_ns)
    ages = {step: [] for step in queued}
    for span in running:
        ages.setdefault(span.name, []).append(now_s - span.start_ns / NS_PER_S)
    return finished, {step: OpenStep(each, queued[step]) for step, each in ages.items()}, running


def main(top):
    families = defaultdict(list)
    for path in sorted(Path(top).rglob("*.json")):
        if tasks := replayed(path):
            families[path.stem if "nextflow" in path.parts else path.parent.name].append(tasks)
    results, flagged, count = defaultdict(lambda: defaultdict(list)), set(), 0
    for family, runs in families.items():
        wholes = list(map(whole, runs))
        for number, (tasks, own) in enumerate(zip(runs, wholes, strict=True)):
            count += len(tasks)
            others = [each for each in wholes if each is not own]
            ways = {
                "alone": (),
                "with a plan": (None, {step: each.count for step, each in own.steps.items()}),
            }
            if others:
                size = sum(each.count for each in own.steps.values())
                nearest = min(
                    others, key=lambda run: abs(sum(each.count for each in run.steps.values()) - size)
                )
                ways["after a run of the nearest size"] = (nearest,)
                ways["after a run of any size"] = (random.Random(number).choice(others),)
            for now_s in (own.wall_s * tenths / 10 for tenths in range(1, 10)):
                finished, now, running = at(tasks, now_s)
                seen = {attr.LAST_SEEN: now_s, attr.QUIET: 0}
                spans = [
                    Span("", s.span_id, None, s.name, s.start_ns, None, {**s.attributes, **seen})
                    for s in running
                ]
                found = concerns(open_tasks(spans, round(now_s * NS_PER_S)), finished, {})
                flagged |= {(family, number, each.item.task.id) for each in found}
                for way, known in ways.items():
                    results[way][family].append((time_left(finished, now, now_s, *known), own.wall_s - now_s))
    total = sum(map(len, families.values()))
    print(f"{total} runs of {len(families)} workflows; {len(flagged)} stragglers in {count:,} tasks")
    for way, by_family in results.items():
        show(way, by_family)


def show(way, by_family):
    """Each workflow weighs the same."""
    for name, is_range in (("ranges", True), ("at least", False)):
        given = [
            [
                (left, true_s)
                for left, true_s in each
                if left.low_s is not None and (left.high_s is not None) == is_range
            ]
            for each in by_family.values()
        ]
        held = [fmean(left.low_s <= s <= (left.high_s or s) for left, s in each) for each in given if each]
        if held:
            share = fmean(
                len(each) / len(every) for each, every in zip(given, by_family.values(), strict=True)
            )
            ends = [
                median(median((left[end] or 0) / s for left, s in each) for each in given if each)
                for end in (0, 1)
            ]
            print(
                f"{way:32} {name:9} given {share:4.0%}  held {fmean(held):4.0%}, "
                f"worst {min(held):4.0%}  {ends[0]:.2f} to {ends[1]:.2f} of the truth"
            )


if __name__ == "__main__":
    main(sys.argv[1])
