"""Makes a run from Cromwell's metadata, and from the folders of its failed calls."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path

from otel_wf.base.errors import UserError
from otel_wf.base.text import counted, one_line
from otel_wf.base.units import GIB, KIB, parse_size
from otel_wf.conventions import attributes as attr, causes, spans as kinds
from otel_wf.engines.cromwell.call_folder import folder_of, remains_in
from otel_wf.engines.cromwell.calls import Attempt, attempts_in, strings_in
from otel_wf.engines.cromwell.engine import ENGINE
from otel_wf.engines.cromwell.metadata import Call, Workflow, decoded, messages
from otel_wf.importing.imported import ImportedRun, RunEnd, as_stopped, gpus, notes_on_tasks, seconds_between
from otel_wf.importing.work_folders import (
    Remains,
    maker_of,
    modified_ns,
    notes_on_unread,
    stderr_in,
    why_unread,
)
from otel_wf.recording.records import TaskRecord, titled
from otel_wf.recording.span import Value
from otel_wf.redaction import Redactor
from otel_wf.redaction.workflow_secrets import report_inputs
from otel_wf.worker.shard_labels import LONGEST_LABEL

_FAILED = {"Done": False, "Failed": True, "RetryableFailure": True, "Aborted": True, "Unstartable": True}
_MOST_ABOVE = 2000  # Characters. Clients print a few lines of their own first.
_NEVER_RAN = ("Bypassed", "NotStarted")
# Cromwell writes these in place of a status: for a job that has vanished, and for one that did not start.
_NO_STATUS = (79, -1)
# The events of each of Google's three services at which a machine is first paid for, and last.
_MACHINE_STARTS = r"vmStartTime|Worker \".*\" assigned|initializing VM"
_MACHINE_ENDS = r"vmEndTime|Worker released|cromwell poll interval"
_CROMWELL_GOES_ON = r"Updating(?:CallCache|JobStore)"
_MISSING = r"Could not process output, file not found: (.*)"
_TOLD = rf"Job \S+ exited with return code|{_MISSING}"  # The rules say these in their own words.
_NOT_SUBMITTED = r"Unable to start job|Could not find job ID"
# What the backends say of a job that its own command did not end: each with its cause and the advice.
_ENDINGS = (
    (
        r"was preempted|VMPreemption|Suspecting spot kill",
        causes.CANCELLED,
        "The step is not at fault. If this is frequent, ask for no preemptible machines.",
    ),
    (r"TaskRunsOverMaximumRuntime", causes.TIME_LIMIT, ENGINE.more_time),
    (
        r"exited with VM\w+\(5000\d\)|PAPI error code 10\b",
        causes.NODE_LOST,
        f"Its machine was lost, which a full disk or memory can cause too. {ENGINE.retry}",
    ),
)


def read_metadata(path: Path, text: str) -> ImportedRun | None:
    """Read the run of Cromwell's metadata, or give None for another kind of file."""
    start = re.search(r"(?m)^\s*\[?\s*\{", text[:_MOST_ABOVE])
    if not (start and re.search(r'"(?:workflowName|calls|submittedFiles)"\s*:', text)):
        return None
    return _Run(decoded(text[start.start() :].rstrip("`\n ")), path.parent).imported()


