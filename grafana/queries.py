"""PromQL for the chosen workflows, runs and steps."""

from __future__ import annotations

from otel_wf.conventions import attributes as attr, metrics
from otel_wf.conventions.metrics import Metric

_UNIT_SUFFIXES = {"s": "_seconds", "By": "_bytes", "1": "_ratio"}


def label(name: str) -> str:
    return name.replace(".", "_")


WORKFLOW, RUN, STEP = label(attr.WORKFLOW), label(attr.RUN_ID), label(attr.STEP)
PARTITION, NODE = label(attr.BATCH_PARTITION), label(attr.BATCH_NODE)
PROGRAM, CAUSE = label(attr.FAILED_PROGRAM), label(attr.CAUSE)
STATUS, TRACE = label(metrics.STATUS), label(metrics.TRACE_ID)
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


def per_minute(counter: Metric, *matchers: str) -> str:
    """Summed before the rate is taken, since rate() would miss each new series' first count."""
    per_run = summed(now(counter, *matchers, zero=True), RUN)
    return f"60 * sum(rate(({per_run})[$__rate_interval:15s]))"


def per_second(counter: Metric, *matchers: str) -> str:
    return summed(f"rate({now(counter, *matchers)}[$__rate_interval])", STEP)
