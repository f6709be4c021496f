"""A run as ``otel-wf runs`` lists it, and as the view ``runs`` holds it."""

import json
import time
from typing import NamedTuple

from otel_wf.base.units import NS_PER_S
from otel_wf.recording.invocation import Invocation
from otel_wf.recording.reader import Recording


class RunRow(NamedTuple):
    id: str
    workflow: str
    status: str
    engine: str
    start_time: float
    duration_s: float | None  # None for an import that has no times.
    leader_dead: bool
    trace_id: str | None
    path: str
    parent: str | None
    command: tuple[str, ...] | None
    parameters: str | None  # As JSON.
    revision: str | None
    revision_dirty: bool | None

    @staticmethod
    def of(recording: Recording, *, in_full: bool = True) -> "RunRow":
        """Describe a run. ``in_full`` adds what was run, which takes a reading of the run's spans."""
        info, state = recording.info, recording.state()
        ran = recording.invocation() if in_full else Invocation.of(())
        return RunRow(
            id=info.id,
            workflow=info.workflow,
            status=state.status,
            engine=info.engine,
            start_time=state.started_ns / NS_PER_S,
            duration_s=((state.ended_ns or time.time_ns()) - state.started_ns) / NS_PER_S or None,
            leader_dead=state.leader_dead,
            trace_id=state.trace_id,
            path=str(recording.folder.path),
            parent=info.parent,
            command=None if ran.command is None else tuple(ran.command),
            parameters=None if ran.parameters is None else json.dumps(ran.parameters),
            revision=ran.revision,
            revision_dirty=ran.is_dirty,
        )
