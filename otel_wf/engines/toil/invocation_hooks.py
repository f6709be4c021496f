"""Gathers a Toil run's parameters, the files that its leader imports, and those that it exports."""

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

from otel_wf.base.hooks import Call, Steps

parameters: dict[str, Any] = {}  # A CWL or WDL workflow's inputs.
imported: list[str] = []
exported: list[str] = []


def forget() -> None:
    for each in (parameters, imported, exported):
        each.clear()


def note_import(call: Call) -> Steps:
    yield
    if call.error is None:
        imported.append(place_of(call.argument("src_uri")))


def note_export(call: Call) -> Steps:
    yield
    if call.error is None:
        exported.append(place_of(call.argument("dst_uri")))


def note_cwl_inputs(call: Call) -> Steps:
    yield
    if call.error is None:
        store = call.argument("secret_store")  # Its stand-ins differ in each run, and the redactor's do not.
        parameters.update(_with_places(store.retrieve(call.result) if store else call.result))


def note_wdl_inputs(call: Call) -> None:
    parameters.update(call.argument("values_json"))


def own_options(options: Any) -> dict[str, Any]:
    """Return the options that a Python workflow has added to Toil's."""
    from toil.job import Job

    toils = {action.dest for action in Job.Runner.getDefaultArgumentParser()._actions}
    return {name: value for name, value in vars(options).items() if name not in toils}


def place_of(uri: str) -> str:
    """Return a local file's absolute path, and any other URL as it is."""
    parts = urlsplit(uri)
    return (
        uri
        if parts.scheme not in ("", "file")
        else os.path.abspath(unquote(parts.path) if parts.scheme else uri)
    )


def _with_places(value: Any) -> Any:
    if isinstance(value, Mapping) and value.get("class") in ("File", "Directory"):
        location = value.get("location", "_:")
        return value.get("contents") if location.startswith("_:") else place_of(location)
    if isinstance(value, Mapping):
        return {key: _with_places(each) for key, each in value.items()}
    return list(map(_with_places, value)) if isinstance(value, list) else value
