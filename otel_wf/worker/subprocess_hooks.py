"""Notices commands as the standard library starts them and waits for them."""

import contextlib
import os
import re
import resource
import stat
import subprocess
import sys
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any, cast

from otel_wf.base.guard import ignoring
from otel_wf.base.hooks import Call, Steps
from otel_wf.base.quiet_files import TAIL_BYTES
from otel_wf.base.threads import lock_for, no_fork
from otel_wf.base.units import MIB
from otel_wf.worker import streams
from otel_wf.worker.command import Command
from otel_wf.worker.task import TRACEPARENT, Task, current_task, running
from otel_wf.worker.usage import reaping, system as machine
from otel_wf.worker.usage.process import cpu_of, max_rss_bytes
from otel_wf.worker.worker import decoded, raw_environment

_COMMAND = "_otel_wf_command"  # On the Popen. We hold no reference back, so its clean-up is not delayed.
_PLUMBING = ("subprocess", "os", "asyncio", "contextlib", "wrapt", "psutil", "docker")
_OUR_PLUMBING = ("otel_wf.base.hooks", "otel_wf.worker.")
_STANDARD_LIBRARY_CHORES = ("ctypes", "platform", "uuid")
_BEFORE_STREAMS = 4  # Popen's arguments before stdout.
_MOST_WAIT_S = 0.1  # After that, a command may get the TRACEPARENT of one that starts beside it.
_last_environment: tuple[object, dict[str, str]] = (None, {})


def users_task() -> Task | None:
    """Return the current task, unless the command being started is the engine's own housekeeping."""
    task = current_task()
    frame: FrameType | None = sys._getframe(1)
    while task is not None and frame is not None:
        module = frame.f_globals.get("__name__") or ""
        package = module.partition(".")[0]
        if package in _STANDARD_LIBRARY_CHORES:
            return None
        if package not in _PLUMBING and not module.startswith(_OUR_PLUMBING):
            verdict = task.is_users(module, frame.f_code.co_name)
            if verdict is not None:
                return task if verdict else None
        frame = frame.f_back
    return task


def task_of(command: Command) -> Task:
    return cast(Task, command.task)


def spawn(call: Call) -> Steps:
    task = users_task()
    if task is None:
        return
    args, env = call.argument("args"), call.argument("env")
    if isinstance(args, Iterator):
        args = list(args)
        call.replace("args", args)
    try:
        argv = list(map(os.fsdecode, [args] if isinstance(args, str | bytes | os.PathLike) else args))
        executable = call.argument("executable") and os.fsdecode(call.argument("executable"))
        cwd = _absolute(call.argument("cwd"))
        environment = _environment() if env is None else decoded(env)
    except (TypeError, AttributeError):
        return  # Popen is about to raise the same.
    if call.argument("shell"):
        argv, executable = [executable or "/bin/sh", "-c", *argv], None
    if not argv:
        return
    _before_rm(task, argv, cwd)
    given = map(call.argument, ("stdin", "stdout", "stderr"))
    stdin, stdout, stderr = map(streams.describe, given, range(3))
    # The first command pays for compiling our patterns, which would show in a short task.
    with contextlib.nullcontext() if task.commands_begun else machine.excluded_from_usage():
        command = Command(task, argv, cwd, environment, (stdin, stdout, stderr), executable)
    if stdin.kind == "pipe" and stdin.inode:
        earlier = [*task.commands.values(), task.last_command]
        writers = (each for each in earlier if each and each.stdout.kind == "pipe")
        command.previous = next((each for each in writers if each.stdout.inode == stdin.inode), None)
    if task.relays_stderr and not task.in_fork and len(call.args) <= _BEFORE_STREAMS and stderr.is_our_stderr:
        _give_own_stderr(command, call)
    with _traceparent_for(command, call):
        yield
    if command.relay:
        command.relay.start()
    if call.error is not None:
        if isinstance(call.error, OSError):
            command.spawn_error, task.commands[command.span.span_id] = call.error, command
            task.finish(command)
        return
    popen = call.instance
    setattr(popen, _COMMAND, command)
    task.command_started(command, popen.pid)
    if popen.stdout is not None:
        command.stdout = stdout._replace(inode=os.fstat(popen.stdout.fileno()).st_ino)
    if pipe := popen.stdout if stderr.kind == "stdout" else popen.stderr:
        command.stderr_pipe = streams.PipeTail(pipe)


