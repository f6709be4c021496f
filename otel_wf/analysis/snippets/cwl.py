"""A file for the --overrides option of toil-cwl-runner and cwltool."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from otel_wf.analysis.sizing import Fit
from otel_wf.analysis.sizing_fit import Line
from otel_wf.analysis.snippets.plan import RequestPlan, comment, formula, whole
from otel_wf.units import MIB

# The worker evaluates the expression again, and its Node.js stays, counted against the job. With
# version 20 that is about 40 MiB.
_NODE_BYTES = 80 * MIB
# Counts the files of a job, with secondary files and listings. A runner may not know every size, or the
# defaults, when it asks; the input is then taken to be no smaller than the largest seen, and otherwise
# no smaller than the smallest.
_EXPRESSION = """\
${{ var bytes = 0, known = {names}.every(function (name) {{ return name in inputs; }});
  (function add(value) {{
    if (!value || typeof value !== "object") return;
    if (value.class === "File") {{ bytes += value.size || 0; known = known && "size" in value; }}
    if (value.class === "Directory") known = known && "listing" in value;
    Object.keys(value).forEach(function (key) {{ add(value[key]); }});
  }})(inputs);
  var mib = Math.max(bytes, known ? {smallest} : {largest}) / 1048576;
  return Math.ceil({formula}); }}"""


def cwl(plans: Sequence[RequestPlan]) -> Iterator[str]:
    by_target: dict[str, list[RequestPlan]] = defaultdict(list)
    for plan in plans:
        by_target[_target(plan)].append(plan)
    yield "# Save as overrides.yml, and run: toil-cwl-runner --overrides overrides.yml ..."
    yield "# Sizes are in MiB. Toil's request for disk is tmpdirMin + outdirMin."
    yield "cwltool:overrides:"
    for target, sharing in by_target.items():
        yield from _overrides(target, sharing)


def _target(plan: RequestPlan) -> str:
    """A tool's own requirement beats an override of its step, so the tool is named wherever it can be."""
    if plan.cwl and plan.cwl.tool_uri and not plan.cwl.tool_uri.startswith("_:"):
        return plan.cwl.tool_uri
    return plan.cwl.step_uri if plan.cwl and plan.cwl.step_uri else "#" + quote(plan.advice.step)


def _overrides(target: str, plans: Sequence[RequestPlan]) -> Iterator[str]:
    """An override replaces the whole requirement, so what was not measured stays as it was asked for."""
    memory = _covering([_line(plan, plan.advice.memory, plan.advice.asked.memory_bytes) for plan in plans])
    disk = _covering(
        [_line(plan, plan.advice.disk, plan.advice.asked.disk_bytes, fixed=True) for plan in plans]
    )
    cores = max(plan.advice.cores or plan.advice.asked.cores or 0 for plan in plans)
    follows_input = bool(memory and memory.per_input_byte)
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
        yield from (f"        {name}Min: {whole(disk.base / 2, MIB)}" for name in ("tmpdir", "outdir"))
    if memory and follows_input:
        yield f"        # {_NODE_BYTES // MIB} MiB of this is for the Node.js that works it out."
        yield "        ramMin: |-"
        yield from (f"          {line}" for line in _expression(memory, plans).split("\n"))
        yield from _javascript(target, plans)
    elif memory:
        yield f"        ramMin: {whole(memory.base, MIB)}"


def _line(plan: RequestPlan, fit: Fit | None, asked: int | None, *, fixed: bool = False) -> Line | None:
    if fit is None:
        return Line(asked) if asked else None
    if fixed or plan.cwl is None:
        return Line(fit.line.at(plan.input_bytes or 0))
    return plan.line(fit)


def _covering(lines: Sequence[Line | None]) -> Line | None:
    found = [line for line in lines if line]
    return (
        Line(max(line.base for line in found), max(line.per_input_byte for line in found)) if found else None
    )


def _expression(memory: Line, plans: Sequence[RequestPlan]) -> str:
    return _EXPRESSION.format(
        names=json.dumps(sorted({name for plan in plans if plan.cwl for name in plan.cwl.file_inputs})),
        smallest=min(plan.advice.smallest_input_bytes or 0 for plan in plans),
        largest=max(plan.input_bytes or 0 for plan in plans),
        formula=formula(Line(memory.base + _NODE_BYTES, memory.per_input_byte), MIB, "mib"),
    )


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
