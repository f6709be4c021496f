"""A run's folder: where each file lives, and how a run is found. docs/architecture.md has the format."""

import contextlib
import json
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from otel_wf.base.errors import UserError
from otel_wf.base.guard import warn_once
from otel_wf.base.settings import DEFAULT_DIRECTORY, Settings
from otel_wf.conventions import attributes as attr
from otel_wf.recording.assignment import JOURNAL_SUFFIX
from otel_wf.recording.files import CannotRecord, make_folder, replace_file
from otel_wf.recording.span import SpanRef, Value, derived_span_id, new_span_id
from otel_wf.redaction import Redactor

FORMAT_VERSION = 2
FRAMES_SUFFIX = ".rec"
_RECORD_SUFFIXES = (".jsonl", FRAMES_SUFFIX)  # By format.
SPANS = "spans"
# A worker's own end of a span that had been closed on its behalf. Readers prefer it. It is not sent,
# because a back end would show the span twice.
CORRECTIONS = "corrections"
CURVES = "curves"
OUTPUTS = "output"
ROUTINE = "routine"  # Ends the name of a spans file that has no notable span.
INFO_FILE = "run.json"
IMPORT_PREFIX = "import-"  # Of the ID of a run that was imported.
_KEEPS_TEXT_FILE = "no-text"
_RESERVE_FILE, _RESERVE_BYTES = "reserve", 2**19
TO_BE_SENT_FILE = "to-be-sent"


class RunInfo(NamedTuple):
    id: str
    workflow: str
    engine: str
    resource: Mapping[str, Value] = {}  # The OTLP resource of all its telemetry.
    notes: tuple[str, ...] = ()  # What a reader should know, such as a figure the engine never records.
    created_ns: int = 0
    marker: str = ""  # It tells this folder from another at the same path.
    format: int = FORMAT_VERSION
    parent: str | None = None  # The run in which a job started this one.

    def span_attributes(self) -> dict[str, Value]:
        return {attr.RUN_ID: self.id, attr.WORKFLOW: self.workflow}


class RunFolder(NamedTuple):
    path: Path

    @property
    def journals(self) -> Path:
        return self.path / "journals"

    @property
    def incidents(self) -> Path:
        return self.path / "incidents"

    @property
    def blobs(self) -> Path:
        return self.path / "blobs"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    def keep_trace_state(self, settings: Settings) -> None:
        """TRACESTATE belongs on every span of the caller's trace, also when they are sent later."""
        if settings.tracestate and (caller := SpanRef.from_traceparent(settings.traceparent)):
            replace_file(self.file("tracestate", caller.trace_id, ""), os.fsencode(settings.tracestate))

    def trace_states(self) -> dict[str, str]:
        """Read the TRACESTATE of each start, by its trace's ID."""
        return {path.name[-32:]: os.fsdecode(path.read_bytes()) for path in self.files("tracestate", "")}

    @property
    def keeps_text(self) -> bool:
        """True if any part of the run was recorded with OTEL_WF_SEND_TEXT=0."""
        return (self.path / _KEEPS_TEXT_FILE).exists()

    def keep_reserve(self) -> None:
        """Hold some room on the disk, so that a run can record its end after a job has filled the rest."""
        with contextlib.suppress(CannotRecord):
            replace_file(self.path / _RESERVE_FILE, os.urandom(_RESERVE_BYTES))  # Zeros could be compressed.

    def release_reserve(self) -> None:
        with contextlib.suppress(OSError):
            (self.path / _RESERVE_FILE).unlink()

    def journal_names(self) -> list[str]:
        try:
            return sorted(name for name in os.listdir(self.journals) if name.endswith(JOURNAL_SUFFIX))
        except FileNotFoundError:
            return []

    def file(self, kind: str, writer: str, suffix: str) -> Path:
        """Give a writer's own file of one kind, so that two hosts never append to one."""
        return self.path / f"{kind}-{writer}{suffix}"

    def files(self, kind: str, suffix: str) -> list[Path]:
        """List all writers' files of one kind, oldest first."""
        return sorted(self.path.glob(f"{kind}-*{suffix}"))

    def records(self, kind: str) -> list[Path]:
        """List all writers' files of spans or curves, in any format, oldest first."""
        return [path for path in self.files(kind, "") if path.suffix in _RECORD_SUFFIXES]

    def raise_format(self) -> None:
        """Raise an older run's format before adding to it, so that no older release shows only a part."""
        if (info := self.info()).format < FORMAT_VERSION:
            self.describe(info._replace(format=FORMAT_VERSION))

    def describe(self, info: RunInfo, *, only_if_new: bool = False) -> None:
        content = json.dumps(info._asdict(), indent=1).encode()
        replace_file(self.path / INFO_FILE, content, only_if_new=only_if_new)

    def info(self) -> RunInfo:
        """Read the run's description. If it is damaged, a stand-in says so and the rest stays readable."""
        try:
            fields = json.loads((self.path / INFO_FILE).read_bytes())
            if fields["format"] > FORMAT_VERSION:
                raise UserError(
                    f"{self.path} has format {fields['format']}, and this otel-wf reads up to "
                    f"{FORMAT_VERSION}. Upgrade otel-wf."
                )
            fields["notes"] = tuple(fields["notes"])
            fields.setdefault("parent", None)
            return RunInfo(**{name: fields[name] for name in RunInfo._fields})
        except (OSError, ValueError, TypeError, KeyError):
            note = f"{self.path / INFO_FILE} is missing or damaged, so the workflow's name is unknown."
            return RunInfo(self.path.name, "unknown", "unknown", notes=(note,))

    def last_started_ns(self) -> int:
        """Say when the run was made, or last restarted."""
        starts = [path.stem.split("-")[1] for path in self.files("leader", ".json")]
        try:
            created_ns = self.info().created_ns
        except UserError:
            created_ns = 0
        return max([created_ns, *(int(start, 16) for start in starts)])


