"""A running task in words, as ``status``, its live view and the report show it."""

from otel_wf.analysis.activity import ENDED, OpenTask
from otel_wf.analysis.live import LiveView
from otel_wf.base.units import NS_PER_S, format_duration, format_size

HEADINGS = ("Host", "Batch ID", "Time", "Activity", "CPU", "Memory", "Of", "Last seen", "Command")
FIGURES = ("Time", "CPU", "Memory", "Of", "Last seen")


def running_row(now: LiveView, item: OpenTask) -> dict[str, str | None]:
    """Give a cell for each of the ``HEADINGS``, or None where there is nothing to say."""
    task, seen_s = item.task, item.last_seen_s
    memory, request = task.usage.last_memory_bytes, task.memory_limit_bytes
    # A task whose leader or job has ended may be long gone, so only the time that was seen counts.
    elapsed_s = task.duration_s if now.state.ended_ns or item.activity == ENDED else item.elapsed_s
    cells = (
        task.host,
        task.batch_id,
        None if elapsed_s is None else format_duration(elapsed_s),
        item.activity if item.idle_s is None else f"idle {format_duration(item.idle_s)}",
        None if item.recent_cores is None else f"{item.recent_cores:.0%}",
        "-" if memory is None else format_size(memory),
        None if request is None else format_size(request),
        None if seen_s is None else f"{format_duration(now.since_s(seen_s * NS_PER_S))} ago",
        item.programs,
    )
    return dict(zip(HEADINGS, cells, strict=True))
