"""Finds the user's own path for a file that an engine has staged or a container has mounted."""

import os
from collections.abc import Iterator

from otel_wf.shell.launch import Container
from otel_wf.shell.named_paths import is_within
from otel_wf.worker.failed_command import TaskInputs


def origin_of(inputs: TaskInputs, path: str) -> str:
    """Give the user's own path, or else the ID in the engine's store, which leads to the file's maker."""
    known = (read.file_id for read in inputs.reads if path in (read.path, read.file_id))
    file_id, store = next(known, None) or inputs.stored_as.get(os.path.realpath(path)), inputs.store_folder
    if file_id is None:
        return os.path.realpath(path) if inputs.scratch else path
    real = os.path.realpath(os.path.join(store or "", file_id))  # An imported file may be a link.
    return real if store and not is_within(real, os.path.realpath(store)) else file_id


def user_paths(text: str, inputs: TaskInputs, container: Container | None, named: list[str]) -> Iterator[str]:
    """Yield each staged or mounted path that the text holds, a tab, and what the user would call it."""
    staged = (*named, *(read.path for read in inputs.reads if read.path)) if inputs.scratch else ()
    places = {path: path for path in staged if path in text and os.path.isfile(path)}
    places.update({each.target.rstrip("/"): each.source for each in (container.mounts if container else ())})
    for seen, place in places.items():
        if seen and seen in text:
            origin = origin_of(inputs, place)
            is_gone = not os.path.isabs(origin) or (
                inputs.scratch and is_within(origin, os.path.realpath(inputs.scratch))
            )
            if not is_gone and origin != seen:
                yield f"{seen}\t{origin}"
            elif is_gone and seen != place and seen != "/tmp":
                yield f"{seen}\t…" + ("" if os.path.isdir(place) else f"/{os.path.basename(seen)}")
