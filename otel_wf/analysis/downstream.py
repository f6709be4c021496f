"""Follows a suspect's results through the jobs that waited for it."""

from collections import defaultdict
from collections.abc import Sequence

from otel_wf.analysis.failures import FailureGroup
from otel_wf.analysis.shards import Chains
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.diagnosis.failure import Failure
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import TaskRecord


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
        suspects[command.text(attr.STEP), Failure.of(command.attributes).likeness].add(
            command.text(attr.TASK_ID)
        )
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
    after = (
        t for t in tasks if t.job_span_id in reached or t.order > began.get(t.job_span_id or "", t.order)
    )
    # A later scatter waits for all of an earlier one, but each of its tasks uses only its own item's results.
    items = set(filter(None, (chains.item_of(task.step, task.name) for task in tasks if task.id in ids)))
    heads = {head for head, _ in items}
    users = (
        t
        for t in after
        if not (item := chains.item_of(t.step, t.name)) or item in items or item[0] not in heads
    )
    return list(dict.fromkeys(task.title for task in users if task.start_ns and not task.internal))
