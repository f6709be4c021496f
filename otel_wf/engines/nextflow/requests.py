"""Writes advice as a Nextflow configuration."""

import re
from collections.abc import Iterator, Sequence

from otel_wf.analysis.request_plan import SPARE_RETRIES, RequestPlan, whole
from otel_wf.base.units import GIB, MIB


def lines(plans: Sequence[RequestPlan]) -> Iterator[str]:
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
            yield f"        maxRetries = {plan.advice.retries + SPARE_RETRIES}"
        yield "    }"
    yield "}"
