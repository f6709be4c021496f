"""What an incident says about one failure. It is ``manifest.json`` in the incident's folder.

Paths are absolute and as the failing host saw them. Text is redacted, and bytes that are not UTF-8 are
carried as ``os.fsdecode`` does.
"""

import json
import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_type_hints

from otel_wf.base.errors import UserError
from otel_wf.conventions import causes
from otel_wf.diagnosis.failure import Failure
from otel_wf.recording.files import replace_file
from otel_wf.recording.usage import Usage
from otel_wf.redaction import Redactor
from otel_wf.shell.launch import Launch

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"
MOST_MANIFEST_BYTES = 64 * 2**20

InputState = Literal[
    "copied",  # As it was when the command started.
    "restored",  # Changed or deleted since, and taken from the engine's store.
    "changed",  # Changed since the start. The copy is the changed file.
    "missing",  # Deleted, and nowhere to be had.
    "listed",  # Not copied, by setting or because enough failures like this one have been saved.
    "over_limit",
    "withheld",  # It holds a secret.
]
_WHY_ABSENT = {
    "missing": "was deleted before it could be saved",
    "listed": "was only listed",
    "over_limit": "was over the size limit",
    "withheld": "may hold a secret",
}


class InputFile(NamedTuple):
    path: str
    state: InputState
    size_bytes: int | None = None
    mode: int = 0o644
    mtime_ns: int | None = None  # Tools compare an index's age with its file's.
    stored: str | None = None  # The copy, relative to the incident's folder.
    sha256: str | None = None
    source: str | None = None  # Where the original lives: a resolved path, or an ID in the engine's store.

    @property
    def why_absent(self) -> str:
        return _WHY_ABSENT.get(self.state, "was not saved")


class Program(NamedTuple):
    name: str
    path: str | None = None  # None inside a container, or if it was not found.
    sha256: str | None = None


class Host(NamedTuple):
    name: str
    cpu_model: str | None = None
    cpu_flags: tuple[str, ...] = ()
    platform: str | None = None


class Incident(NamedTuple):
    id: str
    run_id: str
    workflow: str
    step: str
    task_name: str
    time_ns: int
    host: Host
    cause: str = causes.UNKNOWN  # This, the signal and the program's name are the ``Failure``'s.
    scratch: str | None = None  # The task's own folder, which the engine has removed since.
    job_id: str | None = None  # The ID under which the job store holds the job.
    job_store: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    # The stages of a pipe of separately started commands, up to the one that failed. Most often there
    # is one. There is none when the task's own code failed.
    launches: tuple[Launch, ...] = ()
    program: Program | None = None  # The stage that failed, where that is known.
    candidates: tuple[Program, ...] = ()  # Otherwise, those that may have.
    exit_status: int | None = None  # As a shell gives it: 128+N for a signal.
    signal: str | None = None  # Also when a wrapper reported it as an exit status.
    stderr_tail: str | None = None
    stderr_path: str | None = None  # Where a wrapper inside the command sends stderr, as in WDL.
    exception: str | None = None  # With its traceback.
    usage: Usage = Usage()
    inputs: tuple[InputFile, ...] = ()
    folders: tuple[str, ...] = ()  # Folders that existed at the start, such as one for output.
    outputs: tuple[str, ...] = ()  # Files that the command made or was to make. They are not saved.
    absent_folders: tuple[str, ...] = ()  # Folders that it made or needed, and that were not there at first.
    partial_folders: tuple[str, ...] = ()  # Folders that it names, of which only named files are saved.
    unsaved_streams: tuple[str, ...] = ()  # Pipes that it was given to read: "stdin", or a path.
    start_error: str | None = None  # Why it could not be started.
    label: str | None = None
    read_only_folders: tuple[str, ...] = ()  # Those of its folders in which the job could make no file.
    inputs_known: bool = True  # False if the search for them was cut short.
    notes: tuple[str, ...] = ()
    format: int = FORMAT_VERSION

    @property
    def suspects(self) -> tuple[Program, ...]:
        return (self.program,) if self.program else self.candidates

    @property
    def is_hidden(self) -> bool:
        """True if the command passed, though a program in it failed."""
        return self.exit_status == 0 and self.cause != causes.MISSING_OUTPUT

    def with_programs(self, programs: Sequence[Program]) -> "Incident":
        """Name the program that failed, or all that may have."""
        only = programs[0] if len(programs) == 1 else None
        return self._replace(program=only, candidates=() if only else tuple(programs))

    def explained_by(self, failure: Failure) -> "Incident":
        known = {program.name: program for program in self.suspects}
        program = known.get(failure.program, Program(failure.program)) if failure.program else None
        others = () if program else self.suspects
        return self._replace(cause=failure.cause, signal=failure.signal, program=program, candidates=others)


