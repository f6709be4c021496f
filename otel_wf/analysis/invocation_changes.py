"""Says how what was run differs between two runs. What either did not record is not compared."""

import json
from collections.abc import Iterator

from otel_wf.base.text import counted, one_line
from otel_wf.base.units import format_size
from otel_wf.recording.invocation import Invocation, RunFile

_MOST_NAMED = 10


def invocation_changes(before: Invocation, after: Invocation) -> list[str]:
    found = [*_parameters(before, after), *_inputs(before, after)]
    more = (
        [f"and {counted(len(found) - _MOST_NAMED, 'more parameter or input')}"] if found[_MOST_NAMED:] else []
    )
    return [*found[:_MOST_NAMED], *more, *_workflow(before, after)]


def compared_parts(before: Invocation, after: Invocation) -> list[str]:
    """Name what both runs recorded, which alone can be said not to have changed."""
    parts = {
        "parameters": "parameters",
        "workflow_checksum": "workflow file",
        "engine_version": "engine version",
    }
    found = [words for part, words in parts.items() if getattr(before, part) and getattr(after, part)]
    shared = (before.inputs or {}).keys() & (after.inputs or {}).keys()
    is_checked = shared and all(
        each and each[path].checksum for path in shared for each in (before.inputs, after.inputs)
    )
    return [*found, *(["input files"] if is_checked and before.inputs == after.inputs else [])]


def _parameters(before: Invocation, after: Invocation) -> Iterator[str]:
    old, new = before.parameters, after.parameters
    for name in {**new, **old} if old is not None and new is not None else ():
        was, now = (
            json.dumps(each[name], ensure_ascii=False) if each and name in each else "not set"
            for each in (old, new)
        )
        if was != now:
            yield f"parameter {name}: {one_line(was, 120)} → {one_line(now, 120)}"


def _inputs(before: Invocation, after: Invocation) -> Iterator[str]:
    """Describe changed inputs. One that only one run has shows in a parameter, or was not needed again."""
    for path, now in (after.inputs or {}).items():
        was = (before.inputs or {}).get(path, RunFile(None))
        if was.size_bytes is not None and now.size_bytes is not None and was != now:
            sizes = f"{format_size(was.size_bytes)} → {format_size(now.size_bytes)}"
            how = "other content" if was.size_bytes == now.size_bytes else sizes
            yield f"input {path} has changed: {how}"


def _workflow(before: Invocation, after: Invocation) -> Iterator[str]:
    if before.workflow_checksum and after.workflow_checksum not in (None, before.workflow_checksum):
        yield f"workflow file {after.workflow_file} has changed"
    if before.revision and after.revision and before.revision != after.revision:
        yield f"git commit: {before.revision[:10]} → {after.revision[:10]}"
    if before.engine_version and after.engine_version not in (None, before.engine_version):
        yield f"engine version: {before.engine_version} → {after.engine_version}"
