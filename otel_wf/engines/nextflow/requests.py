"""Writes advice as a Nextflow configuration."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from otel_wf.analysis.request_plan import SPARE_RETRIES, RequestPlan, formula, whole
from otel_wf.analysis.sizing_curve import Curve
from otel_wf.analysis.sizing_fit import most_at_first
from otel_wf.base.units import GIB, MIB

_WARNING_MINUTES = 2  # On Slurm, Nextflow stops a task up to 90 s before its limit.
# A closure's delegate holds the task's inputs. It avoids what the strict syntax forbids, such as `it`.
_INPUT_MIB = """\
    // The size of a task's staged files. It is null if there are none, or if one is still to be fetched.
    ext.otel_wf_input_mib = {
        def staged = delegate.values().flatten().findAll { v -> v instanceof nextflow.processor.TaskPath }
        def tops = staged.every { v -> v.exists() } ? staged.collect { v -> v.toRealPath() } : []
        def paths = tops.collectMany { v -> v.isDirectory() ? java.nio.file.Files.walk(v).toList() : [v] }
        tops ? paths.toSet().findAll { v -> v.isFile() }.sum(0) { v -> v.size() } / 1048576d : null
    }"""


def lines(plans: Sequence[RequestPlan]) -> Iterator[str]:
    yield "// Save as resources.config, and run: nextflow run -c resources.config ..."
    yield "// Its errorStrategy takes the place of the pipeline's. Remove that line where errors are ignored."
    yield "process {"
    if any(map(_follows_input, plans)):
        yield from _INPUT_MIB.splitlines()
    for plan in plans:
        # The selector is a regular expression in a Groovy string.
        selector = re.sub(r"[^\w:]", lambda match: f"\\\\x{{{ord(match[0]):x}}}", plan.advice.step)
        yield from plan.comments("    //", fixed=False)
        if directives := list(_directives(plan)):  # Nextflow refuses a selector that sets nothing.
            yield from (f"    withName: '{selector}' {{", *directives, "    }")
    yield "}"


def _directives(plan: RequestPlan) -> Iterator[str]:
    advice, request = plan.advice, plan.request
    if request.cores:
        yield f"        cpus = {whole(request.cores)}"
    if request.disk_bytes is not None:
        yield f"        disk = {whole(request.disk_bytes, GIB)}.GB"
    if advice.walltime:
        minutes = _amount(curve := plan.curve(advice.walltime), 60)
        yield from _closure("time", plan, curve, f"({minutes} * task.attempt + {_WARNING_MINUTES}).min")
    if advice.memory:
        yield from _closure("memory", plan, curve := plan.curve(advice.memory), _memory(curve))
        yield "        errorStrategy = { task.exitStatus in (130..145) ? 'retry' : 'finish' }"
        yield f"        maxRetries = {advice.retries + SPARE_RETRIES}"


def _follows_input(plan: RequestPlan) -> bool:
    return any(not plan.curve(each).is_level for each in (plan.advice.memory, plan.advice.walltime) if each)


def _memory(curve: Curve) -> str:
    first = _amount(replace(curve, most=math.inf), MIB)
    amounts = [f"{first}.MB * (2 ** (task.attempt - 1))"]
    if curve.beyond and (first_bytes := most_at_first(curve)) < math.inf:
        amounts.append(f"task.attempt == 1 ? {whole(first_bytes, MIB)}.MB : null")
    if curve.most < math.inf:
        amounts.append(f"{int(curve.most // MIB)}.MB")
    return f"[{', '.join(amounts)}].min()" if amounts[1:] else amounts[0]  # min leaves null out.


def _amount(curve: Curve, unit: int) -> str:
    if curve.is_level:
        return str(whole(curve.at(0), unit))
    text = re.sub(r"\b(min|max)\(", r"Math.\1(", formula(curve, unit, "mib"))
    in_doubles = re.sub(r"[\d.]*\d(?:e[+-]\d+)?", r"\g<0>d", text)  # Math takes none of Groovy's decimals.
    return f"(Math.ceil({in_doubles}) as Long)"


def _closure(directive: str, plan: RequestPlan, curve: Curve, amount: str) -> Iterator[str]:
    if curve.is_level:
        yield f"        {directive} = {{ {amount} }}"
        return
    yield f"        {directive} = {{"
    largest_mib = (plan.input_bytes or 0) / MIB
    yield f"            def mib = [task.ext.otel_wf_input_mib, {largest_mib:.3f}d].find {{ v -> v != null }}"
    yield from (f"            {amount}", "        }")