class _Run:
    def __init__(self, workflow: Workflow, home: Path) -> None:
        self._workflow, self._home, self._redactor = workflow, home, Redactor(os.environ)
        self._name = workflow.workflow_name or next(iter(workflow.calls), "workflow").partition(".")[0]
        self._attempts = list(attempts_in(workflow, self._name))
        for inputs in (workflow.inputs, *(each.call.inputs for each in self._attempts)):
            report_inputs({name.rpartition(".")[2]: value for name, value in inputs.items()})
        self._makers: dict[str, str] = {}  # The tasks' names, by their folders in the metadata.

    def imported(self) -> ImportedRun:
        if self._attempts and not any(each.call.execution_status for each in self._attempts):
            raise UserError(
                "its calls have no executionStatus. Fetch the metadata whole, without includeKey."
            )
        tasks, unread, remains = [], [], dict[int | None, Callable[[], Remains]]()
        for row, attempt in enumerate(each for each in self._attempts if _has_ended(each.call)):
            folder = folder_of(attempt, self._home)
            tasks.append(task := self._task(row, attempt, folder))
            self._makers[attempt.call.call_root or ""] = task.name
            unread += [task.work_folder] if task.failed and not folder else []
            if task.failed and task.cause is None:
                remains[row] = partial(self._remains, attempt, folder, task.container_image)
        notes = [*notes_on_unread(unread), *self._notes(has_tasks=bool(tasks))]
        return ImportedRun(ENGINE.name, iter(tasks), notes, self._name, self._end(), remains)

    def _task(self, row: int, attempt: Attempt, folder: str | None) -> TaskRecord:
        call, asked = attempt.call, attempt.call.runtime_attributes
        is_cached = call.call_caching.hit and call.execution_status == "Done"
        start_ns, end_ns = (None, None) if is_cached else _times(call, folder)
        label = attempt.label and one_line(self._redactor.text(attempt.label), LONGEST_LABEL)
        disks = re.findall(r"(?:^|,) *\S+ (\d{1,9}) (?:HDD|SSD|LOCAL)", str(asked.get("disks", "")))
        image = call.docker_image_used or asked.get("docker")
        task = TaskRecord(
            imported_row=row,
            name=titled(attempt.step, label),
            step=attempt.step,
            label=label,
            status=kinds.FAILED if _FAILED[call.execution_status] else kinds.SUCCEEDED,
            job_id=attempt.job_id,
            attempt=call.attempt,
            start_ns=start_ns,
            duration_s=seconds_between(start_ns, end_ns),
            queue_s=seconds_between(_ns(call.start), start_ns),
            requested_cores=_number(asked.get("cpu")),
            requested_memory_bytes=_size(asked.get("memory")),
            requested_disk_bytes=sum(map(int, disks)) * GIB or None,
            requested_accelerators=gpus(_number(asked.get("gpuCount")), asked.get("gpuType")),
            exit_code=None if call.return_code in _NO_STATUS else call.return_code,
            batch_id=None if call.job_id is None or call.said(_NOT_SUBMITTED) else str(call.job_id),
            container_image=self._redactor.text(image) if isinstance(image, str) else None,
            work_folder=folder or call.call_root,
            cached=is_cached,
        )
        if call.said(_MISSING):
            return task._replace(exit_code=task.exit_code or 0)
        return self._with_ending(task, call) if task.failed else task

    def _with_ending(self, task: TaskRecord, call: Call) -> TaskRecord:
        """Give a task the cause that only Cromwell knows, where there is one."""
        if call.execution_status == "Aborted":
            return as_stopped(task, ENGINE.resume, secondary=self._workflow.status == "Failed")
        said = [*messages(call.failures), "It was preempted." if call.backend_status == "Preempted" else ""]
        for pattern, cause, advice in _ENDINGS:
            if fitting := [each for each in said if re.search(pattern, each)]:
                return task._replace(cause=cause, evidence=(self._quoted(fitting[0]),), advice=advice)
        return task

    def _quoted(self, message: str) -> str:
        return f"Cromwell says: {one_line(self._redactor.text(message), 600)}"

    def _remains(self, attempt: Attempt, folder: str | None, image: str | None) -> Remains:
        call = attempt.call
        if refusal := call.said(_NOT_SUBMITTED):
            submitters_words = folder and stderr_in(f"{folder}/execution/stderr.submit")
            return Remains(facts={attr.BATCH_REJECTION: submitters_words or refusal.string})
        remains = folder and remains_in(folder, attempt, image, partial(self._maker_of, call))
        place = f"Its work folder is {folder}/execution" if remains else why_unread(folder or call.call_root)
        remains = remains or Remains(("/bin/bash", "-c", call.command_line) if call.command_line else ())
        evidence = [self._quoted(each) for each in messages(call.failures) if not re.search(_TOLD, each)][:3]
        if call.return_code in _NO_STATUS:
            evidence.append(f"Cromwell's {call.return_code} stands for a job that ended without a status.")
        missing = (found := call.said(_MISSING)) and found[1].rpartition("/execution/")[2] + " is missing"
        return remains._replace(missing_output=missing, evidence=(*evidence, place))

    def _maker_of(self, call: Call, file_name: str) -> str | None:
        """Name the task in whose folder the call's one input of this name lies."""
        paths = {path for path in strings_in(call.inputs) if os.path.basename(path) == file_name}
        return maker_of(paths.pop(), self._makers) if len(paths) == 1 else None

    def _end(self) -> RunEnd:
        workflow = self._workflow
        versions = (each.cromwell_version for each in workflow.workflow_processing_events)
        attributes: dict[str, Value | None] = {attr.ENGINE_VERSION: next(versions, None)}
        failed = [each.call for each in self._attempts if each.call.execution_status == "Failed"]
        of_calls = {each for call in failed for each in messages(call.failures)}
        own = [each for each in messages(workflow.failures) if not any(said in each for said in of_calls)]
        if workflow.status == "Aborted":
            attributes[attr.CAUSE] = causes.CANCELLED
        elif own and all(call.failures for call in failed):
            message = one_line(self._redactor.text("; ".join(dict.fromkeys(own))), 2000)
            attributes |= {attr.EXCEPTION_TYPE: "Cromwell error", attr.EXCEPTION_MESSAGE: message}
        has_failed = workflow.status != "Succeeded" if workflow.status else bool(failed or own)
        return RunEnd(has_failed, _ns(workflow.start), _ns(workflow.end), attributes)

    def _notes(self, *, has_tasks: bool) -> Iterator[str]:
        calls = [each.call for each in self._attempts if each.call.execution_status not in _NEVER_RAN]
        if (status := self._workflow.status) not in (None, "Succeeded", "Failed", "Aborted"):
            yield f"The workflow was still {one_line(str(status), 40)}. With no end, it is shown as failed."
        if count := sum(bool(call.sub_workflow_id) for call in calls):
            inner = counted(count, "sub-workflow")
            yield f"The tasks of {inner} are not in the file. Fetch it with expandSubWorkflows=true."
        if has_tasks:
            yield "Cromwell measures no memory, CPU or disk use, so there are only requests and times."
        if any(call.job_id and "://" not in (call.call_root or "") for call in calls):
            yield "If the backend is a cluster, a task's time includes its wait in that cluster's queue."
        unfinished = sum(not (call.sub_workflow_id or _has_ended(call)) for call in calls)
        yield from notes_on_tasks(sum(call.call_caching.hit for call in calls), unfinished)


