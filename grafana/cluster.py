"""Queues, partitions, nodes and accelerators, as the chosen runs met them."""

from __future__ import annotations

from grafana import queries as q
from grafana.panels import COUNT, Column, Panel, distribution, graph, grid
from otel_wf.base.units import format_duration
from otel_wf.conventions import causes, metrics as m
from otel_wf.conventions.spans import FAILED, QUEUED, RUNNING

_BY_PARTITION = f"{{{{{q.PARTITION}}}}}"
# Causes that point at the machine more than at the workflow.
_NODE_CAUSES = (
    causes.NODE_LOST,
    causes.DISK_FULL,
    causes.ILLEGAL_INSTRUCTION,
    causes.WORKER_NOT_STARTED,
    causes.LOG_DIR_MISSING,
)


def panels() -> list[Panel]:
    return [
        _partitions(),
        _cost("step", q.STEP),
        _cost("partition", q.PARTITION),
        *(
            graph(
                f"Jobs {status}",
                "The most at one time in each interval, by partition.",
                {
                    _BY_PARTITION: q.at_most(
                        q.summed(q.now(m.JOB_ACTIVE, q.where(m.STATUS, status)), q.PARTITION)
                    )
                },
                COUNT,
                width=8,
            )
            for status in (QUEUED, RUNNING)
        ),
        graph(
            "Longest wait",
            "How long the oldest queued job has waited.",
            {_BY_PARTITION: q.at_most(q.highest(q.now(m.QUEUE_WAIT), q.PARTITION))},
            "s",
            width=8,
        ),
        distribution(
            "Jobs by time queued", "From submission to the worker's start.", m.QUEUE_DURATION, format_duration
        ),
        _nodes().height(13),
        grid(
            "Failed jobs by partition",
            "A cause that only one partition has points at its limits or its hardware.",
            q.PARTITION,
            q.CAUSE,
            Column("Jobs", q.summed(q.last(m.JOB_FAILURES), q.PARTITION, q.CAUSE)),
            sort="Jobs",
            width=8,
            empty="none",
        ),
        grid(
            "Accelerators held",
            "The duration of ended tasks, by what they requested.",
            q.STEP,
            q.PARTITION,
            q.ACCELERATORS,
            Column("Held", q.summed(q.last(m.ACCELERATOR_TIME), q.STEP, q.PARTITION, q.ACCELERATORS), "s"),
            sort="Held",
            width=8,
            empty="none requested",
        ),
        grid(
            "GPUs busy",
            "Utilization times duration, added up over each task's GPUs. Needs the gpu extra on the workers.",
            q.STEP,
            q.PARTITION,
            Column("Busy", q.summed(q.last(m.GPU_TIME), q.STEP, q.PARTITION), "s"),
            sort="Busy",
            width=8,
        ),
    ]


def _partitions() -> Panel:
    jobs = q.summed(q.last(m.JOB_FINISHED), q.PARTITION)
    failed = f"({q.summed(q.last(m.JOB_FINISHED, q.where(m.STATUS, FAILED)), q.PARTITION)} or 0 * {jobs})"
    return grid(
        "Partitions",
        f"Jobs that have ended. {m.NONE} is for jobs that had no partition, such as local ones.",
        q.PARTITION,
        Column("Jobs", jobs),
        Column("Failed", failed),
        Column("Share failed", f"{failed} / {jobs}", "percentunit"),
        Column("Mean time queued", q.mean(m.QUEUE_DURATION, q.PARTITION), "s"),
        Column("Total time queued", q.summed(q.last(m.QUEUE_DURATION, part="_sum"), q.PARTITION), "s"),
        sort="Jobs",
    )


def _nodes() -> Panel:
    named = f'{q.NODE}=~".+"'
    failed = q.summed(q.last(m.NODE_FAILURES, named), q.NODE)
    suspect = q.summed(q.last(m.NODE_FAILURES, f'{q.CAUSE}=~"{"|".join(_NODE_CAUSES)}"'), q.NODE)
    return grid(
        "Node trouble",
        f"Failed tasks of all steps. Node causes are {', '.join(_NODE_CAUSES)}.",
        q.NODE,
        Column("Failed tasks", failed),
        Column("With a node cause", f"{suspect} or 0 * {failed}"),
        Column(
            "Runs affected",
            f"count by ({q.NODE}) ({q.summed(q.last(m.NODE_FAILURES, named), q.NODE, q.RUN)})",
        ),
        sort="Failed tasks",
        width=12,
        empty="none",
    )


def _cost(name: str, by: str) -> Panel:
    def hours(metric: m.Metric, side: str, per_hour: int = 3600) -> str:
        return f"{q.summed(q.last(metric, q.where(m.SIDE, side)), by)} / {per_hour}"

    return grid(
        f"Cost by {name}",
        "As `otel-wf cost` counts it, for jobs that have ended.",
        by,
        Column("Core-hours", hours(m.CORE_COST, m.ALLOCATED), "short"),
        Column("Core-hours used", hours(m.CORE_COST, m.USED), "short"),
        Column("Core-hours failed", hours(m.CORE_COST, m.FAILED), "short"),
        Column("GB-hours", hours(m.MEMORY_COST, m.ALLOCATED, 3600 * 10**9), "short"),
        Column("GB-hours used", hours(m.MEMORY_COST, m.USED, 3600 * 10**9), "short"),
        Column("GPU-hours", hours(m.GPU_COST, m.ALLOCATED), "short"),
        sort="Core-hours",
        empty="-",
    )
