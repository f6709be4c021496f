"""Diagnoses a failed task from what its engine has left behind, and saves its incident.

The engine's folders are only read. Only what the engine staged for the task is saved: a path that a script
or a log merely names may lead anywhere.
"""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, islice
from pathlib import PurePath
from typing import NamedTuple, TypeVar

from otel_wf.base.quiet_files import file_tail, status_of, tail_text
from otel_wf.base.settings import SavePolicy
from otel_wf.base.text import counted, one_line
from otel_wf.base.units import NS_PER_S, format_duration
from otel_wf.conventions import attributes as attr, causes, journal_only
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.failure import Failure
from otel_wf.diagnosis.rules import diagnose, reconsidered
from otel_wf.incidents.manifest import Host, Incident, InputFile, InputState
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.incident_links import with_incident
from otel_wf.recording.journal import FileRead
from otel_wf.recording.resolve.failures import failing_as, for_recording, with_failure
from otel_wf.recording.span import Span, Value
from otel_wf.redaction import Redactor
from otel_wf.schedulers import NAMES, scheduler_named
from otel_wf.shell.launch import Launch
from otel_wf.shell.named_paths import MOST_FILES, SYSTEM_FOLDERS, is_within_any, named_paths
from otel_wf.worker.command import command_span, status_facts
from otel_wf.worker.failed_command import FailedCommand, Log, TaskInputs
from otel_wf.worker.inputs import Found, Wanted
from otel_wf.worker.made_files import files_made, missing_output_facts
from otel_wf.worker.related_files import Folders
from otel_wf.worker.saver import IncidentSaver, ended_export, incident_of_command
from otel_wf.worker.start import Start
from otel_wf.worker.symptoms import examined, with_input_faults
from otel_wf.worker.tool import Tool

Maker = TypeVar("Maker")
_MOST_NAMED = 3
_AFTERWARDS = "This was saved afterwards, from the task's work folder. Its environment was not recorded."
# What the task's span says of it that the rules need, which read its command's span.
_OF_THE_TASK = (
    *(attr.REQUEST_MEMORY, attr.REQUEST_WALLTIME, attr.RSS_PEAK),
    *(attr.HOST_CPU, attr.BATCH_SYSTEM, attr.BATCH_JOB_ID),
)


class WorkFolder(NamedTuple):
    """A task's own folder, as its engine's reader has understood it."""

    path: str
    launch: Launch  # It runs the task's script again, without the engine.
    start_ns: int  # By the file system's clock, as is the next.
    end_ns: int
    inputs: Mapping[str, str]  # Where each staged file or folder is read, by where the task saw it.
    own_files: Sequence[str] = ()  # Scripts and data that it needs beside its inputs.
    makers: Mapping[str, str] = {}  # The names of the tasks that wrote its inputs, by where those are read.
    image: str | None = None  # Of the container in which it ran.
    variables: Mapping[str, str] = {}  # Those that the workflow set, which may be secrets.
    program_folders: Sequence[str] = ()  # Those that the workflow added to PATH.
    engines_files: str = "$^"  # A pattern for the names of the files that the engine itself puts there.
    notes: Sequence[str] = ()  # What a replay lacks.


class Remains(NamedTuple):
    """All that is left of a failed task, beside its row."""

    command: tuple[str, ...] = ()
    stderr: str | None = None
    folder: WorkFolder | None = None
    batch_log: str | None = None
    missing_output: str | None = None  # The engine's complaint.
    facts: Mapping[str, Value | None] = {}  # More attributes for the rules.
    evidence: Sequence[str] = ()  # What the engine said, and what could not be read.


def modified_ns(folder: str, name: str) -> int | None:
    return status.st_mtime_ns if (status := status_of(os.path.join(folder, name))) else None


def maker_of(path: str, by_folder: Mapping[str, Maker]) -> Maker | None:
    """Find the task in whose folder a path lies."""
    return next(filter(None, (by_folder.get(str(folder)) for folder in PurePath(path).parents)), None)


def stderr_in(path: str, command: Sequence[str] = (), script_name: str = "") -> str | None:
    """Read the end of a log, unless it is a link. A shell's own lines get its name, as in a replay."""
    tail = None if os.path.islink(path) else file_tail(path)
    return None if tail is None else signed_by_shell(tail_text(tail), command, script_name)


def signed_by_shell(text: str, command: Sequence[str], script_name: str) -> str:
    if "-c" not in command:
        return text
    return re.sub(rf"(?m)^(?:/.*?/)?{re.escape(script_name)}(?=: )", lambda _: command[0], text)


def why_unread(folder: str | None) -> str:
    """Say why a task's work folder was not read."""
    how = "No work folder is named for it"
    if folder and os.path.exists(folder):
        how = f"{folder} does not hold its script"
    elif folder:
        how = f"Its work folder is {_whereabouts(folder)}, {folder}"
    return f"{how}, so its files were not read and there is no replay."


