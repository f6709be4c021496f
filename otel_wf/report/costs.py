"""The page's table of costs: each step's hours, with the request to paste."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from otel_wf.analysis.charges import OVERHEAD
from otel_wf.analysis.cost import CostRow
from otel_wf.analysis.sizing import StepAdvice, memory_for_all
from otel_wf.analysis.snippets.plan import beside_the_task, whole
from otel_wf.base.text import counted
from otel_wf.base.units import MIB
from otel_wf.report.overview import Overview
from otel_wf.report.survey import Survey

_REQUESTS = {
    "toil": 'memory="{}Mi"',
    "CWL": "ramMin: {}",
    "WDL": 'memory: "{} MiB"',
    "nextflow": "memory = {}.MB",
    "snakemake": "mem_mib={}",
}


class StepCost(NamedTuple):
    label: str
    number: int | None  # None for a row of several steps.
    cost: CostRow
    request: str | None = None


def step_costs(found: Survey, overview: Overview, advice: Iterable[StepAdvice]) -> list[StepCost]:
    """The most unused memory first. One line cannot retry, so its request covers every task."""
    ledger, seen, engine = found.ledger, found.observations, overview.info.engine
    listed = {row.label: row.number for row in overview.step_rows if row.number is not None}
    requests, bounds = {}, seen.bounds([engine])
    for each in advice:
        step, tasks = each.step, seen.steps[each.step].in_order()
        if memory := memory_for_all(tasks, each, bounds):
            mib = whole(memory + beside_the_task([engine], tasks), MIB)
            requests[step] = _REQUESTS.get(_language(engine, found.steps), "--mem={}M").format(mib)
    names = [name for name in ledger.names() if name is not None]
    rows = [StepCost(n, listed[n], ledger.row(n, [n]), requests.get(n)) for n in names if n in listed]
    rows.sort(key=lambda row: -(row.cost.memory.unused or 0))
    rest = [name for name in names if name not in listed and name != OVERHEAD]
    rows += [StepCost(counted(len(rest), "shorter step"), None, ledger.row(None, rest))] if rest else []
    own = [StepCost("The engine's overhead", None, ledger.row(None, [OVERHEAD]))]
    return rows + own if OVERHEAD in names else rows


def _language(engine: str, steps: Collection[str]) -> str:
    """Toil's runners show by their own jobs, or by a step that has a CWL tool."""
    return next((step[:3] for step in steps if engine == "toil" and step.startswith(("CWL", "WDL"))), engine)
