"""PromQL for the chosen workflows, runs and steps."""

from __future__ import annotations

from otel_wf.conventions import attributes as attr, metrics
from otel_wf.conventions.metrics import Metric

_UNIT_SUFFIXES = {"s": "_seconds", "By": "_bytes", "1": "_ratio"}
# Grafana rounds a graph's end down, by a quarter of an hour at seven days. So each point looks ahead.
_AHEAD = "offset -$__interval"


def label(name: str) -> str:
    return name.replace(".", "_")


WORKFLOW, RUN, STEP = label(attr.WORKFLOW), label(attr.RUN_ID), label(attr.STEP)
PARTITION, NODE = label(attr.BATCH_PARTITION), label(attr.BATCH_NODE)
PROGRAM, CAUSE = label(attr.FAILED_PROGRAM), label(attr.CAUSE)
STATUS, TRACE = label(metrics.STATUS), label(metrics.TRACE_ID)
TASK, SAMPLE = label(attr.TASK_ID), label(attr.LABEL)
HOST, BATCH_ID = label(attr.HOST), label(attr.BATCH_JOB_ID)
REPLAY, ACCELERATORS = label(attr.INCIDENT_REPLAY), label(attr.REQUEST_ACCELERATORS)


def prometheus_name(metric: Metric) -> str:
    """As the collector spells it."""
    ending = "_total" if metric.kind == "counter" else ""
    return label(metric.name) + _UNIT_SUFFIXES.get(metric.unit, "") + ending


def now(metric: Metric, *matchers: str, part: str = "", zero: bool = False) -> str:
    """``zero`` takes in the run's own series, which is 0: for counts, where nothing does mean none."""
    chosen = [f'{WORKFLOW}=~"$workflow"', f'{RUN}=~"$run"']
    if attr.STEP in metric.labels:
        chosen.append(f'{STEP}=~"${{step}}|"' if zero else f'{STEP}=~"$step"')
    return f"{prometheus_name(metric)}{part}{{{', '.join([*chosen, *matchers])}}}"


def last(metric: Metric, *matchers: str, part: str = "", zero: bool = False) -> str:
    """The latest value in the time range. A run's series end with it, and its totals must still show."""
    return f"last_over_time({now(metric, *matchers, part=part, zero=zero)}[$__range])"


def summed(query: str, *by: str) -> str:
    return f"sum by ({', '.join(by)}) ({query})" if by else f"sum({query})"


def highest(query: str, *by: str) -> str:
    return f"max by ({', '.join(by)}) ({query})"


def mean(histogram: Metric, *by: str) -> str:
    return f"{summed(last(histogram, part='_sum'), *by)} / {summed(last(histogram, part='_count'), *by)}"


def where(name: str, value: str, *, zero: bool = False) -> str:
    return f'{label(name)}=~"{value}|"' if zero else f'{label(name)}="{value}"'


def with_status(status: str) -> str:
    """For use with ``zero``."""
    return where(metrics.STATUS, status, zero=True)


def up_to(bound: float) -> str:
    """Prometheus 3 spells a scraped bucket's bound as Go does a float: 1.0, or 6.7108864e+07."""
    digits, exponent = f"{bound:.15e}".split("e")
    forms = (f"{bound}(\\\\.0)?", digits.rstrip("0").rstrip(".").replace(".", "\\\\.") + f"e\\\\{exponent}")
    return f'le=~"{"|".join(forms)}"'


def at_most(query: str) -> str:
    """The highest that a level was in each interval."""
    return f"max_over_time(({query})[$__interval:15s] {_AHEAD})"


def at_end(series: str) -> str:
    return f"last_over_time({series}[$__interval] {_AHEAD})"


def gain(series: str) -> str:
    """How much a total rose in each interval. increase() would miss a new series' first count."""
    # In a run that was reporting, or had not begun, a series that was not there yet stood at 0.
    was_known = f"({now(metrics.RUN_HEARTBEAT)} or {at_end(now(metrics.RUN_START))} > time())"
    zero = f"(0 * {at_end(series)} and on ({RUN}) {was_known})"
    return f"clamp_min({at_end(series)} - ({series} or {zero} or {_at_first(series)}), 0)"


def per_second(series: str, *by: str) -> str:
    """Over the part of an interval in which a run went on. rate() would spread a short run over it all."""
    heard = now(metrics.RUN_HEARTBEAT)
    first_to_last = f"scalar(max({at_end(heard)}) - min({heard} or {_at_first(heard)}))"
    seconds = f"clamp_max({summed(gain(now(metrics.RUN_DURATION)))}, {first_to_last})"
    return f"{summed(gain(series), *by)} / on () group_left () ({seconds} > 0)"


def mean_of_ended(histogram: Metric) -> str:
    """By step. The count is taken from the buckets, since Grafana finds exemplars by a query's series."""
    count = summed(highest(gain(now(histogram, part="_bucket")), RUN, STEP), STEP)
    return f"{summed(gain(now(histogram, part='_sum')), STEP)} / ({count} > 0)"


def _at_first(series: str) -> str:
    return f"min_over_time({series}[$__interval] {_AHEAD})"
