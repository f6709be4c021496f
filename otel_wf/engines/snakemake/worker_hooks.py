"""Turns the running of a rule into a task, in Snakemake's main process or in one started for the job."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

from otel_wf.base.guard import guard
from otel_wf.base.hooks import Call, Steps, call_through, patch_object
from otel_wf.conventions import attributes as attr, journal_only
from otel_wf.engines.snakemake import leader_hooks
from otel_wf.engines.snakemake.descriptions import facts_of, name_of
from otel_wf.engines.snakemake.handover import given_handovers
from otel_wf.engines.snakemake.seams import PRINTS
from otel_wf.recording.span import Value
from otel_wf.redaction import Redactor
from otel_wf.worker.exceptions import chain_of, exception_facts
from otel_wf.worker.task import Task
from otel_wf.worker.tool import Tool
from otel_wf.worker.worker import Worker

_RUNS_SHELL, _SNAKEFILE = ("snakemake.shell", "__new__"), "snakemake.workflow"
# Tasks that ended well with an output missing, by name. Snakemake waits for it, and then decides. Each has
# the facts about the files that it made, which Snakemake may remove meanwhile.
_undecided: dict[str, tuple[Task, dict[str, Value]]] = {}
_printing: dict[int, Task] = {}  # The tasks of run: blocks, by their threads.
_FILE_CLOCK_TICK_NS = 10**7


def wrap_rule(call: Call) -> Steps:
    """The rule runs in a context of asyncio's making, so its task must begin in there."""
    job, body = call.argument("job"), call.argument("run_func")
    if body.__name__ != "spawn_job":  # The process that that starts records the task.
        call.replace(
            "run_func", lambda *args: call_through(f"{__name__}:run_rule", Call(body, job, args, {}))
        )
    if (run := leader_hooks.active) and (span := run.open_jobs.get(name_of(job))):
        run.at_work[span.span_id] = Future()
        yield
        run.at_work.pop(span.span_id).set_result(None)


def run_rule(call: Call) -> Steps:
    job, run = call.instance, leader_hooks.active
    handovers, name = run.handovers(job) if run else given_handovers(), name_of(job)
    if name not in handovers:
        return
    worker = Worker(handovers[name].assignment)
    worker.shares_history = shared = run is not None or len(handovers) > 1
    span = worker.task_span(name, job.rule.name, {**facts_of(job), **handovers[name].request})
    task = Task(worker, span, owns_process=not shared, is_users=_is_users)
    task.has_neighbours = run.has_overlap if run else lambda _: shared or handovers[name].shares_stderr
    task.relays_stderr = True
    task.may_idle = any(each.is_pipe or each.is_service for each in (job, *job.dag.dependencies.get(job, ())))
    of_its_own = (file for file in job.input if any(value in file for value in job.wildcards_dict.values()))
    task.own_words = [str(file) for file in (*job.output, *of_its_own)]
    with guard("sizing a rule's inputs"):
        _declare_inputs(task, job)
    if job.is_run:  # It may handle a command's failure, so its commands are no tools.
        _keep_prints(task)
    else:
        good = (0, -signal.SIGTERM) if job.is_service else (0,)  # That is how a service is told to stop.
        logs = [_path(job, file) for file in job.log]
        task.tool = Tool(good.__contains__, logs=logs, outputs=[*(_path(job, f) for f in job.output), *logs])
    yield
    _printing.pop(threading.get_ident(), None)
    error = _cause_of(call.error)
    if job.is_service and isinstance(error, subprocess.CalledProcessError) and task.last_command:
        error = None
    if error is None and _missing_outputs(job):
        _undecided[name] = task, (made := {})  # First, so that it ends even if the listing fails.
        made.update(_new_files(task, job))
    else:
        _end(task, error)


def _keep_prints(task: Task) -> None:
    if "write" not in getattr(sys.stderr, "__dict__", ["write"]):
        patch_object(sys.stderr, PRINTS)
    _printing[threading.get_ident()] = task


def keep_printed(call: Call) -> None:
    if task := _printing.get(threading.get_ident()):
        task.output.add(str(*call.args).encode(errors="backslashreplace"))


def check_outputs(call: Call) -> Steps:
    yield
    if call.error is None:
        call.result = _after_checking(call.instance, call.result)


async def _after_checking(job: Any, checking: Awaitable[Any]) -> Any:
    error = None
    try:
        return await checking
    except Exception as raised:
        error = raised
        raise
    finally:
        with guard("ending a rule's task"):
            _decide(job, error)


def _decide(job: Any, error: Exception | None) -> None:
    task, made = _undecided.pop(name_of(job), (None, {}))
    if task is not None:
        if error is not None:
            _fault_outputs(task, job, made)
        _end(task, error)
    elif error is not None and leader_hooks.active is not None:
        # Such as a wrong checksum. The task is over, so its job says why.
        redactor, place = Redactor(os.environ), place_of(error)
        facts = {**exception_facts(error, redactor), journal_only.PLACE: place and redactor.text(place)}
        if type(error).__name__ == "MissingOutputException":
            facts = {attr.MISSING_OUTPUT: redactor.text(", ".join(_missing_outputs(job)) or "an output")}
        leader_hooks.active.annotate(job, facts)


