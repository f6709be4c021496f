"""Records one task, as the parent of the shell that runs its script. start.bash starts it.

It stays outside the task's container, and has none of the task's streams.
"""

import glob
import os
import re
import signal
import time
from collections.abc import Iterator, Mapping

from otel_wf.base.guard import guard
from otel_wf.conventions import attributes as attr
from otel_wf.diagnosis.exit_status import relayed_signal
from otel_wf.engines.nextflow import tickets
from otel_wf.engines.nextflow.wrapper import SCRIPT_FILE, Wrapper, read_wrapper
from otel_wf.redaction.workflow_secrets import reported
from otel_wf.worker.command import Command
from otel_wf.worker.scheduler_environment import scheduler_facts
from otel_wf.worker.streams import StreamEnd
from otel_wf.worker.task import Task
from otel_wf.worker.tool import Tool
from otel_wf.worker.usage import procfs, system
from otel_wf.worker.usage.command_meter import DaemonContainer
from otel_wf.worker.usage.reaping import reap
from otel_wf.worker.worker import Worker

_TEE_PATIENCE_S = 1.0
_STOPPED = (-signal.SIGTERM, 128 + signal.SIGTERM)
_ENGINES_FILES = ("run", "stage", "begin", "log", "out", "err", "trace", "env")


def main(tickets_folder: str, task_hash: str, runner_pid: str, go_descriptor: str, wrapper_pid: str) -> None:
    # Nextflow and schedulers signal every process of a task. This one stays to record how the others end.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2, signal.SIGXCPU):
        signal.signal(number, signal.SIG_IGN)
    ticket = tickets.take(os.path.join(tickets_folder, task_hash))
    if ticket and (wrapper := read_wrapper(ticket.folder)):
        task, command = _begin(ticket, wrapper, int(runner_pid))
        os.close(int(go_descriptor))
        _end(task, command, wrapper, int(wrapper_pid))
    os._exit(0)  # The task's end waits for this process.


def _begin(ticket: tickets.Ticket, wrapper: Wrapper, pid: int) -> tuple[Task, Command]:
    environment = _given_environment()
    cwd = environment.get("NXF_TASK_WORKDIR") or os.getcwd()
    reported.update({wrapper.script[start:end]: variable for start, end, variable in ticket.secrets})
    wrapper.report_secrets()
    is_scheduled = scheduler_facts(environment).get(attr.BATCH_JOB_ID) not in (None, ticket.leaders_job)
    worker = Worker(ticket.assignment._replace(scheduled=is_scheduled))
    span = worker.task_span(str(ticket.facts[attr.TASK_NAME]), str(ticket.facts[attr.STEP]), ticket.facts)
    task = Task(worker, span.with_attributes({attr.PID: pid}), scratch=cwd, propagate=False, measured_pid=pid)
    # The wrapper holds the values of the env directive, which may be secrets.
    unused = [os.path.join(cwd, f".command.{each}") for each in _ENGINES_FILES]
    is_text = wrapper.command[-2] == "-c"
    unused += [os.path.join(cwd, SCRIPT_FILE)] if is_text else []
    launch, stderr_path = wrapper.launch(cwd, environment), os.path.join(cwd, ".command.err")
    tool = Tool(lambda status: status == 0, None, stderr_path, engines_files=unused, helpers=wrapper.helpers)
    task.tool = tool._replace(script=wrapper.script) if launch.container and is_text else tool
    with guard("sizing a task's inputs"):
        for name in wrapper.staged:
            task.files.note_staged(os.path.join(cwd, name))
        task.files.makers = {os.path.join(cwd, name): maker for name, maker in ticket.makers.items()}
    stdin, other = StreamEnd(launch.stdin.kind, path=launch.stdin.path), StreamEnd("inherit")
    command = Command(task, launch.argv, cwd, launch.environment, (stdin, other, other))
    command.meter.script_path = os.path.join(wrapper.folder, SCRIPT_FILE)
    if command.meter.container:
        command.meter.container = DaemonContainer(None, (), f"{os.path.basename(wrapper.folder)}/.command.")
    task.command_started(command, pid)
    return task, command


def _end(task: Task, command: Command, wrapper: Wrapper, wrapper_pid: int) -> None:
    reaped = reap(task.meter.pid, 0)
    assert reaped and task.tool
    status = os.waitstatus_to_exitcode(reaped.status)
    if wrapper.command[-2] != "-c" and not command.container and (name := relayed_signal(status)):
        status = -signal.Signals[name]  # The runner, which a replay lacks, has made a status of the signal.
    command.exited(status, reaped.totals, reaped.max_rss_bytes)
    if not command.meter.container:  # The runner was forked from bash, so none of this mark is ours.
        command.meter.peak.raise_to(reaped.max_rss_bytes)
        task.meter.peak.raise_to(reaped.max_rss_bytes)
    _wait_for_tee(wrapper_pid)
    said, signature = command.stderr_tail() or b"", os.fsencode(f"{command.meter.script_path}: ")
    if signature in said and wrapper.command[-2] == "-c":  # The rules and a replay know the shell's own name.
        command.stderr_data = said.replace(signature, os.fsencode(f"{wrapper.command[0]}: "))
        command.tool = task.tool._replace(stderr_path=None)
    if status in _STOPPED:
        task.worker.copy_no_inputs()
    task.finish(command)
    if status == 0:
        outputs = {*_outputs(wrapper, command.cwd)} - {*task.files.staged}
        task.tool = task.tool._replace(outputs=sorted(outputs))
    task.end(None if status == 0 else ChildProcessError(f"its script ended with status {status}"))
    task.worker.close({attr.JOB_EXIT_CODE: None if status else 0})


def _given_environment() -> Mapping[str, str]:
    """Read the environment as the wrapper made it, since Python adds to its own."""
    entries = os.fsdecode(procfs.read("/proc/self/environ")).split("\0")
    return dict(entry.partition("=")[::2] for entry in entries if entry)


def _wait_for_tee(wrapper_pid: int) -> None:
    """Wait until the wrapper's `tee` processes sleep, and so have written all of the script's stderr."""
    deadline_s, pids, tees = time.monotonic() + _TEE_PATIENCE_S, [wrapper_pid], []
    for pid in pids:
        if process := system.read_process(pid):
            pids += process.children
            tees += [pid] if process.name == "tee" else []
    for pid in tees:
        while time.monotonic() < deadline_s and re.search(rb"\) [RD] ", procfs.read(f"/proc/{pid}/stat")):
            time.sleep(0.002)


def _outputs(wrapper: Wrapper, cwd: str) -> Iterator[str]:
    """List the files that fit the task's declared outputs, and those in the folders that do."""
    patterns = wrapper.outputs
    for pattern in patterns:
        if choice := re.fullmatch(r"(.*?)\{([^{}]*)\}(.*)", pattern):
            patterns += (choice[1] + each + choice[3] for each in choice[2].split(","))
            continue
        deep = re.sub(r"\*\*(?=[^/])", "**/*", pattern)  # Java's ** may be part of a name.
        for name in glob.iglob(deep, root_dir=cwd, recursive=True):
            yield (path := os.path.normpath(os.path.join(cwd, name)))
            for folder, _, names in os.walk(path) if not os.path.islink(path) else ():
                yield from (os.path.join(folder, each) for each in names)