def notes_on_unread(folders: Sequence[str | None]) -> Iterator[str]:
    """Count the work folders that could not be read, by the reason."""
    for how, group in groupby(sorted(filter(None, folders), key=_whereabouts), _whereabouts):
        alike = list(group)
        yield f"Not read, as {how}: {counted(len(alike), 'work folder')}, such as {one_line(alike[0])}"


def _whereabouts(folder: str) -> str:
    return "in a bucket" if "://" in folder else "gone, or not on this machine"


def explained(task: Span, remains: Remains, run: RunFolder, policy: SavePolicy) -> list[Span]:
    """Give a failed task's span with its cause, then those of its command and of saving its incident."""
    redactor, folder = Redactor(os.environ), remains.folder
    if folder:
        redactor.learn_environment(folder.variables)
        task = task.with_attributes({attr.TASK_FOLDER: folder.path})
    launch = folder.launch if folder else Launch(remains.command or ("sh",), "/")
    # The rules get the user's own script, without what a replay runs before it.
    is_inside = launch.container and launch.container.command == remains.command
    plain = launch if is_inside else launch._replace(argv=remains.command or launch.argv, container=None)
    if folder and folder.program_folders and not is_inside:
        plain = plain._replace(environment={"PATH": os.pathsep.join(folder.program_folders)})
    status = task.integer(attr.EXIT_CODE)
    span = command_span(task, plain, redactor, task.start_ns).ended(task.end_ns or 0, "failed")
    span = span.with_attributes({name: task.attributes.get(name) for name in _OF_THE_TASK})
    span = span.with_attributes({**status_facts(status), **_redacted(remains.facts, redactor)})
    if complaint := remains.missing_output:
        span = span.with_attributes(missing_output_facts(complaint, _made(folder), redactor))
    failed = FailedCommand(span, task, (plain,), status, Start(0), stderr=Log(remains.stderr))
    more = list(remains.evidence)
    if folder:
        files = _input_files(folder)
        failed = _examined(failed, folder, files, redactor)
        more += _newer_inputs(files, folder.end_ns)
    else:
        stderr = remains.stderr and redactor.text(remains.stderr)
        span = span.with_attributes({attr.STDERR_TAIL: stderr or None, journal_only.RELAYS_SIGNALS: True})
        unknown = () if remains.command else (attr.COMMAND_ARGS,)
        failed = failed._replace(span=span.without(attr.WORKING_DIRECTORY, *unknown))
    failure = _failure(failed.span, remains, redactor)
    if failure.cause in (causes.KILLED, causes.UNKNOWN) and attr.CAUSE in task.attributes:
        known = Failure.of(task.attributes)  # The engine's reader knows better.
        failure = failure._replace(cause=known.cause, evidence=known.evidence, advice=known.advice)
    if failure.cause in (causes.KILLED, causes.OUT_OF_MEMORY) and attr.RSS_PEAK not in task.attributes:
        more.append("Its memory was never measured.")
    failure = failure._replace(evidence=(*failure.evidence, *map(redactor.text, more)))
    span, others = with_failure(failed.span, failure), []
    if folder and policy.mode != "off":
        span, export = with_incident(span, task, run, time.time_ns())
        failed = failed._replace(span=span, task=task, launches=(launch,))
        host = Host(task.text(attr.HOST) or "unknown", task.text(attr.HOST_CPU))
        incident = incident_of_command(failed, {}, host, redactor).explained_by(failure)
        find = partial(_found, folder, plain, files)
        incident = IncidentSaver(run, task, policy, redactor, None).save(incident, find)
        at_its_end = export._replace(start_ns=span.end_ns or 0, end_ns=span.end_ns)
        others.append(ended_export(at_its_end, incident))
    task = failing_as(span, onto=task)
    return [for_recording(each) for each in (task, *([span] if remains.command else ()), *others)]


def _redacted(facts: Mapping[str, Value | None], redactor: Redactor) -> dict[str, Value | None]:
    return {name: redactor.text(fact) if isinstance(fact, str) else fact for name, fact in facts.items()}


def _made(folder: WorkFolder | None) -> list[str]:
    if folder is None:
        return []

    def is_its(path: str) -> bool:
        is_engines = re.fullmatch(folder.engines_files, os.path.relpath(path, folder.launch.cwd))
        return not is_engines and not is_within_any(path, folder.inputs)

    return files_made(folder.launch.cwd, folder.start_ns, is_its)


