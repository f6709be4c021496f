"""Snippets for WDL, Toil's Python API, Nextflow, Snakemake and crew, and the table of all formats."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from otel_wf.analysis.sizing_curve import Curve
from otel_wf.analysis.snippets.cwl import cwl
from otel_wf.analysis.snippets.plan import RequestPlan, formula, whole
from otel_wf.base.units import GIB, MIB

_SPARE_RETRIES = 2  # Beyond those that the tasks seen would have needed.
_CREWS_MONITOR = 40 * MIB  # It runs in the worker's job.


def wdl(plans: Sequence[RequestPlan]) -> Iterator[str]:
    yield "# Put these values in the runtime section of the task that each call runs."
    for plan in plans:
        request = plan.request
        yield from ("", *plan.comments("#"), "runtime {")
        if request.cores:
            yield f"  cpu: {whole(request.cores)}"
        if request.memory_bytes:
            yield f'  memory: "{whole(request.memory_bytes, MIB)} MiB"'
        if request.disk_bytes is not None:
            yield f'  disks: "local-disk {whole(request.disk_bytes, 10**9)} HDD"'
        yield "}"


def toil(plans: Sequence[RequestPlan]) -> Iterator[str]:
    yield '# Pass these where a job is made: job.addChildJobFn(align, reads, **REQUESTS["align"])'
    yield "REQUESTS = {"
    most: dict[str, float] = {}
    for plan in plans:
        request = plan.request
        sizes = {"memory": request.memory_bytes, "disk": request.disk_bytes}
        amounts: dict[str, float] = {"cores": request.cores} if request.cores else {}
        amounts.update({name: whole(size, MIB) for name, size in sizes.items() if size is not None})
        most.update({name: max(amount, most.get(name, 0)) for name, amount in amounts.items()})
        arguments = {name: amount if name == "cores" else f"{amount}Mi" for name, amount in amounts.items()}
        yield from plan.comments("    #")
        if request.walltime_s:
            yield f"    # Where Toil takes a time limit: walltime={whole(request.walltime_s)}"
        yield f"    {plan.advice.step!r}: {arguments!r},"
    yield "}"
    if most:
        options = (f"--default{name.title()} {most[name]}{'' if name == 'cores' else 'Mi'}" for name in most)
        yield f"# Or the same for every job, on the command line: {' '.join(options)}"


def nextflow(plans: Sequence[RequestPlan]) -> Iterator[str]:
    yield "// Save as resources.config, and run: nextflow run -c resources.config ..."
    yield "process {"
    for plan in plans:
        request = plan.request
        # The selector is a regular expression in a Groovy string.
        selector = re.sub(r"[^\w:]", lambda match: f"\\\\x{{{ord(match[0]):x}}}", plan.advice.step)
        yield from (*plan.comments("    //"), f"    withName: '{selector}' {{")
        if request.cores:
            yield f"        cpus = {whole(request.cores)}"
        if request.disk_bytes is not None:
            yield f"        disk = {whole(request.disk_bytes, GIB)}.GB"
        if request.walltime_s:
            yield f"        time = {{ {whole(request.walltime_s, 60)}.min * task.attempt }}"
        if request.memory_bytes:
            yield f"        memory = {{ {whole(request.memory_bytes, MIB)}.MB * (2 ** (task.attempt - 1)) }}"
            yield "        errorStrategy = { task.exitStatus in (130..145) ? 'retry' : 'finish' }"
            yield f"        maxRetries = {plan.advice.retries + _SPARE_RETRIES}"
        yield "    }"
    yield "}"


def snakemake(plans: Sequence[RequestPlan]) -> Iterator[str]:
    yield "# Put each block in its rule."
    for plan in plans:
        advice = plan.advice
        yield from ("", *plan.comments("    #", fixed=False))
        if advice.cores:
            yield f"    threads: {whole(advice.cores)}"
        if advice.memory:
            yield f"    retries: {advice.retries + _SPARE_RETRIES}"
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


def crew(plans: Sequence[RequestPlan]) -> Iterator[str]:
    yield "# A worker runs many tasks, so each step gets workers of its own. Set `workers` to suit."
    yield '# Then use push(controller = "STEP"), or in targets:'
    yield '#   tar_resources(crew = tar_resources_crew(controller = "STEP"))'
    yield "controller <- crew::crew_controller_group("
    for number, plan in enumerate(plans, 1):
        request, options = plan.request, []
        if request.memory_bytes:
            gib = whole(request.memory_bytes + _CREWS_MONITOR, GIB / 100) / 100
            options.append(f"memory_gigabytes_required = {gib}")
        if request.cores:
            options.append(f"cpus_per_task = {whole(request.cores)}")
        yield from (*plan.comments("  #"), "  crew.cluster::crew_controller_slurm(")
        name = json.dumps(plan.advice.step, ensure_ascii=False)
        yield f"    name = {name}, workers = 10, seconds_idle = 60,"
        if request.walltime_s:
            minutes = whole(request.walltime_s, 60)
            yield f"    seconds_wall = {60 * minutes}, # Then it takes no more, so its last task can finish."
            options.append(f"time_minutes = {2 * minutes}")
        yield f"    options_cluster = crew.cluster::crew_options_slurm({', '.join(options)})"
        yield "  )," if number < len(plans) else "  )"
    yield ")"


def _amount(curve: Curve, unit: int) -> str:
    if curve.is_level:
        return str(whole(curve.at(0), unit))
    return f"int(1 + {formula(curve, unit, 'input.size_mb')})"  # Which is in MiB.


class Format(NamedTuple):
    lines: Callable[[Sequence[RequestPlan]], Iterator[str]]
    # Whether the snippet itself retries with double. Toil does so only with --doubleMem, and only when the
    # scheduler names memory as the cause.
    retries: bool
    engine: str


FORMATS = {
    "cwl": Format(cwl, retries=False, engine="toil"),
    "wdl": Format(wdl, retries=False, engine="toil"),
    "toil": Format(toil, retries=False, engine="toil"),
    "nextflow": Format(nextflow, retries=True, engine="nextflow"),
    "snakemake": Format(snakemake, retries=True, engine="snakemake"),
    "crew": Format(crew, retries=False, engine="crew"),
}
