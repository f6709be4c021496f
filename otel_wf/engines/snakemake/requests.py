"""Writes advice as a workflow profile, or as blocks to paste in Snakemake's rules."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from otel_wf.analysis.request_plan import SPARE_RETRIES, RequestPlan, formula, whole
from otel_wf.analysis.sizing_curve import Curve
from otel_wf.analysis.sizing_fit import most_at_first
from otel_wf.base.units import MIB

_MB = 10**6
# A group is submitted before its later rules' inputs exist, and Snakemake then leaves their requests out.
_INPUT_MIB = "input.size_mb if all(map(__import__('os').path.exists, input)) else {:.9g}"


def profile_lines(plans: Sequence[RequestPlan]) -> Iterator[str]:
    yield "# Save as sized/config.yaml, and run: snakemake --workflow-profile sized ..."
    yield "# It takes the place of the workflow's profiles/default, so copy over what that sets."
    yield f"retries: {max(plan.advice.retries for plan in plans) + SPARE_RETRIES}"
    yield "set-threads:"
    yield from (f"  {json.dumps(p.advice.step)}: {whole(p.advice.cores)}" for p in plans if p.advice.cores)
    yield "set-resources:"
    for plan in plans:
        yield from plan.comments("  #", fixed=False)
        if resources := _resources(plan):
            yield f"  {json.dumps(plan.advice.step)}:"
            yield from (f'    {name}: "{amount}"' for name, amount in resources.items())


def rule_lines(plans: Sequence[RequestPlan]) -> Iterator[str]:
    yield "# Put each block in its rule. `--format snakemake-profile` needs no edit."
    for plan in plans:
        advice = plan.advice
        yield from ("", *plan.comments("    #", fixed=False))
        if advice.cores:
            yield f"    threads: {whole(advice.cores)}"
        if advice.memory:
            yield f"    retries: {advice.retries + SPARE_RETRIES}"
        if resources := _resources(plan):
            yield "    resources:"
            for name, amount in resources.items():
                yield f"        {name}=lambda wildcards, input, attempt: {amount},"


def _resources(plan: RequestPlan) -> dict[str, str]:
    """Write each resource as an expression in Python, over ``input`` and ``attempt``."""
    advice, resources = plan.advice, {}
    if advice.memory:
        curve = plan.curve(advice.memory)
        memory = f"{_amount(plan, replace(curve, most=math.inf), _MB)} * 2 ** (attempt - 1)"
        if curve.beyond and curve.reach < math.inf:
            memory = f"min({memory}, {whole(most_at_first(curve), _MB)} if attempt == 1 else float('inf'))"
        # Slurm's plugin passes this number on as MiB.
        resources["mem_mb"] = f"min({int(curve.most // MIB)}, {memory})" if curve.most < math.inf else memory
    if advice.disk:
        resources["disk_mb"] = f"int({_amount(plan, plan.curve(advice.disk), _MB)})"
    if advice.walltime:
        resources["runtime"] = f"{_amount(plan, plan.curve(advice.walltime), 60)} * attempt"
    return resources


def _amount(plan: RequestPlan, curve: Curve, unit: int) -> str:
    if curve.is_level:
        return str(whole(curve.at(0), unit))
    mib = _INPUT_MIB.format((plan.input_bytes or 0) / MIB)
    return f"(lambda mib: int(1 + {formula(curve, unit, 'mib')}))({mib})"
