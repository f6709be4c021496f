"""What shrinking has made of an incident. It is ``shrunk.json``, beside the new incident's manifest."""

import json
from pathlib import Path
from typing import TypeVar

import msgspec

from otel_wf.base.errors import UserError
from otel_wf.base.text import counted
from otel_wf.base.units import format_size
from otel_wf.conventions import causes
from otel_wf.incidents.manifest import Incident
from otel_wf.recording.files import replace_file

SHRUNK_FILE = "shrunk.json"
_Stored = TypeVar("_Stored")
_WHY_NOT = {
    causes.OUT_OF_MEMORY: "it ran out of memory, and a replay has none of the job's limits",
    causes.TIME_LIMIT: "it passed a time limit, and a replay has none of the job's limits",
    causes.DISK_FULL: "it filled a disk, and a replay has none of the job's limits",
    causes.KILLED: "it was killed from outside",
    causes.CANCELLED: "it was cancelled",
    causes.NODE_LOST: "its node was lost",
    causes.COMMAND_NOT_FOUND: "its program was not found, whatever the inputs hold",
    causes.MISSING_OUTPUT: "the command passed, and only its engine can tell that an output is missing",
}


class Content(msgspec.Struct, frozen=True):
    """What a file holds. A file that cannot be cut has no count of records."""

    records: int | None = None
    samples: int | None = None
    excerpt: str = ""  # Its first records, as text.


class ShrunkInput(msgspec.Struct):
    format: str | None
    bytes_before: int | None
    before: Content
    after: Content


class Shrunk(msgspec.Struct):
    original: str  # The ID of the incident that was shrunk.
    inputs: dict[str, ShrunkInput] = {}  # All of the original's, by their paths.
    tries: int = 0
    minimal: bool = False
    version: str | None = None  # What the failed program says of itself.
    backtrace: str | None = None
    only_listed: set[str] = set()  # The inputs that only another file named, before any list was cut.


def why_not_shrinkable(incident: Incident) -> str | None:
    """Say why smaller inputs cannot be seen to keep this failure, if that is so."""
    why = _WHY_NOT.get(incident.cause)
    if not incident.launches:
        why = why or "the job failed in its own code, so there is no command to run"
    elif incident.start_error:
        why = why or "its command could not start, whatever the inputs hold"
    elif not incident.inputs:
        why = why or "it has no input files" + "".join(f"; {s} was a pipe" for s in incident.unsaved_streams)
    return why


def write_stored(path: Path, value: msgspec.Struct) -> None:
    # msgspec's own JSON cannot carry a path that is not UTF-8.
    replace_file(path, json.dumps(msgspec.to_builtins(value)).encode())


def read_stored(path: Path, kind: type[_Stored]) -> _Stored | None:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), kind) if path.exists() else None
    except (ValueError, msgspec.MsgspecError) as error:
        raise UserError(f"{path} is damaged: {error}. Remove its folder, and shrink again.") from error


def change_in(each: ShrunkInput, size_bytes: int | None) -> str:
    """Say what has become of an input that is still there, and now has ``size_bytes``."""
    before, after = each.before, each.after
    if before.records is None:  # It may be an index that was made again.
        return format_size(size_bytes)
    if (before.records, before.samples) == (after.records, after.samples):
        return f"whole, with {counted(before.records, 'record')}"
    change = f"{counted(before.records, 'record')} to {after.records:,}"
    if before.samples and after.samples != before.samples:
        change += f" and {counted(before.samples, 'sample')} to {after.samples:,}"
    return change


def tries(count: int) -> str:
    return "1 try" if count == 1 else f"{count:,} tries"
