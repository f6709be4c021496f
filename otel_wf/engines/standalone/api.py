"""``otel_wf.task``: a block of Python as a task."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial, wraps
from pathlib import PurePath
from typing import Any, TypeVar, cast

from otel_wf import engines
from otel_wf.base.errors import UserError
from otel_wf.base.guard import guard, warn_once
from otel_wf.base.threads import lock_for
from otel_wf.base.units import MIB, format_size, parse_size
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.conventions.environment import DEFAULT_STALL_AFTER_S
from otel_wf.engines.standalone.run import RUN_VARIABLE, StandaloneRun
from otel_wf.engines.standalone.slurm_job import SlurmJob, slurm_job_in
from otel_wf.recording.assignment import Assignment
from otel_wf.recording.span import new_span_id, new_trace_id
from otel_wf.recording.usage import Request
from otel_wf.worker.task import Task
from otel_wf.worker.worker import Worker

_MOST_CORES = 10**6
AnyPath = str | os.PathLike[str]
Function = TypeVar("Function", bound=Callable[..., Any])
_runs: dict[str | None, StandaloneRun] = {}  # By name. None is this process's own.


class task:
    """Record a block, or each call of a decorated function, as a task of ``step``.

    ``label`` tells it from the step's other tasks, and ``run`` names a run that other processes may join.
    ``inputs`` are the files and folders that it reads. ``cores`` and ``memory`` (bytes, or text such as
    ``"8G"``) are what was requested for it. Exceptions pass through, and leave an incident.
    """

    def __init__(
        self,
        step: str,
        *,
        label: object = None,
        run: str | None = None,
        inputs: AnyPath | Iterable[AnyPath] = (),
        cores: float | None = None,
        memory: int | str | None = None,
    ) -> None:
        request = Request()
        with guard("reading a task's request"):
            request = checked_request(cores, memory)
        paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
        program = PurePath(sys.argv[0]).stem.lstrip("-") or "python"
        self._block = partial(recorded, step, label, run, paths, request, program)
        self._entered: list[AbstractContextManager[object]] = []

    def __enter__(self) -> None:
        self._entered.append(self._block())
        self._entered[-1].__enter__()

    def __exit__(self, *exception: Any) -> None:
        self._entered.pop().__exit__(*exception)

    def __call__(self, function: Function) -> Function:
        """Make each call a task. For a coroutine or a generator that covers running it, and not the call."""
        import inspect

        def plain(*args: Any, **kwargs: Any) -> Any:
            with self._block():
                return function(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Any:
            with self._block():
                return (yield from function(*args, **kwargs))

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with self._block():
                return await function(*args, **kwargs)

        if inspect.isasyncgenfunction(function):
            warn_once("decorator", "otel_wf.task cannot decorate an async generator; use `with` inside it.")
            return function
        if inspect.iscoroutinefunction(function):
            return cast(Function, wraps(function)(coroutine))
        return cast(Function, wraps(function)(generator if inspect.isgeneratorfunction(function) else plain))


def checked_request(cores: float | None, memory: int | str | None) -> Request:
    if cores is not None and not 0 < float(cores) <= _MOST_CORES:
        raise UserError(f"{cores} is not a number of cores; write it like 8 or 0.5")
    memory_bytes = None if memory is None else parse_size(str(memory))
    if memory_bytes and memory_bytes < MIB:
        raise UserError(
            f"{memory} is read as {format_size(memory_bytes)} of memory; give a unit, as in 32000M or 32G"
        )
    return Request(None if cores is None else float(cores), memory_bytes or None)


@contextmanager
def recorded(
    step: str,
    label: object,
    run_name: str | None,
    inputs: Iterable[AnyPath],
    request: Request,
    program: str,
    *,
    unseen: bool = False,
) -> Iterator[tuple[StandaloneRun, Task] | None]:
    """Record a block as a task, or give None if that fails. ``program`` is the workflow's default name."""
    begun = error = None
    with guard("beginning a task"):
        if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() != "true":
            slurm_job = slurm_job_in(os.environ)
            # One at a time, or two threads' tasks could each believe that it has the process to itself.
            with lock_for("beginning a task"):
                run = _join(run_name or os.environ.get(RUN_VARIABLE, "").strip(), slurm_job, program, unseen)
                begun = _begin(run, slurm_job, str(step), label, request)
            _declare(begun, inputs)
    try:
        yield None if begun is None else (run, begun)
    except BaseException as raised:
        is_clean_exit = isinstance(raised, SystemExit) and not raised.code
        error = None if is_clean_exit or isinstance(raised, GeneratorExit) else raised
        raise
    finally:
        if begun is not None:
            with guard("ending a task"):
                begun.end(error)
                if not begun.in_fork:
                    run.fold(run.folder.journals / begun.worker.journal_name)
        error = None  # The traceback holds this frame.


def _join(name: str, slurm_job: SlurmJob, program: str, unseen: bool) -> StandaloneRun:
    key, settings = name or slurm_job.run, engines.neutral_settings()
    # A worker that changes its folder between tasks stays in its run.
    moved = key in _runs and _runs[key].settings.directory != settings.directory
    if key not in _runs or (moved and "OTEL_WF_DIR" in os.environ):
        _runs[key] = StandaloneRun(settings, key, name or slurm_job.job_name or program, unseen=unseen)
    return _runs[key]


def _begin(run: StandaloneRun, slurm_job: SlurmJob, step: str, label: object, request: Request) -> Task:
    info, parent = run.info, run.next_parent()
    assignment = Assignment(
        str(run.folder.path),
        info.marker,
        run.id,
        info.workflow,
        parent.trace_id if parent else new_trace_id(),
        new_span_id(),
        slurm_job.attempt,
        scheduled=True,
        export=run.settings.export,
        stall_after_s=run.settings.stall_after_s or DEFAULT_STALL_AFTER_S,
    )
    worker = Worker(assignment)
    worker.shares_history = True  # Even `exec` may not be the first command in its job's cgroup.
    label = slurm_job.array_index if label is None else label
    name = worker.redactor.text(step if label is None else f"{step}.{label}")
    shown = None if label is None else worker.redactor.text(str(label))
    span = worker.task_span(
        name, step, {attr.LABEL: shown, **slurm_job.request.attributes(), **request.attributes()}
    )
    span = span._replace(parent_id=parent.span_id if parent else None).without(attr.JOB_SPAN_ID)
    if run.caller and not parent:
        span = span.with_link(run.caller, kinds.PART_OF)
    begun = Task(worker, span)
    begun.on_idle = run.record_at_once
    return begun


def _declare(begun: Task, inputs: Iterable[AnyPath]) -> None:
    paths = [os.path.abspath(path) for path in inputs]
    if unsized := [path for path in paths if not (os.path.isfile(path) or os.path.isdir(path))]:
        warn_once("input", f"{unsized[0]} is no file or folder, so the task's input size is unknown.")
        begun.files.staged += paths
        return
    for path in paths:
        begun.files.note_staged(path)
