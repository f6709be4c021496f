"""Single tasks, with where they ran and what they used, and the trace of the one that you choose."""

from grafana import queries as q
from grafana.panels import TIME, Column, Panel, grid, trace_view
from otel_wf.conventions import metrics as m
from otel_wf.delivery.metric_tasks import MOST

_TASK = (q.RUN, q.STEP, q.TASK)
_FACTS = (q.SAMPLE, q.STATUS, q.HOST, q.BATCH_ID, q.PARTITION, q.CAUSE, q.REPLAY, q.TRACE)


def panels() -> list[Panel]:
    peak, request, duration = (
        q.highest(q.last(each), *_TASK) for each in (m.LISTED_PEAK, m.LISTED_REQUEST, m.LISTED_DURATION)
    )
    about = (
        f"Of each run: the first {MOST['first']} tasks, {MOST['failed']} that failed, and {MOST['record']} "
        "that took more time or memory than any before in their step. `otel-wf tasks` lists them all."
    )
    table = grid(
        "Tasks",
        about,
        *(q.SAMPLE, q.STEP, q.STATUS),
        Column(
            "Ended", f"1000 * {q.highest(q.last(m.LISTED_END), *_TASK, *_FACTS)}", TIME, {0: ("-", "text")}
        ),
        Column("Duration", duration, "s"),
        Column("Peak memory", peak, "bytes"),
        Column("Request", request, "bytes"),
        Column("Share used", f"{peak} / ({request} > 0)", "percentunit"),
        *(q.HOST, q.BATCH_ID, q.PARTITION, q.CAUSE, q.REPLAY, q.TRACE, q.RUN),
        sort="Ended",
        empty="-",
        unseen=[q.TASK],
    )
    return [table.height(14), trace_view()]
