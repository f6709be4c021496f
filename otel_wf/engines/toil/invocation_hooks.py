"""Gathers what a Toil run was started with: its parameters, its files, and its chains of scatters.

Toil makes a scatter's jobs only when all of the scatter before has passed. So after one sample has failed,
only the document shows that the others still lack a step.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

from otel_wf.base.hooks import Call, Steps
from otel_wf.engines.toil.descriptions import cwl_name
from otel_wf.redaction.workflow_secrets import report_inputs, reported, variable_for

parameters: dict[str, Any] = {}  # A CWL or WDL workflow's inputs.
imported: list[str] = []
exported: list[str] = []
chains: list[str] = []  # Steps that are scattered over the same items, in order and with tabs between them.


def forget() -> None:
    for each in (parameters, imported, exported, chains):
        each.clear()


def note_import(call: Call) -> Steps:
    yield
    if call.error is None:
        imported.append(path_or_url(call.argument("src_uri")))


def note_export(call: Call) -> Steps:
    yield
    if call.error is None:
        exported.append(path_or_url(call.argument("dst_uri")))


def note_cwl_inputs(call: Call) -> Steps:
    """Note the workflow's inputs. Report the secrets among them, and those declared with cwltool:Secrets."""
    yield
    inputs = call.result or call.argument("job_order_object")
    if store := call.argument("secret_store"):  # Its stand-ins differ in each run, and the redactor's do not.
        reported.update(dict.fromkeys(store.secrets.values(), variable_for("CWL")))
        inputs = store.retrieve(inputs)
    report_inputs(inputs)
    if call.error is None:
        parameters.update(_with_places(inputs or {}))


def note_wdl_inputs(call: Call) -> None:
    """Note the workflow's inputs, and report each that is a secret under the last part of its name."""
    for name, value in call.argument("values_json").items():
        report_inputs(value, name.rpartition(".")[2])
        parameters[name] = value


def note_cwl_chains(call: Call) -> None:
    chains[:] = _cwl_chains(call.argument("tool"), "")


def note_wdl_chains(call: Call) -> None:
    from WDL.Tree import Call as TaskCall, Decl, Scatter

    steps: dict[str, list[str]] = defaultdict(list)  # By the array that they go through.
    array_of: dict[str, str] = {}  # By each name that a scatter has made.
    for scatter in (each for each in getattr(call.argument("target"), "body", ()) if type(each) is Scatter):
        array = re.sub(r"^range\(length\((.*)\)\)$", r"\1", str(scatter.expr))
        array = array_of.get(array.removeprefix("zip(").partition(",")[0].partition(".")[0], array)
        array_of.update((each.name, array) for each in scatter.body if isinstance(each, TaskCall | Decl))
        steps[array] += [each.name for each in scatter.body if isinstance(each, TaskCall)]
    chains[:] = ("\t".join(names) for names in steps.values() if names[1:])


def own_options(options: Any) -> dict[str, Any]:
    """Return the options that a Python workflow has added to Toil's."""
    from toil.job import Job

    toils = {action.dest for action in Job.Runner.getDefaultArgumentParser()._actions}
    return {name: value for name, value in vars(options).items() if name not in toils}


def path_or_url(uri: str) -> str:
    """Return a local file's absolute path, and any other URL as it is."""
    parts = urlsplit(uri)
    path = unquote(parts.path) if parts.scheme else uri
    return os.path.abspath(path) if parts.scheme in ("", "file") else uri


def _with_places(value: Any) -> Any:
    if isinstance(value, Mapping) and value.get("class") in ("File", "Directory"):
        location = value.get("location", "_:")
        return value.get("contents") if location.startswith("_:") else path_or_url(location)
    if isinstance(value, Mapping):
        return {key: _with_places(each) for key, each in value.items()}
    return list(map(_with_places, value)) if isinstance(value, list) else value


def _cwl_chains(workflow: Any, prefix: str) -> Iterator[str]:
    sources: dict[str, str] = {}  # What each scattered step goes through, by the step's ID.
    for step in getattr(workflow, "steps", ()):
        if "scatter" not in step.tool:
            yield from _cwl_chains(step.embedded_tool, f"{prefix}{cwl_name(step.id)}.")
        elif "when" not in step.tool and step.tool.get("scatterMethod") != "flat_crossproduct":
            first = keys if isinstance(keys := step.tool["scatter"], str) else keys[0]
            given = next(entry for entry in step.tool["in"] if entry["id"] == first)
            if isinstance(given.get("source"), str) and not given.keys() & {"pickValue", "linkMerge"}:
                sources[step.id] = given["source"]
    steps: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for step_id, source in sources.items():
        depth = 0
        while (maker := source.rpartition("/")[0]) in sources and depth < len(sources):
            source, depth = sources[maker], depth + 1
        steps[source].append((depth, prefix + cwl_name(step_id)))
    yield from ("\t".join(name for _, name in sorted(names)) for names in steps.values() if names[1:])
