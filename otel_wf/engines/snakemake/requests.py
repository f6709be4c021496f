"""Writes advice as blocks to paste in Snakemake's rules."""

from collections.abc import Iterator, Sequence

from otel_wf.analysis.request_plan import SPARE_RETRIES, RequestPlan, formula, whole
from otel_wf.analysis.sizing_curve import Curve


def lines(plans: Sequence[RequestPlan]) -> Iterator[str]:
    yield "# Put each block in its rule."
    for plan in plans:
        advice = plan.advice
        yield from ("", *plan.comments("    #", fixed=False))
        if advice.cores:
            yield f"    threads: {whole(advice.cores)}"
        if advice.memory:
            yield f"    retries: {advice.retries + SPARE_RETRIES}"
        resources = [
            f"        {name}=lambda wildcards, input, attempt: {_amount(plan.curve(curve), unit)}{on_retry},"
            for name, curve, unit, on_retry in (
                (
                    "mem_mb",
                    advice.memory and advice.memory.times(1, plan.beside_bytes),
                    10**6,
                    " * 2 ** (attempt - 1)",
                ),
                ("disk_mb", advice.disk, 10**6, ""),
                ("runtime", advice.walltime, 60, " * attempt"),
            )
            if curve
        ]
        if resources:
            yield from ("    resources:", *resources)


def _amount(curve: Curve, unit: int) -> str:
    if curve.is_level:
        return str(whole(curve.at(0), unit))
    return f"int(1 + {formula(curve, unit, 'input.size_mb')})"  # Which is in MiB.
