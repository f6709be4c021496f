"""The usage of one command, and the programs seen inside it."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from otel_wf.recording.usage import Usage
from otel_wf.shell.command_line import is_shell_or_wrapper
from otel_wf.worker.usage import system
from otel_wf.worker.usage.process import UNKNOWN_TOTALS, Image, Process, below, total_of
from otel_wf.worker.usage.stage_exits import StageExits
from otel_wf.worker.usage.tree import Holding, Peak

_MOST_STAGES = 64
TOO_BRIEF = "memory: it ended before the first sample, below the worker's own peak"
CONTAINER_SAMPLED = "Docker: sampled, so up to the last quarter second is missing"
CONTAINER_UNSEEN = "Docker: the container's processes were not seen"


class DaemonContainer(NamedTuple):
    """How to recognise a container that is not below the command."""

    name: str | None
    own_mounts: tuple[str, ...]
    own_text: str | None = None  # It is in the command of this container's first process, and of no other's.


class Stage(NamedTuple):
    arguments: tuple[str, ...]
    start_ns: int
    last_seen_ns: int
    process: Process

    def usage(self) -> Usage:
        memory = self.process.memory
        peak_bytes = memory.high_water_bytes or memory.rss_bytes or None
        return self.process.totals.as_usage(peak_memory_bytes=peak_bytes, partial=True)


class CommandMeter:
    def __init__(self, container: DaemonContainer | None, monitor: tuple[str, ...] | None) -> None:
        """``monitor`` is what the engine runs in a loop inside the container, to measure it."""
        self._monitor_words = monitor if container else None
        self.container = container
        self.pid: int | None = None  # The top of its tree, once that is known.
        self.exit_seen_ns: int | None = None  # A job may wait for a command long after it has ended.
        self.last_seen_ns: int | None = None
        self.totals = UNKNOWN_TOTALS
        self.peak = Peak()
        self.file_bytes = 0
        self.stages: dict[tuple[int, float], Stage] = {}
        self.exits = StageExits()
        self.running: list[str] = []  # The names of its processes, when it was last seen to run.
        self.monitor: int | None = None  # The shell that runs that loop.
        self.script_path: str | None = None  # If set, only what this script starts is the user's.
        self._script_pid: int | None = None
        self._images: set[Image] = set()  # Of its processes in the latest sample.

    def observe(self, tree: Sequence[Process], holdings: Mapping[int, Holding], now_s: float) -> None:
        now_ns = time.time_ns()
        own = self._below_script(tree) if self.script_path else tree
        if tree[0].exited:
            self.exit_seen_ns = self.exit_seen_ns or now_ns
        else:
            self.last_seen_ns = now_ns
        self.totals = total_of(tree).at_least(self.totals)
        self.peak.observe({p.pid: holdings[p.pid] for p in tree if p.pid in holdings}, now_s)
        self.file_bytes = max(self.file_bytes, *(process.memory.file_bytes for process in tree))
        for process in own[1:]:
            if not process.forked:
                self._observe_stage(process, own, now_ns)
        if not tree[0].exited:
            self._note_running([process for process in own if not process.exited])
        self.exits.collect(running={process.pid for process in tree})

    def usage(self, *, running: bool = False) -> Usage:
        note = TOO_BRIEF if self.peak.peak_bytes is None and not running else None
        if self.container:
            note = CONTAINER_UNSEEN if self.pid is None else CONTAINER_SAMPLED
        return self.peak.added_to(self.totals.as_usage(note=note), running=running)

    def _note_running(self, alive: Sequence[Process]) -> None:
        before, self._images = self._images, {process.image for process in alive}
        # Shells and wrappers outlive a stopped program by a moment, so they must be seen alone twice.
        if self._images < before and all(is_shell_or_wrapper([process.name]) for process in alive):
            return
        # A program that was seen once may have ended at once. Only if it is watched will that be known.
        sure = (p for p in alive if p.pid == self.pid or p.image in before or self.exits.is_watching(p.pid))
        self.running = [process.name for process in sure]

    def _below_script(self, tree: Sequence[Process]) -> list[Process]:
        """List the script's interpreter and its descendants, without the engine's wrappers around them."""
        started = (each.pid for each in tree if self.script_path in system.read_arguments(each.pid))
        self._script_pid = self._script_pid or next(started, None)
        return below(self._script_pid, {process.pid: process for process in tree})

    def _observe_stage(self, process: Process, tree: Sequence[Process], now_ns: int) -> None:
        key = (process.pid, process.started)
        stage = self.stages.get(key)
        if process.exited:
            if stage and not stage.process.exited:
                ended = process._replace(memory=stage.process.memory)
                self.stages[key] = stage._replace(last_seen_ns=now_ns, process=ended)
        elif stage and stage.process.name == process.name:
            self.stages[key] = stage._replace(last_seen_ns=now_ns, process=process)
        elif stage or self._make_room(now_ns):
            age_s = time.clock_gettime(time.CLOCK_BOOTTIME) if system.HAS_PROCFS else time.time()
            start_ns = now_ns - round((age_s - process.started) * 1e9)
            parent = next(each for each in tree if process.pid in each.children)
            if not (arguments := system.read_arguments(process.pid)) and process.name == parent.name:
                return  # It is in the middle of exec, and still has its parent's name.
            arguments = arguments or (process.name,)
            if arguments == self._monitor_words:
                self.monitor = min(self.monitor or parent.pid, parent.pid) if parent.forked else self.monitor
                return
            self.stages[key] = Stage(arguments, start_ns, now_ns, process)
            # Any other parent has started its child by itself, and sees how it ends.
            if is_shell_or_wrapper(system.read_arguments(parent.pid)):
                self.exits.watch(process.pid, tree[0].pid, arguments)

    def _make_room(self, now_ns: int) -> bool:
        """A script may run thousands of programs. The briefest make way."""
        if len(self.stages) < _MOST_STAGES:
            return True
        lives = {k: s.last_seen_ns - s.start_ns for k, s in self.stages.items() if s.last_seen_ns < now_ns}
        if lives:
            del self.stages[min(lives, key=lives.__getitem__)]
        return bool(lives)
