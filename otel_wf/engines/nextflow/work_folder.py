"""Reads a Nextflow task's work folder after the task has ended, for a live run and an import alike."""

import os
import re
from collections.abc import Callable, Mapping
from itertools import islice

from otel_wf.base.quiet_files import as_script, small_content
from otel_wf.base.text import one_line
from otel_wf.base.units import KIB, NS_PER_S, parse_duration
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.engines.nextflow.attempts import Attempt, step_and_label
from otel_wf.engines.nextflow.log import RunLog
from otel_wf.engines.nextflow.rules import OVER_TIME
from otel_wf.engines.nextflow.trace import row_of, task_in
from otel_wf.engines.nextflow.wrapper import SCRIPT_FILE, Wrapper, command_of
from otel_wf.importing.cells import Row
from otel_wf.importing.work_folders import (
    Remains,
    WorkFolder,
    maker_of,
    modified_ns,
    signed_by_shell,
    stderr_in,
    why_unread,
)
from otel_wf.recording.records import TaskRecord
from otel_wf.redaction import Redactor
from otel_wf.shell.named_paths import MOST_FILES
from otel_wf.worker.related_files import Folders

LookAt = Callable[[str], tuple[int, int] | None]
_TIME_LIMIT = r"exceeded running time limit \(((?:[\d.]+(?:ms|[dhms]) ?)+)\)"
_SIGNALLED = 128
_CLOCKS_AGREE_NS = 120 * NS_PER_S
_TRACE_UNITS = {"%cpu": 0.1, "peak_rss": KIB, "rss": KIB}  # Where .command.trace differs from a raw trace.


def times_in(folder: str) -> tuple[int | None, int | None]:
    """Give when the task began and ended on its node, by the marks that its wrapper left."""
    return modified_ns(folder, ".command.begin"), modified_ns(folder, ".exitcode")


def state_of(source: str) -> tuple[int, int] | None:
    """Give the size of an input file or folder and when it last changed, unless it has gone."""
    paths = islice(Folders().entries_below(source), MOST_FILES) if os.path.isdir(source) else [source]
    try:
        found = [os.stat(path) for path in paths if not os.path.isdir(path)]
    except OSError:
        return None
    return sum(each.st_size for each in found), max((each.st_mtime_ns for each in found), default=0)


def record_of(
    attempt: Attempt, wrapper: Wrapper | None, redactor: Redactor, look_at: LookAt = state_of
) -> TaskRecord:
    """Make an attempt's record from the log, its row and its folder. Only a traced task has usage."""
    task = task_in(attempt.row | (_measured(wrapper.folder) if wrapper else {}))
    if wrapper:
        states, end_ns = list(map(look_at, wrapper.staged.values())), times_in(wrapper.folder)[1] or 0
        sizes = [size for size, changed_ns in filter(None, states) if changed_ns <= end_ns]
        task = task._replace(
            **{f"requested_{name}": asked for name, asked in wrapper.request._asdict().items() if asked},
            input_bytes=sum(sizes) if sizes and len(sizes) == len(states) else task.input_bytes,
            container_image=wrapper.image or task.container_image,
        )
    step, label = step_and_label(name := redactor.text(attempt.name))
    return task._replace(
        name=name,
        step=step,
        label=label,
        status=kinds.FAILED if attempt.has_failed else kinds.SUCCEEDED,
        job_id=redactor.text(attempt.job_id),
        attempt=attempt.number,
        exit_code=attempt.exit_code,
        cached=attempt.is_cached,
        handled=attempt.is_ignored or None,
        work_folder=attempt.folder,
        batch_system=attempt.batch_system,
        batch_id=attempt.batch_id,
        container_image=task.container_image and redactor.text(task.container_image),
        cause=None,
        secondary=False,
    )


def timed(task: TaskRecord, wrapper: Wrapper | None, submit_ns: int, seen_ns: int) -> TaskRecord:
    """Time a task by its folder, since the log says only when it was submitted and was seen to have ended."""
    start_ns, end_ns = times_in(wrapper.folder) if wrapper else (None, None)
    # A copy that did not keep the files' times has those of the copying.
    if not start_ns or not submit_ns - _CLOCKS_AGREE_NS <= start_ns <= seen_ns + _CLOCKS_AGREE_NS:
        return task
    if task.cpu_s is None:  # One that was traced has a running time by its own clock.
        task = task._replace(duration_s=max(0, (end_ns or seen_ns) - start_ns) / NS_PER_S)
    return task._replace(start_ns=start_ns, queue_s=max(0, start_ns - submit_ns) / NS_PER_S)


