"""Finds incidents among the recorded runs."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

from otel_wf.errors import UserError
from otel_wf.incidents.manifest import MANIFEST_FILE
from otel_wf.recording.folder import RunFolder, list_runs

_MOST_NAMED = 10


def incident_folders(run: RunFolder) -> list[Path]:
    """The whole ones: a manifest is the last thing written."""
    found = (path.parent for path in run.incidents.glob(f"*/{MANIFEST_FILE}"))
    return sorted(folder for folder in found if not folder.name.startswith("."))


def find_incident(directory: Path, name: str) -> Path:
    """The folder of the incident with this ID, unique prefix or path, in any run under ``directory``."""
    path = Path(unquote(urlsplit(name).path) if name.startswith("file://") else name)  # As spans give it.
    for place in (path, path.parent) if path.name == MANIFEST_FILE else (path,):
        if name and os.path.isfile(place / MANIFEST_FILE):
            return Path(os.path.abspath(place))
    folders = [folder for run in list_runs(directory) for folder in incident_folders(run)]
    matches = [folder for folder in folders if folder.name == name]
    matches = matches or [folder for folder in folders if name and folder.name.startswith(name)]
    if not matches:
        raise UserError(
            f"no incident {name!r} in {directory}. `otel-wf incidents --all` lists them; "
            "set OTEL_WF_DIR if the runs are elsewhere."
        )
    if len(matches) > 1:
        shown = ", ".join(f"{m.name} (run {m.parent.parent.name})" for m in matches[:_MOST_NAMED])
        raise UserError(f"{name!r} fits {len(matches)} incidents: {shown}. Give more of the ID, or a path.")
    return matches[0]
