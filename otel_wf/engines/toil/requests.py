"""Writes advice as a file for OTEL_WF_SIZING, or as requests to paste in WDL or in Toil's Python API."""

from collections.abc import Iterator, Sequence

import tomlkit

from otel_wf.analysis.request_plan import RequestPlan, whole
from otel_wf.base.units import MIB


def file_lines(plans: Sequence[RequestPlan]) -> Iterator[str]:
    yield "# Save as requests.toml, and run the workflow with OTEL_WF_SIZING=requests.toml"
    yield "# What is left out stays as the workflow declares it."
    for plan in plans:
        request = plan.request
        yield from (
            "",
            *plan.comments("#"),
            "[[request]]",
            f"step = {tomlkit.string(plan.advice.step).as_string()}",
        )
        if request.memory_bytes:
            yield f'memory = "{whole(request.memory_bytes, MIB)} MiB"'
        if request.cores:
            yield f"cores = {request.cores:g}"
        if request.disk_bytes is not None:
            yield f'disk = "{whole(request.disk_bytes, MIB)} MiB"'
        if request.walltime_s:
            yield f'time = "{whole(request.walltime_s, 60)} min"'


def wdl_lines(plans: Sequence[RequestPlan]) -> Iterator[str]:
    yield "# Put these values in the runtime section of the task that each call runs."
    yield "# Toil fails a task that also has an input named memory. `--format requests` needs no edit."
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


def python_lines(plans: Sequence[RequestPlan]) -> Iterator[str]:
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
