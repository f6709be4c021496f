"""Commands that failed in a task's child processes. Only the task learns whether the job dealt with them."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from otel_wf.conventions import attributes as attr, journal_only
from otel_wf.incidents.manifest import redacted_launch
from otel_wf.recording.journal_state import JournalState
from otel_wf.recording.span import Span
from otel_wf.worker.command import Command
from otel_wf.worker.scope import TaskScope
from otel_wf.worker.start import Start
from otel_wf.worker.streams import StreamEnd


def left_to_the_task(command: Command) -> Span:
    """Its span, with all that the task needs to save it."""
    launch = redacted_launch(command.launch(), command.task.worker.redactor)
    described = json.dumps([asdict(launch), command.returncode, command.start.stamp_ns])
    return command.span.with_attributes({journal_only.LAUNCH: described})


def failed_in_children(task: TaskScope) -> Iterator[Command]:
    """In the order of their ends."""
    state = JournalState(Path(task.worker.assignment.folder, "journals", task.worker.journal_name)).read()
    spans = [s for s in (*state.finals.values(), *state.drafts()) if journal_only.LAUNCH in s.attributes]
    for span in sorted(spans, key=lambda span: span.end_ns or 0):
        if span.text(attr.TASK_ID) == task.span.span_id:
            launch, returncode, stamp_ns = json.loads(span.text(journal_only.LAUNCH) or "")
            ends = (launch[name] for name in ("stdin", "stdout", "stderr"))
            stdin, stdout, stderr = (StreamEnd(**end) for end in ends)
            command = Command(
                task,
                launch["argv"],
                launch["cwd"],
                launch["environment"],
                (stdin, stdout, stderr),
                launch["executable"],
            )
            command.span, command.start = span.without(attr.HANDLED), Start(stamp_ns)
            command.returncode, command.stderr_text = returncode, span.text(attr.STDERR_TAIL)
            yield command
