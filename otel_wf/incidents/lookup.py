"""Finds incidents among the recorded runs."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from otel_wf.base.errors import UserError
from otel_wf.conventions import spans as kinds
from otel_wf.diagnosis.failure import Failure
from otel_wf.incidents.from_spans import rebuilt
from otel_wf.incidents.manifest import MANIFEST_FILE, Incident, read_manifest
from otel_wf.recording.folder import INFO_FILE, RunFolder, list_runs
from otel_wf.recording.reader import Recording
from otel_wf.recording.resolve.failures import UnsavedIncident
from otel_wf.recording.run_facts import AskAboutJobs

_MOST_NAMED = 10


class Located(NamedTuple):
    incident: Incident  # With the cause that its run gives now.
    home: Path
    unsaved: UnsavedIncident | None = None  # A killed worker's, before anything has folded its journal.


def incident_folders(run: RunFolder) -> list[Path]:
    found = (path.parent for path in run.incidents.glob(f"*/{MANIFEST_FILE}"))
    return sorted(folder for folder in found if not folder.name.startswith("."))


def may_have_incidents(run: RunFolder, prefix: str = "") -> bool:
    """True if the run has a saved incident whose ID begins so, or a journal that may hold an unsaved one."""
    return any(folder.name.startswith(prefix) for folder in incident_folders(run)) or bool(
        run.journal_names()
    )


def incidents_of(
    recording: Recording, complain: Callable[[str], None], prefix: str = ""
) -> Iterator[Located]:
    """Yield the run's incidents whose ID begins with ``prefix``, and complain of damaged ones."""
    run = recording.folder
    folders = [folder for folder in incident_folders(run) if folder.name.startswith(prefix)]
    failed = recording.spans(kinds.SUBPROCESS, kinds.TASK, failed_only=True)
    failures = {
        failure.incident: failure for span in failed if not (failure := Failure.of(span.attributes)).secondary
    }
    for folder in folders:
        try:
            incident = read_manifest(folder)
        except UserError as error:
            complain(str(error))
        else:
            yield Located(
                incident.explained_by(failures[incident.id]) if incident.id in failures else incident, folder
            )
    for unsaved in (unsaved for each in recording.resolutions for unsaved in each.unsaved):
        incident = rebuilt(unsaved.task, unsaved.command)
        if incident.id.startswith(prefix) and (home := run.incidents / incident.id) not in folders:
            yield Located(incident, home, unsaved)


def find_incident(directory: Path, name: str, ask: AskAboutJobs | None = None) -> Located:
    """Find an incident by its ID, a unique prefix or its path, in any run under ``directory``."""
    path = Path(unquote(urlsplit(name).path) if name.startswith("file://") else name)  # As spans give it.
    path = Path(os.path.abspath(path.parent if path.name == MANIFEST_FILE else path))
    in_a_run = path.parent.name == "incidents" and (path.parent.parent / INFO_FILE).exists()
    if name and not in_a_run and os.path.isfile(path / MANIFEST_FILE):
        return Located(read_manifest(path), path)
    runs, prefix = ([RunFolder(path.parent.parent)], path.name) if in_a_run else (list_runs(directory), name)
    complaints: list[str] = []
    recordings = (Recording(run, ask) for run in runs if prefix and may_have_incidents(run, prefix))
    matches = [found for each in recordings for found in incidents_of(each, complaints.append, prefix)]
    matches = [found for found in matches if found.home.name == prefix] or matches
    if not matches:
        hint = "`otel-wf incidents --all` lists them; set OTEL_WF_DIR if the runs are elsewhere."
        raise UserError(complaints[0] if complaints else f"no incident {name!r} in {directory}. {hint}")
    if len(matches) > 1:
        shown = ", ".join(f"{m.home.name} (run {m.home.parent.parent.name})" for m in matches[:_MOST_NAMED])
        raise UserError(f"{name!r} fits {len(matches)} incidents: {shown}. Give more of the ID, or a path.")
    return matches[0]
