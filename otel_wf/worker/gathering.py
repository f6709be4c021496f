"""Takes from a command that has just failed all that only its process can tell."""

import json
import os
import sys
from collections.abc import Sequence

from otel_wf.base.quiet_files import tail_text
from otel_wf.conventions import attributes as attr, journal_only
from otel_wf.diagnosis.culprit import Culprit
from otel_wf.incidents.manifest import redacted_launch
from otel_wf.recording.span import Span
from otel_wf.redaction import Redactor
from otel_wf.shell.container_line import parse_container
from otel_wf.shell.launch import Launch, Stream
from otel_wf.worker.command import Command
from otel_wf.worker.failed_command import FailedCommand, Log, StartError, TaskInputs
from otel_wf.worker.scope import TaskScope
from otel_wf.worker.start import Start


def gathered(command: Command, others: Sequence[Command]) -> FailedCommand:
    """Freeze a command. ``others`` are the commands of its task that may have run at the same time."""
    task, pipeline, error = command.task, command.pipeline(), command.spawn_error
    first, own = pipeline[0], command.start
    is_beside = task.owns_process and not task.meter.others  # A monitor is no part of its task.
    facts = {
        attr.RESERVED_MEMORY: task.worker.assignment.reserved_bytes,
        attr.OOM_KILLS: None if task.in_fork else task.meter.usage().oom_kills,
        journal_only.STILL_RUNNING: list(map(task.worker.redactor.text, set(command.meter.running))) or None,
        journal_only.WORKER_RSS: command.worker_memory.rss_bytes if is_beside else None,
    }
    has_neighbours = task.has_neighbours(command.span.start_ns)
    beside = (each for each in others if (each.span.end_ns or sys.maxsize) > command.span.start_ns)
    return FailedCommand(
        command.span.with_attributes(facts),
        task.span,
        tuple(each.launch() for each in pipeline),
        command.returncode,
        Start(first.start.stamp_ns, {**own.files, **first.start.files}, {**own.names, **first.start.names}),
        inputs_of(task),
        command.tool,
        _stream_log(command, has_neighbours),
        StartError(type(error).__name__, str(error), _is_about_its_folder(command)) if error else None,
        tuple(command.stage_spans()),
        tuple(command.meter.exits.ended),
        tuple(each.span.span_id for each in pipeline[:-1]),
        first.stdin,
        has_neighbours,
        tuple(" ".join(each.argv) for each in beside),
        command.signalled_by_job,
        command.interrupted_by,
    )


def inputs_of(task: TaskScope) -> TaskInputs:
    files = task.files
    return TaskInputs(
        task.scratch,
        tuple(files.reads),
        tuple(files.staged),
        tuple(files.staged_empty),
        dict(files.stored_as),
        files.store_folder,
        dict(files.makers),
        task.own_words,
        dict(files.staged_links),
    )


def _stream_log(command: Command, has_neighbours: bool) -> Log:
    tail, stream = command.stderr_tail(), command.stderr
    end = command.stdout if stream.kind == "stdout" else stream
    is_inherited = end.kind == "inherit" and command.stderr_data is None
    if not (tail and is_inherited) or (command.tool and command.tool.stderr_path):
        return Log(None if tail is None else tail_text(tail))
    written_bytes = command.meter.totals.written_bytes
    if not written_bytes and not command.container:
        return Log("")
    has_grown_more = not (command.task.scratch or command.container) and len(tail) > written_bytes
    return Log(tail_text(tail), is_shared=has_grown_more or has_neighbours)


def _is_about_its_folder(command: Command) -> bool:
    error = command.spawn_error
    is_missing = isinstance(error, FileNotFoundError | NotADirectoryError) and not os.path.isdir(command.cwd)
    return is_missing and os.fsdecode(getattr(error, "filename", None) or "") != command.argv[0]


def packed(failed: FailedCommand, redactor: Redactor) -> str:
    """Give what the task's own process needs to save a command that failed in a child process."""
    launch = redacted_launch(failed.launch, redactor)
    return json.dumps([launch[:-1], failed.returncode, failed.start.stamp_ns, failed.culprit, failed.said])


def unpacked(span: Span, task: TaskScope) -> FailedCommand:
    launch, returncode, stamp_ns, culprit, said = json.loads(span.text(journal_only.FROM_CHILD) or "")
    argv, cwd, executable, environment, *streams = launch
    stdin, stdout, stderr = (Stream(*stream) for stream in streams)
    container = parse_container(argv, cwd)[0]
    launch = Launch(tuple(argv), cwd, executable, environment, stdin, stdout, stderr, container)
    failed = FailedCommand(span, task.span, (launch,), returncode, Start(stamp_ns), inputs_of(task))
    return failed._replace(stderr=Log(span.text(attr.STDERR_TAIL)), culprit=Culprit(*culprit), said=said)