def _fault_outputs(task: Task, job: Any, made: dict[str, Value]) -> None:
    complaint = f"{', '.join(_missing_outputs(job)) or 'an output'} is missing or empty"
    facts = {attr.MISSING_OUTPUT: task.worker.redactor.text(complaint), **made}
    if task.tool and task.last_command:
        task.fail_after_all(task.last_command, facts)
    else:
        task.annotate(facts)


def _new_files(task: Task, job: Any) -> dict[str, Value]:
    """List the new files. The folder is shared, so only those tied to the rule count as its own."""
    from otel_wf.shell.named_paths import is_within
    from otel_wf.worker.made_files import files_made

    outputs = [_path(job, file) for file in job.output]
    others = {_path(job, file) for each in job.dag.jobs for file in (*each.output, *each.log)} - {*outputs}
    others |= {os.path.realpath(f"/proc/self/fd/{number}") for number in (1, 2)}
    top, command, temporary = _path(job, "."), job.shellcmd or "", tempfile.gettempdir()
    stems = [os.path.basename(path).partition(".")[0].lower() for path in outputs]

    def is_its(path: str) -> bool:
        name, words = os.path.basename(path), set(re.split(r"[/._-]", path))
        is_alike = name.partition(".")[0].lower() in stems or bool(job.wildcards_dict)
        has_wildcards = all({*re.split(r"[/._-]", value)} <= words for value in job.wildcards_dict.values())
        return name in command or (is_alike and has_wildcards)

    def may_be_its(path: str) -> bool:
        # Snakemake's scheduler writes to the temporary folder while rules run.
        return not is_within(path, temporary) or is_within(top, temporary)

    def listed(is_wanted: Callable[[str], bool]) -> list[str]:
        since_ns, folders = task.span.start_ns - _FILE_CLOCK_TICK_NS, map(os.path.dirname, outputs)
        names = files_made(top, since_ns, lambda path: path not in others and is_wanted(path), folders)
        return list(map(task.worker.redactor.text, names))

    if (made := listed(is_its)) or task.has_neighbours(task.span.start_ns):
        return {attr.OUTPUTS_MADE: made}
    return {attr.FILES_NEW: listed(may_be_its)}


def place_of(error: BaseException) -> str | None:
    """Find where in a Snakefile an exception arose. Python knows only the lines of its compiled form."""
    chain = list(chain_of(error))
    rules = (vars(each).get("rule") for each in chain if type(each).__module__.startswith("snakemake"))
    rule = next(filter(None, rules), None)
    in_rule = f", in rule {rule.name}" if rule is not None else ""
    for each in reversed(chain):
        for frame, line in reversed(list(traceback.walk_tb(each.__traceback__))):
            file, maps = frame.f_code.co_filename, getattr(frame.f_globals.get("workflow"), "linemaps", {})
            if file in maps:
                return f"{file}, line {maps[file].get(line, line)}{in_rule}"
    if rule is None:
        return None
    # An input function's error is kept only as text, whose lines are the true ones.
    lines = re.findall(r'File "(.+)", line (\d+)', " ".join(map(str, chain)))
    own = rule.workflow.linemaps.get(rule.snakefile, {}).get(rule.lineno, rule.lineno)
    return "{}, line {}{}".format(*(lines[-1] if lines else (rule.snakefile, own)), in_rule)


def _end(task: Task, error: BaseException | None) -> None:
    if error is not None and (place := place_of(error)):
        task.annotate({journal_only.PLACE: task.worker.redactor.text(place)})
    task.end(error)
    task.worker.close()


def _declare_inputs(task: Task, job: Any) -> None:
    if any(_is_flagged(file, "pipe", "service") for file in job.input):
        return  # How much comes through a pipe is not known.
    for file in job.input:
        task.files.note_staged(os.path.abspath(file))
    for maker, files in list(job.dag.dependencies.get(job, {}).items()):
        task.files.makers.update(dict.fromkeys(map(os.path.abspath, files), name_of(maker)))


def _missing_outputs(job: Any) -> list[str]:
    def is_made(file: Any) -> bool:
        path, ensured = _path(job, file), getattr(file, "flags", {}).get("ensure") or {}
        return os.path.exists(path) and not (ensured.get("non_empty") and os.path.getsize(path) == 0)

    expected = (file for file in job.output if not _is_flagged(file, "touch", "pipe", "service"))
    return [str(file) for file in expected if not is_made(file)]


def _path(job: Any, file: str) -> str:
    return os.path.abspath(os.path.join(job.shadow_dir or "", file))


def _is_flagged(file: Any, *flags: str) -> bool:
    return any(map(getattr(file, "flags", {}).get, flags))


def _cause_of(error: BaseException | None) -> BaseException | None:
    """Snakemake wraps whatever a rule raises."""
    return next((each for each in chain_of(error) if type(each).__name__ != "RuleException"), error)


def _is_users(module: str, function: str) -> bool:
    """A Snakefile's own code runs under the name of Snakemake's workflow module."""
    return not module.startswith("snakemake") or (module, function) == _RUNS_SHELL or module == _SNAKEFILE
