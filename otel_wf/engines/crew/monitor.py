"""A program that records the tasks of one crew worker, from beside it: ``monitor PID MAILBOX``."""

import json
import os
import re
import shutil
import socket
import sys
import time
from contextlib import closing
from pathlib import Path

from otel_wf.base.text import signal_name
from otel_wf.base.units import MIB, format_size
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.engines.crew.descriptions import error_facts
from otel_wf.engines.crew.mailbox import Mailbox
from otel_wf.engines.standalone.slurm_job import slurm_job_in
from otel_wf.recording.assignment import Assignment
from otel_wf.recording.span import Value
from otel_wf.worker.exceptions import ReportedError
from otel_wf.worker.task import Task
from otel_wf.worker.usage import procfs, system
from otel_wf.worker.usage.stage_exits import StageExits
from otel_wf.worker.worker import Worker

_LOOK_EVERY_S = 0.2
_LEFT_OVER_BYTES = 48 * MIB


class Monitor:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._process = system.read_process(pid)
        self._exits = StageExits()
        self._exits.watch(pid, pid, ())
        self._task: Task | None = None
        self._first_bytes = self._usual_bytes = system.read_memory(pid).rss_bytes
        self._has_collected = False
        self._timeout_s: float | None = None
        self._oom_kills = _hosts_oom_kills()

    def answer(self, words: list[str]) -> list[str]:
        if words[0] == "start":
            return self._start(*words[1:])
        self._end(ReportedError(error_facts(words[1], words[2], self._timeout_s)) if words[1:] else None)
        return []

    def is_alive(self) -> bool:
        now = system.read_process(self._pid)
        if now is None or now.exited or self._process is None or now.started != self._process.started:
            return False
        self._oom_kills = _hosts_oom_kills() if self._task else self._oom_kills
        return True

    def note_death(self) -> None:
        if self._task is None:
            return
        facts: dict[str, Value] = {attr.FAILED_PROGRAM: "R", attr.USAGE_PARTIAL: True}
        if (code := self._exit_code()) is None:
            facts[attr.JOB_EXIT_REASON] = kinds.VANISHED
        elif code < 0:
            facts[attr.SIGNAL] = signal_name(-code)
        else:
            facts[attr.EXIT_CODE] = code
        if code in (None, -9) and self._task.worker.cgroup is None and _hosts_oom_kills() > self._oom_kills:
            facts[attr.OOM_KILLS] = 1
        self._end(ReportedError(facts))

    def _exit_code(self) -> int | None:
        """Read the worker's status from /proc until it is reaped, or from the kernel on Linux 6.15."""
        fields = procfs.read(f"/proc/{self._pid}/stat").rpartition(b") ")[2].split()
        if fields[:1] == [b"Z"] and len(fields) >= 50 and int(fields[49]):
            return os.waitstatus_to_exitcode(int(fields[49]))
        self._exits.collect()
        if not self._exits.ended:
            time.sleep(_LOOK_EVERY_S)
            self._exits.collect()
        return self._exits.ended[0].returncode if self._exits.ended else None

    def _start(self, ticket: str, data_bytes: str, *strings: str) -> list[str]:
        held_bytes = system.read_memory(self._pid).rss_bytes
        # R frees a task's garbage only when it next needs room, and the next task would be charged for it.
        if not self._has_collected and held_bytes > self._usual_bytes + _LEFT_OVER_BYTES:
            self._has_collected = True
            return ["collect"]
        self._usual_bytes = held_bytes if self._has_collected else min(self._usual_bytes, held_bytes)
        self._has_collected = False
        fields, facts, self._timeout_s, leaders_job = json.loads(ticket)
        # Workers inside the leader's own Slurm job inherit its variables.
        is_scheduled = os.environ.get("SLURM_JOB_ID") not in (None, leaders_job)
        worker = Worker(Assignment(*fields)._replace(scheduled=is_scheduled))
        worker.shares_history = True
        worker.note({attr.WORKER_NAME: f"{socket.gethostname()}:{self._pid}"})
        facts.update(slurm_job_in(os.environ).request.attributes() if is_scheduled else {})
        if (size_bytes := _input_bytes(data_bytes, strings)) is not None:
            facts[attr.INPUT_SIZE] = size_bytes
        span = worker.task_span(facts[attr.TASK_NAME], facts[attr.STEP], {**facts, attr.PID: self._pid})
        self._task = Task(worker, span, propagate=False, measured_pid=self._pid)
        if (kept_bytes := held_bytes - self._first_bytes) > 2 * _LEFT_OVER_BYTES:
            self._task.meter.note = f"memory: the worker held {format_size(kept_bytes)} from earlier tasks"
        return []

    def _end(self, error: ReportedError | None) -> None:
        task, self._task = self._task, None
        if task is not None:
            task.end(error)
            task.worker.close({attr.JOB_EXIT_CODE: None if error else 0})


def _input_bytes(data_bytes: str, strings: tuple[str, ...]) -> int | None:
    """Add up a task's data and the files that its data names."""
    if data_bytes == "NA":
        return None
    files = {text for text in strings[:1000] if re.search(r"[./]", text) and os.path.isfile(text)}
    return round(float(data_bytes)) + sum(map(os.path.getsize, files))


def _hosts_oom_kills() -> int:
    found = re.search(rb"\boom_kill (\d+)", procfs.read("/proc/vmstat"))
    return int(found[1]) if found else 0


def main(pid: int, folder: Path) -> None:
    os.setsid()  # crew ends a worker's whole process group.
    os.closerange(3, 4096)  # A socket of the worker's that stayed open would hide its death from crew.
    monitor = Monitor(pid)
    with closing(Mailbox(folder)) as mailbox:
        while monitor.is_alive():
            mailbox.serve(monitor.answer, _LOOK_EVERY_S)
        monitor.note_death()
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
