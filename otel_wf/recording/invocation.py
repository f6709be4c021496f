"""What was run: a run's command, parameters, workflow, inputs and outputs, as its run spans hold them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from otel_wf.conventions import attributes as attr
from otel_wf.recording.span import Span


class RunFile(NamedTuple):
    size_bytes: int | None  # None for a URL, or a file that could not be read.
    checksum: str | None = None  # Of an input's first and last 32 KiB.


class Invocation(NamedTuple):
    """None means not recorded, as in a run of an earlier release."""

    command: Sequence[str] | None
    parameters: Mapping[str, Any] | None
    workflow_file: str | None
    workflow_checksum: str | None
    revision: str | None  # The git commit of the workflow's file.
    is_dirty: bool | None
    engine_version: str | None
    inputs: Mapping[str, RunFile] | None  # By path or URL, as is the next.
    outputs: Mapping[str, RunFile] | None

    @staticmethod
    def of(run_spans: Iterable[Span]) -> "Invocation":
        """Take each fact from the latest start that has it, since a restart may not read its inputs again."""
        said: dict[str, Any] = {}
        for span in sorted(run_spans, key=lambda span: span.start_ns):
            said.update(span.attributes)
        inputs, outputs = (
            {path: RunFile(*file) for path, file in json.loads(said[name]).items()} if name in said else None
            for name in (attr.RUN_INPUTS, attr.RUN_OUTPUTS)
        )
        workflow = (attr.WORKFLOW_FILE, attr.WORKFLOW_CHECKSUM, attr.REVISION, attr.REVISION_DIRTY)
        parameters = json.loads(said.get(attr.RUN_PARAMETERS, "null"))
        facts = (said.get(attr.RUN_COMMAND), parameters, *map(said.get, (*workflow, attr.ENGINE_VERSION)))
        return Invocation._make((*facts, inputs, outputs))