def _has_ended(call: Call) -> bool:
    """True for a task that has ended. A failed sub-workflow whose tasks are not given stands for them."""
    return call.execution_status in _FAILED and (_FAILED[call.execution_status] or not call.sub_workflow_id)


def _times(call: Call, folder: str | None) -> tuple[int | None, int | None]:
    """Give when the job had its machine, or else when its backend had the job."""

    def first(pattern: str) -> int | None:
        fitting = (each for each in call.execution_events if re.match(pattern, each.description))
        return min(filter(None, (_ns(each.start_time) for each in fitting)), default=None)

    start_ns = (first(_MACHINE_STARTS) or first("RunningJob")) if call.execution_events else _ns(call.start)
    end_ns = first(_MACHINE_ENDS) or first(_CROMWELL_GOES_ON) or _ns(call.end)
    # Cromwell looks for a job's end ever more rarely, in the end once in ten minutes.
    exited_ns = modified_ns(folder, "execution/rc") if folder else None
    is_plausible = start_ns and end_ns and exited_ns and start_ns <= exited_ns <= end_ns
    return start_ns, exited_ns if is_plausible else end_ns


def _ns(moment: datetime | None) -> int | None:
    return round(moment.timestamp() * 10**6) * 1000 if moment and 1970 < moment.year < 2200 else None


def _number(value: object) -> float | None:
    return float(str(value)) or None if re.fullmatch(r"\d{1,6}(?:\.\d+)?", str(value)) else None


def _size(value: object) -> int | None:
    """Read a size. Cromwell's GB is 2^30 bytes."""
    with contextlib.suppress(UserError):
        return size if 0 < (size := parse_size(str(value), KIB)) < 2**63 else None
    return None