def remains_of(attempt: Attempt, wrapper: Wrapper | None, log: RunLog) -> Remains:
    """Gather what a failed task has left.

    Without its folder, the log's report has the script and stderr of the task that ended the run.
    """
    said = attempt.message or attempt.error
    if attempt.was_refused and re.search("Failed to submit|Error submitting|requirement exceeds", said):
        return Remains(facts={attr.BATCH_REJECTION: log.refusal_of(attempt)})
    if wrapper:
        wrapper.report_secrets()
        remains = _in_folder(wrapper, attempt.exit_code, log.attempts.by_folder)
    else:
        script = log.reported(attempt, "Command executed")
        command = command_of(script, SCRIPT_FILE) if script else ()
        stderr = signed_by_shell(log.reported(attempt, "Command error"), command, SCRIPT_FILE)
        remains = Remains(command, stderr or None, evidence=[why_unread(attempt.folder)])
    if attempt.exception in ("MissingFileException", "MissingValueException"):
        return remains._replace(missing_output=said)
    if limit := re.search(_TIME_LIMIT, f"{said} {attempt.error}"):
        return remains._replace(facts={attr.TOOL_TIME_LIMIT: parse_duration(limit[1])})
    if attempt.is_over_time:
        return remains._replace(facts={attr.JOB_EXIT_REASON: OVER_TIME})
    own_words = [f"Nextflow says: {one_line(said, 600)}"] if said and not attempt.exit_code else []
    evidence = (*own_words, *remains.evidence)
    return remains._replace(facts={attr.JOB_EXIT_CODE: attempt.exit_code}, evidence=evidence)


def _measured(folder: str) -> Row:
    text = as_script(small_content(os.path.join(folder, ".command.trace"))) or ""
    said = re.findall(r"(?m)^(%?\w+)=(\d{1,18})$", text)
    return row_of({name: int(value) * _TRACE_UNITS.get(name, 1) for name, value in said})


def _in_folder(wrapper: Wrapper, exit_code: int | None, tasks: Mapping[str, Attempt]) -> Remains:
    folder, command, launch = wrapper.folder, wrapper.command, wrapper.launch(wrapper.folder)
    inputs, makers = {}, {}
    for name, source in wrapper.staged.items():
        place = os.path.join(folder, name)
        # With scratch, inputs were staged elsewhere. A copy is what the task had, whatever its source is now.
        is_copy = os.path.exists(place) and os.path.realpath(place).startswith(os.path.realpath(folder) + "/")
        inputs[place] = place if is_copy else source
        if maker := maker_of(source, tasks):
            makers[inputs[place]] = maker.name
    own = [*([] if "-c" in command else command[-1:]), *filter(None, [launch.stdin.path]), *wrapper.helpers]
    start_ns, end_ns = times_in(folder)
    start_ns = start_ns or modified_ns(folder, ".command.run") or 0
    end_ns = end_ns or max(start_ns, modified_ns(folder, ".command.log") or 0) + NS_PER_S
    found = WorkFolder(folder, launch, start_ns, end_ns, inputs, own, makers, wrapper.image)
    found = found._replace(variables=wrapper.variables, program_folders=wrapper.program_folders)
    if wrapper.setup and launch.container:
        note = "A replay leaves out what ran before its container, such as beforeScript and modules."
        found = found._replace(notes=[note])
    log, evidence = stderr_in(os.path.join(folder, ".command.log")), []
    stderr = stderr_in(os.path.join(folder, ".command.err"), command, SCRIPT_FILE)
    if stderr is None and 0 < (exit_code or 0) < _SIGNALLED:
        command = ("bash", "-ec", wrapper.setup or ":")
        log = log and signed_by_shell(log, ("bash", "-c"), ".command.run")
        evidence = ["Its script never started: beforeScript, a module, Conda or staging failed first."]
    # A task that is killed in a scratch folder leaves only its wrapper's log.
    return Remains(command, log if stderr is None else stderr, found, log, evidence=evidence)