def new_writer_id() -> str:
    """Make an ID that sorts by time and is unique among hosts."""
    return f"{time.time_ns():016x}-{os.urandom(2).hex()}"


def create_run(directory: Path, info: RunInfo) -> RunFolder:
    """Make the run's folder, or join it if it exists. Safe when many processes do so at once."""
    folder = RunFolder(directory / info.id)
    try:
        ours = not directory.exists()
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        make_folder(folder.path)
        make_folder(folder.journals)
    except OSError as error:
        raise CannotRecord(folder.path, error) from error
    # A folder that was there before may be a project's own, so only the run's part of it is ignored.
    for place in (directory, folder.path) if ours else (folder.path,):
        replace_file(place / ".gitignore", b"*\n", only_if_new=True)
    info = info._replace(created_ns=info.created_ns or time.time_ns(), marker=new_span_id())
    folder.describe(info, only_if_new=True)
    return folder


def start_run(
    settings: Settings, run_id: str, workflow: str, engine: str, notes: Sequence[str] = ()
) -> RunFolder:
    """Make or join a run, with those of the settings that outlast this process."""
    for problem in settings.problems:
        warn_once(problem, problem)
    parent = settings.parent_run if settings.parent_run != run_id else None
    info = RunInfo(run_id, workflow, engine, _resource(engine, run_id, settings.otel), tuple(notes))
    folder = create_run(settings.directory, info._replace(parent=parent))
    if not settings.send_text:
        replace_file(folder.path / _KEEPS_TEXT_FILE, b"", only_if_new=True)
    if settings.sends and settings.otel.get("OTEL_TRACES_EXPORTER", "").lower() != "none":
        replace_file(folder.path / TO_BE_SENT_FILE, b"", only_if_new=True)
    return folder


def _resource(engine: str, run_id: str, otel: Mapping[str, str]) -> dict[str, Value]:
    """Make a run's OTLP resource. The service is the engine unless the standard variables say otherwise."""
    resource: dict[str, Value] = {attr.SERVICE_NAME: engine, attr.SERVICE_INSTANCE: run_id}
    for pair in Redactor(otel).text(otel.get("OTEL_RESOURCE_ATTRIBUTES", "").replace(",", " ,")).split(","):
        name, equals, value = pair.partition("=")
        if equals and name.strip():
            resource[name.strip()] = unquote(value.strip())
    resource[attr.SERVICE_NAME] = otel.get("OTEL_SERVICE_NAME", resource[attr.SERVICE_NAME])
    return resource


def state_directory() -> Path:
    """Return the user's own place for what cannot go in a run's folder."""
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "otel-wf")


def waiting_directory(directory: Path) -> Path:
    """Return where ``exec`` records a running command that must not see ``directory`` appear."""
    return state_directory() / derived_span_id(ascii(os.path.realpath(directory)))


def list_runs(directory: Path) -> list[RunFolder]:
    """Return the runs in a directory and those that wait to move there, oldest first."""
    try:
        places = [place for place in (directory, waiting_directory(directory)) if os.path.lexists(place)]
        found = [RunFolder(path) for place in places for path in place.iterdir() if _is_run(path)]
    except OSError as error:
        raise UserError(f"cannot list runs in {directory}: {error.strerror}") from error
    return sorted(found, key=RunFolder.last_started_ns)


def find_run(directory: Path, name: str | None) -> RunFolder:
    """Find the run with this ID, unique prefix or path. Without a name, find the latest."""
    if name and _is_run(Path(name)):
        return RunFolder(Path(name).absolute())
    for place in (Path(name), Path(name, DEFAULT_DIRECTORY)) if name else ():
        if os.path.isdir(place) and (inside := list_runs(place.absolute())):
            return _latest(inside)
    runs = list_runs(directory)
    if not runs and not name:
        raise UserError(
            f"no runs in {directory}. Run a workflow with TOIL_OTEL_ENDPOINT=local, try `otel-wf demo`, "
            "or set OTEL_WF_DIR to where the runs are."
        )
    if not name:
        return _latest(runs)
    matches = [run for run in runs if run.path.name == name]
    matches = matches or [run for run in runs if run.path.name.startswith(name)]
    if not matches:
        raise UserError(f"no run {name!r} in {directory}. `otel-wf runs` lists them.")
    if len(matches) > 1:
        raise UserError(f"{name!r} fits several runs: {', '.join(run.path.name for run in matches)}")
    return matches[0]


def _latest(runs: list[RunFolder]) -> RunFolder:
    """Pick the latest run that the user started. One that a job started is only a part of that."""
    names = {run.path.name for run in runs}
    return next((run for run in reversed(runs) if run.info().parent not in names), runs[-1])


def _is_run(path: Path) -> bool:
    return os.path.isfile(path / INFO_FILE) or (os.path.isdir(path) and any(RunFolder(path).records(SPANS)))