def _give_own_stderr(command: Command, call: Call) -> None:
    """Put a relay in place of the process's stderr, and of its stdout if that leads to the same place."""
    # Two ways to one place would mix the order of lines. /dev/null is no such place.
    is_seen = os.isatty(2) or not stat.S_ISCHR(os.fstat(2).st_mode)
    with no_fork:
        from otel_wf.worker.stderr_relay import StderrRelay

    command.relay = relay = StderrRelay(task_of(command).output.add)
    names = ("stderr", "stdout") if is_seen and command.stdout.is_our_stderr else ("stderr",)
    call.kwargs = {**call.kwargs, **dict.fromkeys(names, relay.descriptor)}


def wait(call: Call) -> Steps:
    command = _open_command(call.instance)
    if command is not None:
        command.waiters += 1
        was_open = not command.has_exited
        yield
        if was_open and call.error and call.instance.returncode is None:
            # A signal's exception may have come after we reaped the child and before Popen was told.
            call.instance.returncode = command.returncode
        _after_waiting(command, call.instance, call.error)


def poll(call: Call) -> None:
    """Popen.poll has a private way to reap. Going through ``wait`` keeps the usage."""
    popen = call.instance
    if _open_command(popen) is not None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.Popen.wait(popen, 0)
        call.answer(popen.returncode)


def communicate(call: Call) -> Steps:
    command = _open_command(call.instance)
    if command is None:
        return
    given = call.argument("input")
    command.waiters += 1
    yield
    if given is not None:  # Later calls, after a timeout, give none.
        command.keep_stdin(given)
    if call.error is None and command.stderr_pipe is not None:
        said = call.result[0 if command.stderr.kind == "stdout" else 1] or b""
        said = said[-TAIL_BYTES:]
        command.stderr_data = said.encode(errors="replace") if isinstance(said, str) else said
    _after_waiting(command, call.instance, call.error)


def waitpid(call: Call) -> Steps:
    pid, options = call.args if len(call.args) == 2 else (-1, 0)
    is_ours = any(task.unreaped for task in running) if pid == -1 else _unreaped(pid)
    if options not in (0, os.WNOHANG) or not is_ours:
        return
    reaped: list[reaping.Reaped] = []

    def wait_and_measure(*_: Any) -> tuple[int, int]:
        reaped.extend(filter(None, [reaping.reap(pid, options)]))
        return reaped[0][:2] if reaped else (0, 0)

    call.original = wait_and_measure  # It blocks, so it must run as the job's call and not under the guard.
    yield
    if reaped and (command := _unreaped(reaped[0].pid)):
        command.exited(os.waitstatus_to_exitcode(reaped[0].status), *reaped[0][2:])
        if not command.waiters:
            task_of(command).finish(command)


def system(call: Call) -> Steps:
    task = users_task()
    text = call.args[0] if call.args else call.kwargs.get("command")
    if task is None or not isinstance(text, str | bytes):
        return
    argv, cwd = ["/bin/sh", "-c", os.fsdecode(text)], _absolute(None)
    _before_rm(task, argv, cwd)
    ends = streams.describe(None, 0), streams.describe(None, 1), streams.describe(None, 2)
    command = Command(task, argv, cwd, _environment(), ends)
    alone, number = not task.commands, task.commands_begun
    task.command_started(command, None)
    before, io_before = resource.getrusage(resource.RUSAGE_CHILDREN), machine.own_totals()
    with _traceparent_for(command, None):
        yield
    after, io = resource.getrusage(resource.RUSAGE_CHILDREN), machine.own_totals().minus(io_before).io
    # The C library reaps the shell, so its usage is the step in our counters, if nothing else made one.
    reaped = call.error is None and call.result >= 0
    alone = alone and reaped and task.commands_begun == number and task.owns_process
    command.exited(
        os.waitstatus_to_exitcode(call.result) if reaped else None,
        cpu_of(after, io).minus(cpu_of(before)) if alone else None,
        max_rss_bytes(after) if after.ru_maxrss > before.ru_maxrss else 0,
    )
    task.finish(command)


