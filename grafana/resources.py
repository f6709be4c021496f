"""CPU, memory, IO and time by step, against what was requested. Totals stay after a run has ended."""

from __future__ import annotations

from grafana import queries as q
from grafana.panels import HOURS, Column, Panel, distribution, graph, grid, number
from otel_wf.base.units import GIB, format_duration, format_size
from otel_wf.conventions import metrics as m

_HOUR_S = 3600
_GIB_HOURS, _SHARE = "suffix:GiB·h", "percentunit"
_BY_STEP = f"{{{{{q.STEP}}}}}"


def panels() -> list[Panel]:
    return [*_totals(), *_tables(), *_distributions(), *_live()]


def _totals() -> list[Panel]:
    memory = "Peak memory times duration, as a share of the request times duration, over ended tasks."
    return [
        number("CPU time", "Running tasks included.", q.summed(q.last(m.CPU_TIME)), "s"),
        number(
            "CPU request used",
            "CPU time as a share of requested cores times duration, over ended tasks.",
            _share(m.CPU_SIZING),
            _SHARE,
        ),
        number("Memory request used", memory, _share(m.MEMORY_SIZING), _SHARE),
        number(
            "Memory wasted",
            "Requested and not needed even at a task's peak, added up by step.",
            q.summed(_waste(m.MEMORY_SIZING, GIB * _HOUR_S)),
            _GIB_HOURS,
        ),
        number("Read", "By the tasks' processes, cached or not.", _io(m.READ), "bytes"),
        number("Written", "By the tasks' processes, cached or not.", _io(m.WRITE), "bytes"),
    ]


def _tables() -> list[Panel]:
    return [
        grid(
            "Memory by step",
            "The last four columns are memory times duration. `otel-wf advise` says what to request instead.",
            q.STEP,
            Column("Mean peak", q.mean(m.MEMORY_PEAK, q.STEP), "bytes"),
            Column("Highest peak", q.highest(q.last(m.MEMORY_PEAK_MAX), q.STEP), "bytes"),
            Column("Largest request", q.highest(q.last(m.MEMORY_REQUEST_MAX), q.STEP), "bytes"),
            *_sizing(m.MEMORY_SIZING, GIB * _HOUR_S, _GIB_HOURS),
            sort="Wasted",
        ),
        grid(
            "CPU by step",
            "CPU time includes running tasks. The other columns are core-hours of ended tasks.",
            q.STEP,
            Column("CPU time", q.summed(q.last(m.CPU_TIME), q.STEP), "s"),
            *_sizing(m.CPU_SIZING, _HOUR_S, HOURS),
            sort="Wasted",
        ),
        grid(
            "Time, IO and disk by step",
            "Failed attempts count too.",
            q.STEP,
            Column("Tasks", q.summed(q.last(m.TASK_FINISHED), q.STEP)),
            Column("Mean duration", q.mean(m.TASK_DURATION, q.STEP), "s"),
            Column("Longest", q.highest(q.last(m.TASK_DURATION_MAX), q.STEP), "s"),
            Column("Total duration", q.summed(q.last(m.TASK_DURATION, part="_sum"), q.STEP), "s"),
            Column("Read", _io(m.READ, q.STEP), "bytes"),
            Column("Written", _io(m.WRITE, q.STEP), "bytes"),
            Column("Most scratch disk", q.highest(q.last(m.DISK_PEAK_MAX), q.STEP), "bytes"),
            sort="Total duration",
        ),
    ]


def _distributions() -> list[Panel]:
    about = "Ended tasks of the chosen steps. Choose one step to see its spread."
    return [
        distribution("Tasks by peak memory", about, m.MEMORY_PEAK, format_size),
        distribution("Tasks by duration", about, m.TASK_DURATION, format_duration),
    ]


def _live() -> list[Panel]:
    dots = "The mean of those that ended in each interval. A dot is a single task, and leads to its trace."
    return [
        graph(
            "Cores in use",
            "The mean in each interval, while a run went on.",
            {_BY_STEP: q.per_second(q.now(m.CPU_TIME), q.STEP)},
            "short",
            stacked=True,
        ),
        graph(
            "Memory in use",
            "The most that a step's running tasks held together in each interval.",
            {_BY_STEP: q.at_most(q.summed(q.now(m.MEMORY_USAGE), q.STEP))},
            "bytes",
        ),
        graph(
            "Memory against the request",
            "In each step, the peak of the task that came closest to its request.",
            {_BY_STEP: q.at_most(q.highest(q.now(m.MEMORY_UTILIZATION), q.STEP))},
            _SHARE,
        ),
        graph(
            "IO",
            "Bytes a second that the tasks' processes read and write, cached or not.",
            {
                f"{_BY_STEP} {way}": q.per_second(q.now(m.IO, q.where(m.DIRECTION, way)), q.STEP)
                for way in (m.READ, m.WRITE)
            },
            "binBps",
        ),
        graph(
            "Peak memory of tasks", dots, {_BY_STEP: q.mean_of_ended(m.MEMORY_PEAK)}, "bytes", exemplars=True
        ),
        graph("Duration of tasks", dots, {_BY_STEP: q.mean_of_ended(m.TASK_DURATION)}, "s", exemplars=True),
    ]


def _sizing(metric: m.Metric, per_unit: int, unit: str) -> list[Column]:
    return [
        Column("Requested", f"{_side(metric, m.REQUESTED, q.STEP)} / {per_unit}", unit),
        Column("Used", f"{_side(metric, m.USED, q.STEP)} / {per_unit}", unit),
        Column("Share used", _share(metric, q.STEP), _SHARE),
        Column("Wasted", _waste(metric, per_unit), unit),
    ]


def _side(metric: m.Metric, side: str, *by: str) -> str:
    return q.summed(q.last(metric, q.where(m.SIDE, side)), *by)


def _share(metric: m.Metric, *by: str) -> str:
    return f"{_side(metric, m.USED, *by)} / ({_side(metric, m.REQUESTED, *by)} > 0)"


def _waste(metric: m.Metric, per_unit: int) -> str:
    return (
        f"clamp_min({_side(metric, m.REQUESTED, q.STEP)} - {_side(metric, m.USED, q.STEP)}, 0) / {per_unit}"
    )


def _io(direction: str, *by: str) -> str:
    return q.summed(q.last(m.IO, q.where(m.DIRECTION, direction)), *by)
