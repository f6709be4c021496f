"""Follows one command or container from its start to its end."""

from __future__ import annotations

import os
import re
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from otel_wf.base.quiet_files import as_script, file_tail, small_content
from otel_wf.base.text import signal_name
from otel_wf.base.units import MIB
from otel_wf.conventions import attributes as attr, journal_only, spans as kinds
from otel_wf.recording import journal
from otel_wf.recording.span import Attributes, Span, Value, new_trace_id
from otel_wf.redaction import Redactor
from otel_wf.shell import command_line
from otel_wf.shell.command_line import program_name
from otel_wf.shell.container_line import APPTAINERS_ERROR, DAEMON_RUNTIMES, parse_container
from otel_wf.shell.launch import Launch, Stream
from otel_wf.worker.fatal_lines import fatal_lines
from otel_wf.worker.scope import TaskScope
from otel_wf.worker.start import start_now
from otel_wf.worker.streams import PipeTail, StreamEnd
from otel_wf.worker.usage import system
from otel_wf.worker.usage.command_meter import CommandMeter, DaemonContainer
from otel_wf.worker.usage.process import Memory, Totals

if TYPE_CHECKING:
    from otel_wf.worker.stderr_relay import StderrRelay

# Later commands are the roots of traces of their own, so that one task cannot overflow its trace.
MOST_IN_TASKS_TRACE = 1000
SMALL_STDIN_BYTES = 16 * MIB  # More than this is not kept alive on a mere suspicion.
_HARMLESS = (signal.SIGPIPE, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_TO_TEE = r"(?:(?:2>&1[^|;\n]{0,200}\||\|&|2> *>\() *|>\((?=.{0,200}2>&1))tee(?: +-a)? "
# Where a script plainly sends stderr.
_LOG = rf"""(?:2>>?|&>>?|>(?= *\S+ +2>&1)|{_TO_TEE}) *["']?([\w./+${{}}-]+)"""
MOST_LOGS = 8
_MEMORY_HOLDS_S = 0.01
_last_memory = (0.0, Memory())
_RUNTIMES_ERROR = f"{APPTAINERS_ERROR}|(?m:^Error: )".encode()  # The last is Podman's.


class Command:
    def __init__(
        self,
        task: TaskScope,
        argv: Sequence[str],
        cwd: str,
        environment: Mapping[str, str],
        streams: tuple[StreamEnd, StreamEnd, StreamEnd],
        executable: str | None = None,
    ) -> None:
        self.task, self.tool = task, task.tool
        self.argv = tuple(self.tool.originals.get(word, word) for word in argv) if self.tool else tuple(argv)
        self.cwd, self.environment, self.executable = cwd, environment, executable
        self.stdin, self.stdout, self.stderr = streams
        self.container, container_name = parse_container(self.argv, cwd)
        if self.container and self.tool and self.tool.script:
            self.container = self.container._replace(command=("bash", "-c", self.tool.script))
        self.words = self.container.command if self.container else self.argv
        self.signalled_by_job = False
        self.interrupted_by: int | None = None  # The ID of the exception that ended a wait for it.
        self.pid: int | None = None
        self.returncode: int | None = None
        self.activity: Attributes = {}  # Its task's at its exit. To a later look, that exit is work.
        self.spawn_error: BaseException | None = None
        self.previous: Command | None = None  # The command whose stdout is this one's stdin.
        self.stdin_data: bytes | str | None = None
        self.stderr_data: bytes | None = None
        self.stderr_pipe: PipeTail | None = None
        self.relay: StderrRelay | None = None
        self.waiters = 0  # Calls in progress that will finish it, once they have its status and stderr.
        self.meter = CommandMeter(self._daemon_container(container_name), task.monitor if self.tool else None)
        self._end_ns: int | None = None
        self._gone = False
        self._note: str | None = None  # Why it has no status.
        self.worker_memory = _workers_memory()
        self.span = command_span(task.span, self.launch(), task.worker.redactor, time.time_ns())
        task.commands_begun += 1
        if task.commands_begun > MOST_IN_TASKS_TRACE:
            self.span = self.span._replace(trace_id=new_trace_id(), parent_id=None)
            self.span = self.span.with_link(task.span.ref, kinds.PART_OF)
        self.start = start_now((*self.argv, self.stdin.path or ""), cwd, task.scratch)

    def started(self, pid: int | None) -> None:
        self.pid = pid
        if not self.meter.container:
            self.meter.pid = pid
        self.span = self.span.with_attributes({attr.PID: pid})
        whole = self.task.worker.redactor.arguments(self.argv) if self.container else None
        self.task.worker.write(journal.Draft(self.span.with_attributes({journal_only.LAUNCH_ARGS: whole})))

    def exited(self, returncode: int | None, totals: Totals | None = None, max_rss_bytes: int = 0) -> None:
        """Keep the result. This is quick, since the job is about to be told its child's status."""
        self.returncode, self.activity = returncode, self.task.activity
        self._end_ns = self.meter.exit_seen_ns or time.time_ns()
        own_rss = worker_bytes = 0
        if totals is not None and not self.meter.container:
            self.meter.totals = totals
            is_large = max_rss_bytes > self.worker_memory.high_water_bytes + 2 * MIB
            worker = system.read_memory(os.getpid()) if is_large else self.worker_memory
            worker_bytes = min(worker.rss_bytes, self.worker_memory.rss_bytes)
            # The kernel's counters drift by a little, so a figure just above the floor may still be it.
            if max_rss_bytes > (worker.high_water_bytes or system.high_water_bytes()) + 2 * MIB:
                own_rss = max_rss_bytes
                self.meter.peak.raise_to(own_rss)
        if not self.task.in_fork:
            self.task.meter.command_ended(self.meter, own_rss, worker_bytes)

    @property
    def has_exited(self) -> bool:
        return self._end_ns is not None

    def has_vanished(self) -> bool:
        """True if the process is gone, as when Python reaps an abandoned Popen without our hooks.

        So is that of a command which a hook is just finishing. Two looks in a row tell them apart.
        """
        gone = self.pid is not None and not self.waiters and system.read_process(self.pid) is None
        was_gone, self._gone = self._gone, gone
        return gone and was_gone

    def keep_stdin(self, data: bytes | str | memoryview) -> None:
        """Keep what it was given. Holding a view would stop the job from closing or resizing its buffer."""
        if isinstance(data, bytes | str):
            self.stdin_data = data
        elif memoryview(data).nbytes <= SMALL_STDIN_BYTES:
            self.stdin_data = bytes(data)

    def close(self) -> bool:
        """End its span, and return True unless it is known to have failed."""
        usage, code = self.meter.usage(), self.returncode
        if self._note or (code is None and usage.cpu_s is not None):  # The figures are only the last sample.
            usage = usage._replace(partial=True)
        facts = {**usage.attributes(), **status_facts(code), attr.PROCESS_NOTE: self._note}
        self.span = self.span.with_attributes(facts).ended(self._end_ns or time.time_ns())
        if (usage.written_bytes or 0) >= MIB and not self.task.in_fork:
            self.task.meter.disk.measure()
        is_good = code is None or (self.tool.succeeded(code) if self.tool else code == 0)
        succeeded = is_good and self.spawn_error is None
        if succeeded and len(self.stdin_data or "") > SMALL_STDIN_BYTES:
            self.stdin_data = None
        return succeeded

    def may_hide_a_failure(self) -> bool:
        """True if a stage may have failed. Every command that passes is asked, so no grammar is loaded."""
        ends = self.meter.exits.ended
        if any(each.returncode and -each.returncode not in _HARMLESS and not each.says_no for each in ends):
            return True
        program = (command_line.unwrapped(self.words) or ("",))[0]
        is_script = os.path.basename(program) in command_line.SHELLS or program.endswith(".sh") or bool(ends)
        if not self.container and (not is_script or self.meter.totals.written_bytes == 0):
            return False
        with system.excluded_from_usage():
            said = b"\n".join(filter(None, (self.stderr_tail(), *map(file_tail, self.logs()))))
            return bool(said) and any(fatal_lines(said.decode(errors="replace")))

    def logs(self) -> list[str]:
        """List the files that are declared as its logs, or to which its script plainly sends stderr."""
        script = "".join(self.words[-1:])
        for word in command_line.unwrapped(self.words)[:4]:
            if re.fullmatch(r"\S+\.sh", word):
                script = as_script(small_content(os.path.join(self.cwd, word))) or ""
                break
        if names := re.findall(_LOG, script):
            values = {**self.environment, **dict(re.findall(r"""(\w+)=["']?([\w./+-]+)""", script))}
            names = [re.sub(r"\$\{?(\w+)\}?", lambda used: values.get(used[1], ""), name) for name in names]
        named = (os.path.join(self.cwd, name) for name in names)
        return [*map(os.path.normpath, named), *(self.tool.logs if self.tool else ())][:MOST_LOGS]

    def look_without_waiting(self) -> None:
        """Learn its status if it has one, and leave the job able to wait for it."""
        if self.has_exited:
            return
        self._note, code = "still running when the task ended", None
        if self.pid is not None and hasattr(os, "waitid"):
            try:
                if ended := os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    code, self._note = ended.si_status * (1 if ended.si_code == os.CLD_EXITED else -1), None
            except ChildProcessError:
                self._note = "its exit status was collected where otel-wf cannot see it"
                self.meter.exit_seen_ns = self.meter.exit_seen_ns or self.meter.last_seen_ns
        self.exited(code)

    def stderr_tail(self) -> bytes | None:
        written = file_tail(self.tool.stderr_path) if self.tool and self.tool.stderr_path else None
        own = None if written else self._own_stderr_tail()
        # A container that never started has written nothing, and its runtime has said why.
        return own if written is None or re.search(_RUNTIMES_ERROR, own or b"") else written

    def _own_stderr_tail(self) -> bytes | None:
        if self.stderr_data is not None:
            return self.stderr_data
        if self.stderr_pipe is not None:
            return self.stderr_pipe.tail()
        end = self.stdout if self.stderr.kind == "stdout" else self.stderr
        return file_tail(end.readable_path(), end.offset)

    def pipeline(self) -> list[Command]:
        """List the commands whose output led to this one, and then itself."""
        return [*self.previous.pipeline(), self] if self.previous else [self]

    def launch(self) -> Launch:
        """Say how it was started, with its secrets still in it."""
        stdin = self.stdin.for_launch()
        if self.previous is not None:
            stdin = Stream("previous")
        elif self.stdin_data is not None:
            stdin = Stream("data", os.path.join(self.cwd, f"stdin-{self.span.span_id[:8]}"))
        outputs = self.stdout.for_launch(), self.stderr.for_launch()
        return Launch(self.argv, self.cwd, self.executable, self.environment, stdin, *outputs, self.container)

    def _daemon_container(self, name: str | None) -> DaemonContainer | None:
        if self.container is None or self.container.runtime not in DAEMON_RUNTIMES:
            return None
        scratch = self.task.scratch
        sources = (mount.source for mount in self.container.mounts)
        return DaemonContainer(name, tuple(path for path in sources if scratch and path.startswith(scratch)))

    def stage_spans(self) -> Iterator[Span]:
        for stage in list(self.meter.stages.values()):
            shown = self.task.worker.redactor.arguments(stage.arguments)
            program, start_ns = program_name(shown[0]), max(stage.start_ns, self.span.start_ns)
            facts: Attributes = {attr.PROGRAM: program, attr.COMMAND_ARGS: shown, attr.PID: stage.process.pid}
            span = self.span.child(kinds.STAGE, program, start_ns, {**stage.usage().attributes(), **facts})
            yield span.ended(stage.last_seen_ns)


def command_span(task: Span, launch: Launch, redactor: Redactor, start_ns: int) -> Span:
    """Open a command's span, and name it after the programs that it runs."""
    redactor.note_folder(launch.cwd)
    redactor.learn_environment(launch.environment)
    shown, container = redactor.arguments(launch.argv), launch.container
    if container:
        shown = redactor.arguments(container.command) or shown
    programs = [program_name(program) for program in command_line.programs(shown, quickly=True)] or ["?"]
    facts = {
        attr.PROGRAM: programs[0] if len(programs) == 1 else program_name(shown[0]),
        attr.COMMAND_ARGS: shown,
        attr.WORKING_DIRECTORY: launch.cwd,
        attr.STDIN_PATH: launch.stdin.path,
        attr.STDOUT_PATH: launch.stdout.path,
        attr.CONTAINER_IMAGE: redactor.text(container.image) if container else None,
        attr.CONTAINER_RUNTIME: container.runtime if container else None,
        attr.HOST: task.text(attr.HOST),
    }
    name = " | ".join(programs[:4]) + (" | …" if len(programs) > 4 else "")
    return task.child(kinds.SUBPROCESS, name, start_ns, facts)


def status_facts(returncode: int | None) -> dict[str, Value]:
    if returncode is None:
        return {}
    return {attr.SIGNAL: signal_name(-returncode)} if returncode < 0 else {attr.EXIT_CODE: returncode}


def _workers_memory() -> Memory:
    """Read this process's memory, but not anew for each brief command, which would cost a tenth more."""
    global _last_memory
    if time.monotonic() - _last_memory[0] > _MEMORY_HOLDS_S:
        _last_memory = time.monotonic(), system.read_memory(os.getpid())
    return _last_memory[1]
