"""The parts of Cromwell's metadata that are read. Any of them may have been left out when it was fetched."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import msgspec

from otel_wf.base.errors import UserError


class _Part(msgspec.Struct, rename="camel"):
    pass


class Fault(_Part):
    message: str = ""
    caused_by: list[Fault] = []


class ExecutionEvent(_Part):
    description: str = ""
    start_time: datetime | None = None


class Caching(_Part):
    hit: bool = False


class ProcessingEvent(_Part):
    cromwell_version: str | None = None


class Call(_Part):
    """One attempt at one shard of a call, which runs a task or a sub-workflow."""

    execution_status: str = ""
    backend_status: str | None = None
    shard_index: int = -1
    attempt: int = 1
    start: datetime | None = None
    end: datetime | None = None
    execution_events: list[ExecutionEvent] = []
    return_code: int | None = None
    failures: list[Fault] = []
    call_root: str | None = None
    command_line: str | None = None
    job_id: str | int | None = None
    docker_image_used: str | None = None
    inputs: dict[str, Any] = {}
    runtime_attributes: dict[str, Any] = {}
    call_caching: Caching = msgspec.field(default_factory=Caching)
    sub_workflow_id: str | None = None
    sub_workflow_metadata: Workflow | None = None

    def said(self, pattern: str) -> re.Match[str] | None:
        """Find the pattern in the first of its failures that has it."""
        return next(filter(None, (re.search(pattern, each) for each in messages(self.failures))), None)


class Workflow(_Part):
    id: str = ""
    workflow_name: str | None = None
    status: str | None = None
    start: datetime | None = None
    end: datetime | None = None
    calls: dict[str, list[Call]] = {}
    inputs: dict[str, Any] = {}
    failures: list[Fault] = []
    workflow_processing_events: list[ProcessingEvent] = []


def decoded(text: str) -> Workflow:
    try:
        found = msgspec.json.decode(text.strip(), type=Workflow | list[Workflow], strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"this is not metadata as Cromwell writes it: {error}.") from error
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise UserError(f"Cromwell's metadata is damaged or cut short: {error}. Fetch it again.") from error
    if isinstance(found, list) and len(found) != 1:
        raise UserError(f"it lists {len(found):,} workflows. Import the metadata of one at a time.")
    return found[0] if isinstance(found, list) else found


def messages(faults: Sequence[Fault]) -> Iterator[str]:
    """Give each innermost cause, after the message that it is the cause of."""
    for fault in faults:
        outer = "" if fault.message in ("", "Workflow failed") else fault.message.rstrip(": ") + ": "
        inner = list(messages(fault.caused_by))
        yield from (each if each in outer else outer + each for each in inner) if inner else [fault.message]
