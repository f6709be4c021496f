"""Every task of the run, as columns for the page's timeline, charts and table."""

from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter

from otel_wf.analysis.task_table import BY_START, TaskTable
from otel_wf.base.text import one_line
from otel_wf.conventions import spans as kinds
from otel_wf.recording.records import Cell, TaskRecord
from otel_wf.report.overview import Overview
from otel_wf.report.packing import rounded

_MANY_TASKS = 20_000
_TEXTS = ("status", "host", "batch_id", "partition", "cause")
_FIGURES = {
    "attempt": "attempt",
    "duration": "duration_s",
    "cores": "cores_used",
    "memory": "peak_memory_bytes",
    "rss": "peak_rss_bytes",
    "disk": "peak_disk_bytes",
    "read": "read_bytes",
    "written": "written_bytes",
    "input": "input_bytes",
    "askedCores": "requested_cores",
    "askedMemory": "memory_limit_bytes",
    "askedDisk": "requested_disk_bytes",
    "askedTime": "requested_walltime_s",
}
MOST_LISTED = 100_000
_SAMPLE = 20_000  # Of a larger run. As many again may be listed for being failed or running.
# Tasks are counted within each step, so that a small step is there too.
_LISTED = f"""
    WHERE among(id, $critical) OR place IN (
        (SELECT place FROM tasks
            QUALIFY (row_number() OVER (PARTITION BY step ORDER BY place) - 1) % $one_in = 0)
        UNION (SELECT place FROM tasks WHERE status <> 'succeeded' ORDER BY place LIMIT {_SAMPLE})
        UNION (SELECT unnest([arg_max(place, peak_memory_bytes), arg_max(place, duration_s)])
            FROM tasks GROUP BY step)
    ) ORDER BY {BY_START}
"""


def listed_tasks(table: TaskTable, run: Overview, most_listed: int) -> list[TaskRecord]:
    """Return the tasks that the page lists, by start: all, or an even sample with those that stand out."""
    one_in = 1 if run.total.tasks <= most_listed else -(-run.total.tasks // min(_SAMPLE, most_listed))
    return table.tasks(
        _LISTED, one_in=one_in, critical=[task.id for task in run.path.tasks] if run.path else []
    )


def task_columns(tasks: Sequence[TaskRecord], run: Overview) -> dict[str, Sequence[Cell]]:
    step_numbers, origin_ns = run.step_numbers, run.state.started_ns

    def waited_s(task: TaskRecord) -> float | None:
        is_waiting = task.status == kinds.QUEUED and task.issued_ns
        return (
            max(0, (run.state.ended_ns or run.written_ns) - (task.issued_ns or 0)) / 1e9
            if is_waiting
            else task.queue_s
        )

    def ms(time_ns: int | None) -> int | None:
        return None if time_ns is None else (time_ns - origin_ns) // 10**6

    shown, short = lru_cache(4096)(one_line), lru_cache(4096)(rounded)  # Most columns repeat a few values.
    digits = 5 if len(tasks) > _MANY_TASKS else 15
    return {
        "id": [task.id for task in tasks],
        "name": [one_line(task.title.removeprefix(run.prefix), 1000) for task in tasks],
        "queue": [rounded(waited_s(task), digits) for task in tasks],
        **{name: [text and shown(text) for text in map(attrgetter(name), tasks)] for name in _TEXTS},
        **{
            name: [
                value if value is None else short(value, digits) for value in map(attrgetter(field), tasks)
            ]
            for name, field in _FIGURES.items()
        },
        "ending": [_ending(task) if task.failed or task.suspect else None for task in tasks],
        "step": [step_numbers[task.step] for task in tasks],
        "internal": [int(task.internal) for task in tasks],
        "partial": [int(task.usage_partial) for task in tasks],
        "startMs": [ms(task.start_ns) for task in tasks],
        # Only a job that began no task needs these: the others' follow from queue and duration.
        "issuedMs": [None if task.start_ns else ms(task.issued_ns) for task in tasks],
        "endMs": [None if task.start_ns else ms(task.end_ns) for task in tasks],
    }


def _ending(task: TaskRecord) -> str:
    """Give what the list of failures says of a task's end, for the search to find."""
    status = task.exit_code and f"exit {task.exit_code}"
    return one_line(
        " ".join(filter(None, (task.program, task.signal, status or None, task.reason, task.incident)))
    )
