"""Totals and spreads of sets of tasks. What was not measured is left out and marked, never taken as 0."""

from typing import Annotated, Any, NamedTuple

from otel_wf.analysis.task_table import TaskTable
from otel_wf.conventions import spans as kinds

# An imported task may have no times at all, and has run all the same.
_STARTED = "status <> 'queued' AND (start_ns IS NOT NULL OR issued_ns IS NULL OR duration_s IS NOT NULL)"
_STATUSES = ", ".join(f"{status}: count(*) FILTER (status = '{status}')" for status in kinds.STATUSES)


class Total(NamedTuple):
    value: float | None  # None if no task has the figure.
    at_least: bool  # A task that ran lacks the figure, or has only a lower bound.


class Spread(NamedTuple):
    """The median is of tasks that succeeded, since the others stopped early. The highest is of all."""

    median: float | None
    highest: float | None
    at_least: bool  # The highest is a lower bound.


def _total(column: str) -> str:
    lacks = f"count(*) FILTER ({_STARTED} AND ({column} IS NULL OR usage_partial)) > 0"
    return f"row(sum({column}::DOUBLE) FILTER ({_STARTED}), {lacks} OR $lacks_records)"


def _spread(column: str, where: str = _STARTED) -> str:
    highest = f"max({column}) FILTER ({where})"
    is_bound = f"coalesce({highest} = max({column}) FILTER ({where} AND usage_partial), false)"
    return f"row(median({column}) FILTER (status = 'succeeded'), {highest}, {is_bound} OR $lacks_records)"


class Summary(NamedTuple):
    key: Annotated[int, "coalesce(key, -1)"]
    tasks: Annotated[int, "count(*)"]
    lacks_tasks: Annotated[bool, "$lacks_records"]  # Some are missing from the recording.
    statuses: Annotated[dict[str, int], f"{{{_STATUSES}}}"]
    read_bytes: Annotated[Total, _total("read_bytes")]
    written_bytes: Annotated[Total, _total("written_bytes")]
    duration_s: Annotated[Spread, _spread("duration_s")]
    queue_s: Annotated[Spread, _spread("queue_s", "true")]
    cores_used: Annotated[Spread, _spread("cores_used")]
    peak_memory_bytes: Annotated[Spread, _spread("peak_memory_bytes")]


def summaries(table: TaskTable, keyed_tasks: str, **values: Any) -> list[Summary]:
    """Sum up a query's tasks for each value of its column ``key``, in order, and lastly all of them."""
    clauses = f"FROM ({keyed_tasks}) GROUP BY ROLLUP (key) ORDER BY grouping(key), key"
    return table.select(Summary, clauses, lacks_records=table.lacks_records, **values)
