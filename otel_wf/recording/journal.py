"""A journal: what one process has begun and ended, on disk before the process can be killed.

A line is a checksum and a JSON list of the record's kind, the writer's time and the record's fields.
Records may be read twice or out of order without harm.
"""

import json
import time
import zlib
from typing import Any, NamedTuple, get_args

from otel_wf.recording.span import Attributes, Event, Link, Span
from otel_wf.recording.usage import CurvePoint


class Hello(NamedTuple):
    """A worker has started. The attributes are facts about its job."""

    attributes: Attributes


class Draft(NamedTuple):
    """A span as it stands. If no ``Final`` follows, this is what the leader closes."""

    span: Span


class Final(NamedTuple):
    span: Span


class UsageSoFar(NamedTuple):
    """An open span's usage so far, and the points of its curve since the last reading."""

    span_id: str
    attributes: Attributes
    points: tuple[CurvePoint, ...] = ()


class FileRead(NamedTuple):
    """A task has read a file from the engine's store, to ``path`` or as a stream."""

    task_id: str
    file_id: str
    path: str | None
    size_bytes: int | None
    mtime_ns: int | None = None  # Of the local copy, as it arrived.


class RelayedFile(NamedTuple):
    """A file of an incident, left in the engine's store by a worker that cannot see the run's folder."""

    incident_id: str
    name: str
    file_id: str


class Output(NamedTuple):
    """The last lines that a task has written to its logs, redacted."""

    task_id: str
    first_line: int  # How many came before them.
    lines: list[str]
    unfinished: str = ""


class Goodbye(NamedTuple):
    """The worker has finished, after this many records. The attributes are facts about its job."""

    records: int
    attributes: Attributes


Record = Hello | Draft | Final | UsageSoFar | FileRead | RelayedFile | Output | Goodbye
# As format 1 spells them.
_KINDS = {kind: kind.__name__ for kind in get_args(Record)} | {UsageSoFar: "Reading", RelayedFile: "Parcel"}
_NAMED = {name: kind for kind, name in _KINDS.items()}
_compact = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def encode(record: Record, time_ns: int | None = None) -> bytes:
    fields = record.span if isinstance(record, Draft | Final) else record
    body = _compact((_KINDS[type(record)], time_ns or time.time_ns(), *fields)).encode()
    return b"%08x %b\n" % (zlib.crc32(body), body)


def decode(line: bytes) -> tuple[int, Record] | None:
    """Read a line's time and record, or give None if it is damaged or of a later version's kind."""
    body = line[9:].rstrip(b"\n")
    if line[:8] != b"%08x" % zlib.crc32(body):
        return None
    try:
        name, time_ns, *fields = json.loads(body)
        return time_ns, _record(_NAMED[name], fields)
    except (ValueError, TypeError, KeyError):
        return None


def _record(kind: Any, fields: list[Any]) -> Any:
    """Make a record of its fields. JSON has turned the records among them into lists."""
    if kind in (Draft, Final):
        *plain, links, events, error = fields
        links, events = tuple(Link(*link) for link in links), tuple(Event(*event) for event in events)
        return kind(Span._make((*plain, links, events, error)))
    if kind is UsageSoFar:
        span_id, attributes, points = fields
        return UsageSoFar(span_id, attributes, tuple(CurvePoint(*point) for point in points))
    return kind(*fields)
