"""Names that users put on jobs: a sample's label, and a hint for routes, from Python, CWL or WDL."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from otel_wf.base.guard import warn_once
from otel_wf.base.hooks import Call, Steps
from otel_wf.conventions import attributes as attr
from otel_wf.engines.toil.descriptions import FACTS_STAMP, LABEL_STAMP, hint_of

JobT = TypeVar("JobT")
_OVERRIDE = "otelwf:RouteOverride"


def label(job: JobT, name: str) -> JobT:
    """Mark a Toil job as work on the sample ``name``, and return the job.

    Its children and follow-ons get the label too, unless they also follow a job with another.
    """
    for each in (job, getattr(job, "encapsulatedJob", None) or job):
        setattr(_description_of(each, "label", name, "NA12878"), LABEL_STAMP, name.strip())
    return job


def hint(job: JobT, name: str) -> JobT:
    """Mark a Toil job for the routing rule with ``hint = name``, and return the job.

    Call it in the job that creates ``job``, before or after adding it. With no rules it has no effect.
    """
    _stamp(_description_of(getattr(job, "encapsulatedJob", None) or job, "hint", name, "fast-io"), name)
    return job


def pass_on(call: Call) -> Steps:
    """Pass a hint to the real job, which a job with a promised requirement makes as its child."""
    yield
    job = call.instance
    if call.error is None and (name := hint_of(job.description)):
        for child_id in job.description.childIDs:
            if child_id in job._registry:
                _stamp(job._registry[child_id].description, name)


def read_override(call: Call) -> None:
    """cwltool takes only requirements from overrides, so hand the hint down as an enclosing step would."""
    target, context = call.argument("toolpath_object").get("id"), call.argument("loadingContext")
    for override in context.overrides_list or ():
        hints = override.get("hints") if override.get("overrideTarget") == target else None
        if isinstance(hints, Mapping):
            hints = [{**body, "class": key} for key, body in hints.items() if isinstance(body, Mapping)]
        if name := _cwl_hint(hints or ()):
            context = context.copy()
            context.hints = [*(context.hints or ()), {"class": _OVERRIDE, "hint": name}]
            call.replace("loadingContext", context)


def stamp_cwl(call: Call) -> Steps:
    yield
    if call.error is None:
        tool = call.instance.cwltool
        overrides = [entry["hint"] for entry in tool.hints if entry.get("class") == _OVERRIDE]
        name = overrides[-1] if overrides else _cwl_hint([*tool.hints, *tool.requirements])
        _stamp(call.instance.description, name)


def stamp_wdl(call: Call) -> Steps:
    yield
    runtime = call.argument("runtime_bindings")
    if call.error is None and runtime.has_binding("route_hint"):
        _stamp(call.instance.description, runtime.resolve("route_hint").value)


def _description_of(job: Any, function: str, name: object, example: str) -> Any:
    """Check the arguments of one of our public functions, and return the job's description."""
    if not hasattr(description := getattr(job, "description", None), "jobStoreID"):
        raise TypeError(f"otel_wf.{function}() takes a Toil job, not {type(job).__name__}")
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"a {function} is a name such as {example!r}, not {name!r}")
    return description


def _cwl_hint(entries: Any) -> str | None:
    """Find the innermost hint. Its class may have any prefix that the document has declared."""
    for entry in reversed(entries):
        kind = str(entry.get("class")) if isinstance(entry, Mapping) else ""
        if re.search(r"[#/:]Route$", kind):
            if entry.get("hint") is not None:
                return str(entry["hint"])
            if re.search(r"otel.?wf", kind):
                warn_once("Route", "a CWL Route has no hint, so it is ignored. Write {hint: NAME}.")
    return None


def _stamp(description: Any, name: object) -> None:
    """Plain values, which a worker without otel-wf can still unpickle. The task's span repeats them."""
    if name is not None and str(name).strip():
        facts = {**getattr(description, FACTS_STAMP, {}), attr.REQUEST_HINT: str(name).strip()}
        setattr(description, FACTS_STAMP, facts)
