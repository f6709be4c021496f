"""What failed, where and why, with the way to each failure's trace and replay."""

from __future__ import annotations

from grafana import queries as q
from grafana.panels import COUNT, TIME, Column, Panel, graph, grid, number, ranking
from otel_wf.conventions import attributes as attr, metrics as m, spans as kinds

_GROUP = (q.WORKFLOW, q.RUN, q.STEP, q.PROGRAM, q.CAUSE)


def panels() -> list[Panel]:
    return [
        _total("Failed tasks", "Also retried ones, and those that a failure ended.", m.TASK_FAILURES).span(8),
        _total("Failed commands", "Without those that a job dealt with.", m.SUBPROCESS_FAILURES).span(8),
        _total("Failed jobs", "Submissions to the batch system that failed.", m.JOB_FAILURES).span(8),
        _incidents(),
        ranking("Failed tasks by step", m.TASK_FAILURES, q.STEP),
        ranking("Failed commands by program", m.SUBPROCESS_FAILURES, q.PROGRAM),
        ranking("Failed tasks by cause", m.TASK_FAILURES, q.CAUSE),
        graph(
            "Failures over time",
            "Failures in each interval. A dot leads to a failure's trace.",
            {
                name: q.summed(q.gain(q.now(counter, zero=True)))
                for name, counter in {"tasks": m.TASK_FAILURES, "commands": m.SUBPROCESS_FAILURES}.items()
            },
            COUNT,
            width=24,
            exemplars=True,
        ),
    ]


def _total(title: str, about: str, counter: m.Metric) -> Panel:
    return number(title, about, q.summed(q.last(counter, zero=True)))


def _incidents() -> Panel:
    commands, tasks = (
        q.highest(q.last(m.FAILURE_LATEST, q.where(attr.SPAN_TYPE, kind)), *_GROUP, q.REPLAY, q.TRACE)
        for kind in (kinds.SUBPROCESS, kinds.TASK)
    )
    alike = f"on ({', '.join(_GROUP)})"
    latest = f"topk by ({', '.join(_GROUP)}) (1, {commands} or {alike} {tasks})"
    counts = " or ".join(q.summed(q.last(each), *_GROUP) for each in (m.SUBPROCESS_FAILURES, m.TASK_FAILURES))
    return grid(
        "Recent incidents",
        "Failures that are alike share a row, which leads to the one that raised their latest alert.\n"
        " `otel-wf incidents` lists them all.",
        Column("Latest", f"1000 * ({latest} > 0)", TIME),
        *_GROUP,
        Column("Count", f"({counts}) and {alike} {latest}"),
        q.REPLAY,
        q.TRACE,
        sort="Latest",
        empty="-",
    )
