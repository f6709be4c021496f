"""Writes advice as a file for OTEL_WF_SIZING, as CWL's overrides, or as requests for WDL or Python."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from urllib.parse import quote

import tomlkit

from otel_wf.analysis.request_plan import RequestPlan, comment, formula, whole
from otel_wf.analysis.sizing_curve import Curve
from otel_wf.base.units import MIB

# The worker evaluates the expression again, and its Node.js stays, counted against the job. With
# version 20 that is about 40 MiB.
_NODE_BYTES = 80 * MIB
# Counts the files of a job, with secondary files and listings. A runner may not know every size, or the
# defaults, when it asks; the input is then taken to be no smaller than the largest seen.
_EXPRESSION = """\
${{ var bytes = 0, known = {names}.every(function (name) {{ return name in inputs; }});
  (function add(value) {{
    if (!value || typeof value !== "object") return;
    if (value.class === "File") {{ bytes += value.size || 0; known = known && "size" in value; }}
    if (value.class === "Directory") known = known && "listing" in value;
    Object.keys(value).forEach(function (key) {{ add(value[key]); }});
  }})(inputs);
  var mib = Math.max(bytes, known ? 0 : {largest}) / 1048576, min = Math.min, max = Math.max;
  return Math.ceil({formula}); }}"""


def file_lines(plans: Sequence[RequestPlan]) -> Iterator[str]:
    yield "# Save as requests.toml, and run the workflow with OTEL_WF_SIZING=requests.toml"
    yield "# What is left out stays as the workflow declares it."
    for plan in plans:
        request = plan.request
        yield from ("", *plan.comments("#"), "[[request]]")
        yield f"step = {tomlkit.string(plan.advice.step).as_string()}"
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


def cwl_lines(plans: Sequence[RequestPlan]) -> Iterator[str]:
    by_target: dict[str, list[RequestPlan]] = defaultdict(list)
    for plan in plans:
        by_target[_target(plan)].append(plan)
    yield "# Save as overrides.yml, and run: toil-cwl-runner --overrides overrides.yml ..."
    yield "# Sizes are in MiB. Toil's request for disk is tmpdirMin + outdirMin."
    yield "cwltool:overrides:"
    for target, sharing in by_target.items():
        yield from _overrides(target, sharing)


def _target(plan: RequestPlan) -> str:
    """Name what to override: the tool if possible, since its requirement beats an override of its step."""
    if plan.cwl and plan.cwl.tool_uri and not plan.cwl.tool_uri.startswith("_:"):
        return plan.cwl.tool_uri
    return plan.cwl.step_uri if plan.cwl and plan.cwl.step_uri else "#" + quote(plan.advice.step)


def _overrides(target: str, plans: Sequence[RequestPlan]) -> Iterator[str]:
    """Write overrides that repeat what was not measured, since each replaces the whole requirement."""
    memory = [c for p in plans if (c := _curve(p, p.advice.memory, p.advice.asked.memory_bytes))]
    disk = [c for p in plans if (c := _curve(p, p.advice.disk, p.advice.asked.disk_bytes, at_least=1))]
    cores = max(plan.advice.cores or plan.advice.asked.cores or 0 for plan in plans)
    follows_input = not all(curve.is_level for curve in (*memory, *disk))
    for plan in plans:
        yield from plan.comments("  #", fixed=not follows_input)
    if len(plans) > 1:
        yield "  # These steps run one tool, which gets enough for each."
    if not any(plan.cwl and plan.cwl.tool_uri == target for plan in plans):
        yield "  # This names the step. If its tool has its own ResourceRequirement, edit that instead."
    yield f"  {_quoted(target)}:"
    yield "    requirements:"
    yield "      ResourceRequirement:" + ("" if memory or disk or cores else " {}")
    if cores:
        yield f"        coresMin: {whole(cores)}"
    if disk:
        yield "        tmpdirMin: 1"
        yield from _amount("outdirMin", disk, plans)
    if memory and follows_input:
        yield f"        # {_NODE_BYTES // MIB} MiB of this is for the Node.js that works these out."
    if memory:
        node_bytes = _NODE_BYTES if follows_input else 0
        yield from _amount("ramMin", [each.times(1, node_bytes) for each in memory], plans)
    if follows_input:
        yield from _javascript(target, plans)


def _curve(plan: RequestPlan, fitted: Curve | None, asked: int | None, at_least: float = 0) -> Curve | None:
    """Give a request's curve. ``at_least`` is the least slope past the largest input."""
    largest = plan.advice.largest_input_bytes
    if fitted is None and asked:
        fitted = replace(Curve(((largest or 0, asked),)), beyond=at_least if largest else 0)
    if fitted is not None and not (plan.cwl and plan.cwl.file_inputs):
        return fitted.level_at(plan.input_bytes or 0)
    return fitted and plan.curve(fitted)


def _amount(name: str, curves: Sequence[Curve], plans: Sequence[RequestPlan]) -> Iterator[str]:
    if all(curve.is_level for curve in curves):
        yield f"        {name}: {whole(max(curve.at(0) for curve in curves), MIB)}"
        return
    formulas = [formula(curve, MIB, "mib") for curve in curves]
    expression = _EXPRESSION.format(
        names=json.dumps(sorted({each for plan in plans if plan.cwl for each in plan.cwl.file_inputs})),
        largest=max(plan.input_bytes or 0 for plan in plans),
        formula=f"max({', '.join(formulas)})" if formulas[1:] else formulas[0],
    )
    yield f"        {name}: |-"
    yield from (f"          {line}" for line in expression.split("\n"))


def _javascript(target: str, plans: Sequence[RequestPlan]) -> Iterator[str]:
    """Turned on for the step where there is one, so that a tool keeps its own expressionLib."""
    warning = "This needs Node.js. Remove it if it hides an expressionLib. --scale 1 prints plain numbers."
    steps = {plan.cwl.step_uri or target for plan in plans if plan.cwl} or {target}
    for step in sorted(steps, key=lambda step: (step != target, step)):
        if step != target:
            yield f"  {_quoted(step)}:"
            yield "    requirements:"
        yield comment("      #", warning)
        yield "      InlineJavascriptRequirement: {}"


def _quoted(text: str) -> str:
    """JSON's escapes are YAML's too, except for its surrogate pairs."""
    return '"' + "".join(json.dumps(c)[1:-1] if c < "\U00010000" else c for c in text) + '"'
