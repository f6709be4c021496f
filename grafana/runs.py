"""Progress, states, failures and throughput of the runs that were heard from in the time range."""

from __future__ import annotations

from collections.abc import Callable

from grafana import queries as q
from grafana.panels import COUNT, STATUS_COLORS, TIME, Column, Panel, graph, grid, number
from otel_wf.conventions import metrics as m
from otel_wf.conventions.spans import FAILED, QUEUED, RUNNING, SUCCEEDED

_SILENT_AFTER_S = 600  # As the alert WorkflowRunSilent.
_STATES = {1: SUCCEEDED, 2: FAILED, 3: RUNNING}
_SILENT = 4
_NO_LIVE_RUN = "no live run"


def panels() -> list[Panel]:
    run = (q.WORKFLOW, q.RUN)
    words = {code: (status, STATUS_COLORS[status]) for code, status in _STATES.items()}
    return [
        number("Live runs", "Runs that have not ended and still report.", _runs(RUNNING, q.now), empty="0"),
        number("Failed runs", "Runs whose latest start ended in failure.", _runs(FAILED, q.last), empty="0"),
        number("Jobs queued", "Submitted and waiting for a worker.", _active(QUEUED), empty=_NO_LIVE_RUN),
        number("Jobs running", "On a worker now.", _active(RUNNING), empty=_NO_LIVE_RUN),
        number("Tasks succeeded", "Counted when their job ends.", _finished(SUCCEEDED)),
        number("Tasks failed", "Every failed attempt, also if a retry succeeded.", _finished(FAILED)),
        grid(
            "Runs",
            "A silent run has not ended and has sent nothing for ten minutes.",
            *run,
            Column("Status", _state(), words={**words, _SILENT: ("silent", "orange")}),
            Column("Started", f"1000 * {q.highest(q.last(m.RUN_START), *run)}", TIME),
            Column("Duration", q.highest(q.last(m.RUN_DURATION), *run), "dtdurations"),
            Column("Succeeded", _finished(SUCCEEDED, *run)),
            Column("Failed", _finished(FAILED, *run)),
            Column("Last heard", f"1000 * {q.highest(q.last(m.RUN_HEARTBEAT), *run)}", TIME),
            q.TRACE,
            Column(None, q.highest(f"topk by ({q.RUN}) (1, {q.last(m.RUN_TRACE)})", *run, q.TRACE)),
            sort="Started",
        ),
        graph(
            "Jobs",
            "The most at one time in each interval.",
            {status: q.at_most(_active(status)) for status in (RUNNING, QUEUED)},
            COUNT,
            width=8,
        ),
        graph(
            "Progress",
            "Task attempts that have ended. A run leaves this graph at its end.",
            {status: q.summed(q.at_end(_ended(status))) for status in (SUCCEEDED, FAILED)},
            COUNT,
            stacked=True,
            width=8,
        ),
        graph(
            "Throughput",
            "Task attempts that end in a minute.",
            {status: f"60 * {q.per_second(_ended(status))}" for status in (SUCCEEDED, FAILED)},
            "cpm",
            width=8,
        ),
        graph(
            "Idle tasks and stragglers",
            "Tasks that do nothing, or run far longer than their step's others. `otel-wf status` names them.",
            {
                name: q.at_most(q.summed(q.now(metric, zero=True)))
                for name, metric in (("idle", m.TASK_IDLE), ("stragglers", m.TASK_STRAGGLERS))
            },
            COUNT,
            width=24,
        ),
        grid(
            "Steps",
            "Jobs that are queued or running now, and task attempts that have ended.",
            q.STEP,
            *(
                Column(status.capitalize(), q.summed(q.now(m.JOB_ACTIVE, q.where(m.STATUS, status)), q.STEP))
                for status in (QUEUED, RUNNING)
            ),
            *(
                Column(
                    status.capitalize(), q.summed(q.last(m.TASK_FINISHED, q.where(m.STATUS, status)), q.STEP)
                )
                for status in (SUCCEEDED, FAILED)
            ),
            sort="Failed",
            empty="-",
        ),
    ]


def _runs(status: str, pick: Callable[[m.Metric, str], str]) -> str:
    return q.summed(pick(m.RUN_STATUS, q.where(m.STATUS, status)))


def _active(status: str) -> str:
    return q.summed(q.now(m.JOB_ACTIVE, q.with_status(status), zero=True))


def _ended(status: str) -> str:
    return q.now(m.TASK_FINISHED, q.with_status(status), zero=True)


def _finished(status: str, *by: str) -> str:
    return q.summed(q.last(m.TASK_FINISHED, q.with_status(status), zero=True), *by)


def _state() -> str:
    def having(status: str) -> str:
        return q.highest(f"{q.last(m.RUN_STATUS, q.where(m.STATUS, status))} == 1", q.WORKFLOW, q.RUN)

    quiet = f"time() - {q.highest(q.last(m.RUN_HEARTBEAT), q.WORKFLOW, q.RUN)} > {_SILENT_AFTER_S}"
    known = (f"{code} * {having(status)}" for code, status in _STATES.items())
    return " or ".join([f"({_SILENT} * {having(RUNNING)} and {quiet})", *known])