def remove(call: Call) -> None:
    """Look at a file before it is removed: it may be a failure's input, or part of a disk peak."""
    task, folder = current_task(), call.kwargs.get("dir_fd")
    if task is None or task.in_fork or not call.args:
        return
    with ignoring(OSError, TypeError, ValueError):  # The call is about to raise the same.
        if os.lstat(call.args[0], dir_fd=folder).st_size >= MIB:
            task.meter.disk.measure()
    if task.has_failures and isinstance(call.args[0], str | bytes | os.PathLike):
        above = _absolute(None) if folder is None else os.path.realpath(f"/proc/self/fd/{folder}")
        task.failures.before_removal([os.path.normpath(os.path.join(above, os.fsdecode(call.args[0])))])


def kill(call: Call) -> None:
    pid, number = call.args if len(call.args) == 2 else (None, None)
    for command in (c for task in running for c in list(task.commands.values())) if number else ():
        inside = (stage.process.pid for stage in list(command.meter.stages.values()))
        if isinstance(pid, int) and not command.has_exited and abs(pid) in (command.pid, *inside):
            command.signalled_by_job = True


def _before_rm(task: Task, argv: Sequence[str], cwd: str) -> None:
    if task.has_failures and re.search(r"(?:^|[\s/;&|])rm ", " ".join(argv)):
        from otel_wf.shell.named_paths import path_words

        task.failures.before_removal(os.path.normpath(os.path.join(cwd, word)) for word in path_words(argv))


def close_range(call: Call) -> Steps:
    """Pause the sampler while the job closes descriptors, or each could close one of the other's."""
    with contextlib.ExitStack() as paused:
        for task in running:
            if not task.in_fork:
                if task.sampler.busy.acquire(timeout=1):
                    paused.callback(task.sampler.busy.release)
                for command in list(task.commands.values()):
                    command.meter.exits.collect(release=True)
        yield


@contextlib.contextmanager
def _traceparent_for(command: Command, popen_call: Call | None) -> Iterator[None]:
    """Give a command a TRACEPARENT that names its span, unless the job has set one of its own."""
    task, value = task_of(command), command.span.ref.traceparent
    present = command.environment.get(TRACEPARENT)
    if not task.propagate or (task.owns_process and present and task.span.trace_id not in present):
        yield
    elif popen_call is not None and popen_call.argument("env") is not None:
        popen_call.replace("env", {**command.environment, TRACEPARENT: value})
        yield
    else:
        # A copy of os.environ would lack what C code or putenv has set, so change the variable in place.
        # os.system lasts as long as its command, and so cannot hold the lock.
        lock = lock_for("spawning")
        locked = popen_call is not None and lock.acquire(timeout=_MOST_WAIT_S)
        usual = task.span.ref.traceparent if task.sets_traceparent and present else present
        try:
            _set_traceparent(value, listed=present is not None)
            yield
        finally:
            _set_traceparent(usual, listed=present is not None)
            if locked:
                lock.release()


def _set_traceparent(value: str | None, *, listed: bool) -> None:
    """Adding a name to os.environ could break another thread that is going through it."""
    if value is None:
        os.unsetenv(TRACEPARENT)
    elif listed:
        os.environ[TRACEPARENT] = value
    else:
        os.putenv(TRACEPARENT, value)


def _unreaped(pid: int) -> Command | None:
    found = (task.unreaped.get(pid) for task in running)
    return next((command for command in found if command and not command.has_exited), None)


def _open_command(popen: Any) -> Command | None:
    command: Command | None = vars(popen).get(_COMMAND)
    return command if command is not None and command.span.span_id in task_of(command).commands else None


def _after_waiting(command: Command, popen: Any, error: BaseException | None) -> None:
    command.waiters -= 1
    if isinstance(error, KeyboardInterrupt):
        command.interrupted_by = id(error)
    if popen.returncode is None or command.waiters:
        return
    task_of(command).abandon(command)  # Not Popen's status: it says 0 for a child that something else reaped.


def _environment() -> dict[str, str]:
    """Copy ``os.environ``, from a cache: decoding it each time would cost more than starting ``true``."""
    global _last_environment
    if (raw := raw_environment()) != _last_environment[0]:
        _last_environment = raw, decoded(raw)
    return _last_environment[1]


def _absolute(folder: Any) -> str:
    try:
        return os.path.abspath(os.fsdecode(folder or "."))
    except FileNotFoundError:
        return "/"  # The job has removed the folder that it stands in.
