"""Totals and spreads of sets of tasks. What was not measured is left out and marked, never taken as 0."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from otel_wf.analysis.task_table import TaskTable
from otel_wf.base.units import lower_bound
from otel_wf.conventions import spans as kinds

# An imported task may have no times at all, and has run all the same.
_STARTED = "status <> 'queued' AND (start_ns IS NOT NULL OR issued_ns IS NULL OR duration_s IS NOT NULL)"
_MEDIAN = "median({}) FILTER (status = 'succeeded')"


class Total(NamedTuple):
    """A sum or a highest value over tasks."""

    value: int | float | None  # None if no task has the figure.
    at_least: bool  # A task that ran lacks the figure, or has only a lower bound.

    def spelt(self, spell: Callable[[Any], str]) -> str | None:
        """Spell the figure, with ≥ before one that is a lower bound."""
        if self.value is None:
            return None
        return lower_bound(spell(self.value)) if self.at_least else spell(self.value)


def _sum(column: str) -> str:
    lacks = f"count(*) FILTER ({_STARTED} AND ({column} IS NULL OR usage_partial)) > 0"
    return f"row(sum({column}::DOUBLE) FILTER ({_STARTED}), {lacks} OR $lacks_records)"


def _highest(column: str) -> str:
    highest = f"max({column}) FILTER ({_STARTED})"
    is_bound = f"coalesce({highest} = max({column}) FILTER ({_STARTED} AND usage_partial), false)"
    return f"row({highest}, {is_bound} OR $lacks_records)"


def _by_status(where: str) -> str:
    counts = (f"{status}: count(*) FILTER (status = '{status}' AND ({where}))" for status in kinds.STATUSES)
    return f"{{{', '.join(counts)}}}"


class Summary(NamedTuple):
    """Medians are of the tasks that succeeded, since the others stopped early. The rest is of all."""

    name: Annotated[str | None, "key"]
    tasks: Annotated[Total, "row(count(*), $lacks_records)"]
    statuses: Annotated[dict[str, int], _by_status("true")]
    # These leave out the engine's own jobs, unless they have failed.
    own_statuses: Annotated[dict[str, int], _by_status("NOT internal OR status = 'failed'")]
    read_bytes: Annotated[Total, _sum("read_bytes")]
    written_bytes: Annotated[Total, _sum("written_bytes")]
    longest_s: Annotated[Total, _highest("duration_s")]
    most_memory_bytes: Annotated[Total, _highest("peak_memory_bytes")]
    median_s: Annotated[float | None, _MEDIAN.format("duration_s")]
    median_queue_s: Annotated[float | None, _MEDIAN.format("queue_s")]
    median_cores: Annotated[float | None, _MEDIAN.format("cores_used")]
    median_memory_bytes: Annotated[float | None, _MEDIAN.format("peak_memory_bytes")]


def summaries(table: TaskTable, key: str, **values: Any) -> list[Summary]:
    """Sum up the tasks for each value of ``key``, which is SQL, and lastly all of them."""
    clauses = f"FROM (SELECT *, {key} AS key FROM tasks) GROUP BY ROLLUP (key) ORDER BY grouping(key)"
    return table.select(Summary, clauses, lacks_records=table.lacks_records, **values)
