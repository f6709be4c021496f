"""Follows a suspect's results through the jobs that waited for it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from otel_wf.analysis.failures import FailureGroup
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.diagnosis.failure import Failure
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.span import Span


class Chains:
    """Holds a run's lists of steps that are scattered over the same items."""

    def __init__(self, runs: Iterable[Span]) -> None:
        self.all = [each.split("\t") for run in runs for each in run.texts(attr.RUN_SCATTER_CHAINS)]

    def item_of(self, step: str, task_name: str) -> tuple[str, str] | None:
        """Give the first step of the task's chain and the task's number in its scatter, if it is in one."""
        first = next((chain[0] for chain in self.all if any(has_step([step], name) for name in chain)), None)
        return None if first is None else (first, task_name.removeprefix(f"{step}.").partition(".")[0])


def has_step(steps: Iterable[str], name: str) -> bool:
    """True if one of the steps has this name, or lies in a sub-workflow that has."""
    return any(f"{step}.".startswith(f"{name}.") for step in steps)


def downstream_tasks(recording: Recording, groups: Sequence[FailureGroup]) -> list[list[str] | None]:
    """Name the tasks after each group of suspects. Other groups get None, as do runs with no jobs."""
    if not any(group.failure.hidden for group in groups):
        return [None] * len(groups)
    later: dict[str, list[str]] = defaultdict(list)
    for job in recording.spans(kinds.JOB):
        for link in job.links:
            if link.type in (kinds.DEPENDS_ON, kinds.RETRY_OF):
                later[link.span_id].append(job.span_id)
    suspects: dict[tuple[object, ...], set[str | None]] = defaultdict(set)
    for command in recording.hidden_crashes():
        key = command.text(attr.STEP), Failure.of(command.attributes).likeness
        suspects[key].add(command.text(attr.TASK_ID))
    tasks = [task for task in recording.tasks() if task.job_span_id]
    chains = Chains(recording.notable_spans(kinds.RUN))
    return [
        _after(suspects[group.step, group.failure.likeness], tasks, later, chains)
        if group.failure.hidden and tasks
        else None
        for group in groups
    ]


def _after(
    ids: set[str | None], tasks: Sequence[TaskRecord], later: dict[str, list[str]], chains: Chains
) -> list[str]:
    # A job may go on to run further tasks, chained to the suspect.
    began = {task.job_span_id or "": task.order for task in reversed(tasks) if task.id in ids}
    waiting, reached = list(began), set[str]()
    while waiting:
        found = set(later.get(waiting.pop(), ())) - reached
        reached |= found
        waiting += found
    # A later scatter waits for all of an earlier one, but each of its tasks uses only its own item's results.
    items = set(filter(None, (chains.item_of(task.step, task.name) for task in tasks if task.id in ids)))
    heads, titles = {head for head, _ in items}, []
    for task in (task for task in tasks if task.start_ns and not task.internal):
        is_after = task.job_span_id in reached or task.order > began.get(task.job_span_id or "", task.order)
        if is_after and (
            not (item := chains.item_of(task.step, task.name)) or item in items or item[0] not in heads
        ):
            titles.append(task.title)
    return list(dict.fromkeys(titles))