def redacted_launch(launch: Launch, redactor: Redactor) -> Launch:
    environment, inside = redactor.environment(launch.environment), launch.container
    argv = redactor.arguments(launch.argv)
    inside = inside and inside._replace(command=redactor.arguments(inside.command))
    return launch._replace(argv=argv, environment=environment, container=inside)


def redacted_output(incident: Incident, redactor: Redactor) -> Incident:
    """Redact an incident's commands and texts again, since its inputs may have shown what is a secret."""
    launches = tuple(redacted_launch(launch, redactor) for launch in incident.launches)
    stderr, exception = (text and redactor.text(text) for text in (incident.stderr_tail, incident.exception))
    return incident._replace(launches=launches, stderr_tail=stderr, exception=exception)


def manifest_bytes(incident: Incident) -> bytes:
    return json.dumps(_as_json(incident), indent=1).encode()


def _as_json(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return {name: _as_json(part) for name, part in value._asdict().items()}
    return list(map(_as_json, value)) if isinstance(value, tuple) else value


@cache
def _fields_of(kind: type) -> list[tuple[str, Any, Any]]:
    """List a record's fields, each with its type and the kind of record that it holds, if it holds any."""
    return [
        (name, hint, next((each for each in (hint, *get_args(hint)) if hasattr(each, "_fields")), None))
        for name, hint in get_type_hints(kind).items()
    ]


def _from_json(kind: Any, given: Any) -> Any:
    """Make a record from its JSON object, and check each field's type. msgspec would expect a list."""
    import msgspec  # Workers only write manifests.

    if type(given) is list:
        return [_from_json(kind, each) for each in given]
    values = {}
    for name, hint, part in (field for field in _fields_of(kind) if field[0] in given):
        value = given[name] if part is None or given[name] is None else _from_json(part, given[name])
        try:
            values[name] = msgspec.convert(value, hint)
        except msgspec.ValidationError as error:
            raise ValueError(f"{name}: {error}") from error
    return kind(**values)


def write_manifest(folder: Path, incident: Incident) -> None:
    replace_file(folder / MANIFEST_FILE, manifest_bytes(incident))


def read_manifest(folder: Path) -> Incident:
    path = folder / MANIFEST_FILE
    try:
        if path.stat().st_size > MOST_MANIFEST_BYTES:
            raise UserError(f"{path} is larger than {MOST_MANIFEST_BYTES >> 20} MiB, so it is no manifest")
        return parse_manifest(path.read_bytes(), str(path))
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error


def parse_manifest(content: bytes, path: str) -> Incident:
    try:
        fields = json.loads(content)
        if fields["format"] > FORMAT_VERSION:
            raise UserError(f"{path} has format {fields['format']}; upgrade otel-wf to read it")
        return _checked(_from_json(Incident, fields))
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise UserError(f"{path} is damaged: {error}") from error


def _checked(incident: Incident) -> Incident:
    """Refuse an incident whose paths would lead out of the folder that a replay puts them under."""
    paths = [incident.scratch, incident.stderr_path, *incident.outputs, *(e.path for e in incident.inputs)]
    paths += (
        incident.folders + incident.absent_folders + incident.partial_folders + incident.read_only_folders
    )
    for launch in incident.launches:
        if not launch.argv:
            raise ValueError("it has an empty command")
        paths += (launch.cwd, launch.stdin.path, launch.stdout.path, launch.stderr.path)
        paths += [mount.source for mount in launch.container.mounts] if launch.container else []
    for path in paths:
        if path is not None and (not path.startswith("/") or ".." in path.split("/") or "\0" in path):
            raise ValueError(f"the path {path!r} leaves its folder")
    for entry in incident.inputs:
        if entry.stored is not None and (os.path.isabs(entry.stored) or ".." in entry.stored.split("/")):
            raise ValueError(f"the path {entry.stored!r} leaves its folder")
    if not re.fullmatch(r"[\w-]{1,64}", incident.id):
        raise ValueError(f"{incident.id!r} is not an incident's ID")
    times_ns = (incident.time_ns, *(abs(entry.mtime_ns or 0) for entry in incident.inputs))
    if not all(0 <= each < 2**63 for each in times_ns):
        raise ValueError("it has an impossible time")
    return incident