def _examined(
    failed: FailedCommand, folder: WorkFolder, files: Sequence[Wanted], redactor: Redactor
) -> FailedCommand:
    """Apply what a live task's failure gets. An input that is newer than the failure shows nothing of it."""
    reads = [
        FileRead(failed.task.span_id, each.entry.source or path, path, each.entry.size_bytes)
        for each in files
        if (path := each.readable) and is_within_any(each.entry.path, folder.inputs)
        if (each.entry.mtime_ns or 0) <= folder.end_ns
    ]
    staged = [read.path or "" for read in reads]
    makers = {path: redactor.text(name) for path, name in folder.makers.items()}
    inputs = TaskInputs(folder.path, reads, staged, makers=makers)
    failed = failed._replace(start=Start(folder.start_ns), inputs=inputs, tool=Tool(lambda _: False))
    failed = with_input_faults(examined(failed, redactor, {}), redactor)
    # These two would be facts about this machine today.
    return failed._replace(span=failed.span.without(attr.SEARCH_PATH, attr.FILE_SYSTEM))


def _failure(command: Span, remains: Remains, redactor: Redactor) -> Failure:
    """Apply the rules, first to the command and then to what a scheduler wrote in the job's log."""
    failure = diagnose(Facts.of(command.attributes))
    verdicts = (each.verdict_in(remains.batch_log or "") for each in map(scheduler_named, NAMES) if each)
    if verdict := next(filter(None, verdicts), None):
        failure = reconsidered(failure, Facts.of({**command.attributes, **_redacted(verdict, redactor)}))
    if failure.cause == causes.UNKNOWN:
        return Failure(causes.UNKNOWN, ("No exit status is known for it.",), failure.advice)
    needs_its_files = failure.is_crash or (failure.cause == causes.EXIT_STATUS and not remains.stderr)
    if needs_its_files and not remains.folder:
        advice = "Read its stderr, or import it again where its work folder can be read."
        return failure._replace(advice=advice)
    if failure.cause == causes.MISSING_OUTPUT and not remains.folder:  # Nobody has looked at what it made.
        return failure._replace(evidence=failure.evidence[:1])
    return failure


def _newer_inputs(files: Sequence[Wanted], end_ns: int) -> Iterator[str]:
    newer = {each.readable: then for each in files if (then := each.entry.mtime_ns or 0) > end_ns}
    for path, changed_ns in islice(newer.items(), _MOST_NAMED):
        delay = format_duration((changed_ns - end_ns) / NS_PER_S)
        yield f"{path} is newer than the failure by {delay}, so it may not be what the task read."
    if (more := len(newer) - _MOST_NAMED) > 0:
        yield f"The same holds for {counted(more, 'more input')}."


def _input_files(folder: WorkFolder) -> list[Wanted]:
    """List the task's own files, its staged files, and those in its staged folders."""

    def places() -> Iterator[tuple[str, str]]:
        yield from ((path, path) for path in folder.own_files)
        for place, source in folder.inputs.items():
            below = Folders().entries_below(source) if os.path.isdir(source) else [source]
            yield from ((place + path[len(source) :], path) for path in below if not os.path.isdir(path))

    return [_wanted(place, source, folder) for place, source in islice(places(), MOST_FILES)]


def _wanted(place: str, source: str, folder: WorkFolder) -> Wanted:
    origin = os.path.realpath(source)
    if not os.path.isfile(source):
        return Wanted(InputFile(place, "missing", source=origin))
    status = os.stat(source)
    # A copy in the task's own folder was made after the task had begun.
    since_ns = folder.end_ns if is_within_any(origin, [os.path.realpath(folder.path)]) else folder.start_ns
    state: InputState = "changed" if status.st_mtime_ns > since_ns else "copied"
    entry = InputFile(place, state, status.st_size, status.st_mode & 0o777, status.st_mtime_ns, source=origin)
    return Wanted(entry, source)


def _found(
    folder: WorkFolder, plain: Launch, files: Sequence[Wanted], incident: Incident, own_only: bool
) -> Found:
    own = [folder.path, *folder.own_files, *SYSTEM_FOLDERS]
    others = [path for path in named_paths(plain) if not is_within_any(path, own) and os.path.isfile(path)]
    notes = [_AFTERWARDS, *folder.notes]
    if folder.image and not folder.launch.container:
        notes.append(f"It ran in the image {folder.image}, and a replay runs it outside.")
    if others and not own_only:
        notes.append(f"Not staged for the task, and so not saved: {one_line(', '.join(others), 500)}")
    if len(files) >= MOST_FILES:
        notes.append(f"Only the first {MOST_FILES:,} input files are listed.")
    staged_folders = (place for place, source in folder.inputs.items() if os.path.isdir(source))
    folders = dict.fromkeys((*staged_folders, *map(os.path.dirname, folder.own_files)))
    return incident._replace(folders=tuple(folders), notes=tuple(notes)), files
