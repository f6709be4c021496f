"""Every task of the run, as columns for the page's timeline, charts and table."""

from functools import lru_cache
from typing import Any

from otel_wf.analysis.task_table import BY_START, TaskTable
from otel_wf.base.text import one_line
from otel_wf.recording.records import TaskRecord, titled
from otel_wf.report.overview import Overview

_MANY_TASKS = 20_000
# The page's columns, each with its SQL.
_TEXTS = {
    **{name: f'"{name}"' for name in ("status", "host", "batch_id", "partition", "cause")},
    # What the list of failures says of a task's end, for the search to find.
    "ending": """if(status = 'failed' OR suspect,
        concat_ws(' ', program, signal, 'exit ' || nullif(exit_code, 0), reason, incident), NULL)""",
}
_FIGURES = {
    "attempt": "attempt",
    "queue": "if(status = 'queued' AND issued_ns > 0, greatest(0, $now_ns - issued_ns) / 1e9, queue_s)",
    "duration": "duration_s",
    "cores": "cores_used",
    "memory": "peak_memory_bytes",
    "rss": "peak_rss_bytes",
    "disk": "peak_disk_bytes",
    "read": "read_bytes",
    "written": "written_bytes",
    "input": "input_bytes",
    "askedCores": "requested_cores",
    "askedMemory": "coalesce(reserved_memory_bytes, requested_memory_bytes)",
    "askedDisk": "requested_disk_bytes",
    "askedTime": "requested_walltime_s",
}
_EXACT = {
    **{name: name for name in ("id", "name", "label", "step")},
    "internal": "internal::INT",
    "partial": "usage_partial::INT",
    "startMs": "(start_ns - $origin_ns) // 1000000",
    # Only a job that began no task needs these: the others' follow from queue and duration.
    "issuedMs": "if(start_ns IS NULL, (issued_ns - $origin_ns) // 1000000, NULL)",
    "endMs": "if(start_ns IS NULL, (end_ns - $origin_ns) // 1000000, NULL)",
}
MOST_LISTED = 100_000
_SAMPLE = 20_000  # Of a larger run. As many again may be listed for being failed or running.
_EXTREMES = """
    CREATE TABLE extremes AS SELECT unnest([arg_max(place, peak_memory_bytes), arg_max(place, duration_s)])
    FROM tasks GROUP BY step
"""
# Tasks are counted within each step, so that a small step is there too.
_LISTED = f"""
    CREATE TABLE listed AS SELECT place, ({{}} OR place IN (FROM extremes)) IS TRUE AS stands_out FROM tasks
    WHERE stands_out OR place IN (
        (SELECT place FROM tasks
            QUALIFY (row_number() OVER (PARTITION BY step ORDER BY place) - 1) % $one_in = 0)
        UNION (SELECT place FROM tasks WHERE status <> 'succeeded' ORDER BY place LIMIT {_SAMPLE})
    )
"""
_BY_INTEREST = f"status <> 'failed', NOT stands_out, status <> 'running', internal, {BY_START}"


def task_columns(table: TaskTable, run: Overview, most_listed: int) -> dict[str, list[Any]]:
    """List the page's tasks, by start: all, or an even sample with those that stand out."""
    one_in = 1 if run.count <= most_listed else -(-run.count // min(_SAMPLE, most_listed))
    is_critical = table.among("id", [task.id for task in run.path.tasks] if run.path else [])
    table.query(_EXTREMES)
    table.query(_LISTED.format(is_critical), one_in=one_in)
    # Digits that nobody sees do not compress.
    short = f"printf('%.{5 if run.count > _MANY_TASKS else 15}g', ({{}})::DOUBLE)::DOUBLE"
    wanted = {**_TEXTS, **_EXACT, **{name: short.format(sql) for name, sql in _FIGURES.items()}}
    listed = f"SELECT {', '.join(wanted.values())} FROM tasks JOIN listed USING (place) ORDER BY {BY_START}"
    rows = list(table.query(listed, origin_ns=run.state.started_ns, now_ns=run.until_ns))
    columns = {name: [row[number] for row in rows] for number, name in enumerate(wanted)}
    shown = lru_cache(4096)(one_line)  # Most columns repeat a few values.
    titles = map(titled, columns["name"], columns.pop("label"))
    return columns | {
        **{name: [text and shown(text) for text in columns[name]] for name in _TEXTS},
        "name": [one_line(title.removeprefix(run.prefix), 1000) for title in titles],
        "step": [run.step_numbers[step] for step in columns["step"]],
    }


def likeliest_opened(table: TaskTable, count: int) -> list[TaskRecord]:
    """Return the listed tasks that a reader is most likely to open, in that order."""
    return table.tasks(f"JOIN listed USING (place) ORDER BY {_BY_INTEREST} LIMIT {count}")
