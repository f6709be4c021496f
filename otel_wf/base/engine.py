"""What the rest of otel-wf knows of a workflow engine. Each ``engines/NAME/engine.py`` has one ``ENGINE``."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from otel_wf.base.versions import Supported

_NONE: Mapping[str, Any] = MappingProxyType({})


class RequestFormat(NamedTuple):
    """One of the forms in which ``advise`` prints requests to paste."""

    lines: str  # "module:function", from plans to lines.
    retries: bool  # The requests themselves are doubled on a retry.
    memory_setting: str | None = None  # One request, with {} for the MiB.


class Engine(NamedTuple):
    """Code is named as "module:attribute", so that a description imports neither engine nor adapter."""

    name: str = ""
    title: str = "the engine"
    versions: Supported | None = None
    version_command: tuple[str, ...] = ()  # For an engine that is not Python: it prints the version.
    checkup: str | None = None  # For one that is: the module that ``doctor`` asks, where it is installed.
    probes_nodes: bool = False  # That module also says what a node must have.
    launcher: str | None = None  # For an engine that is not Python: what ``otel-wf run`` starts it with.
    programs: tuple[str, ...] = ()  # The commands that the launcher is for.
    commands: Mapping[str, str] = _NONE  # Its own subcommands of otel-wf.
    importer: str | None = None  # From a file's path and text to a run, or None if it is not this engine's.
    launch_log: str | None = None  # The name of such a file, which it leaves where it was started.
    table: str | None = None  # The ``TableKind`` of a table that it writes, such as a trace.
    sizes_jobs: bool = False  # It supports OTEL_WF_SIZING.

    least_memory_bytes: int = 0  # What its own process needs in a job.
    beside_task_bytes: int = 0  # What its processes hold in a cluster's job, where no task's peak shows it.
    one_task_a_job: bool = False  # A task fails with its job, as when the leader then misses its output.
    # Each job starts the engine anew, which is slow and may retry a task. So a second worker is no sign of
    # a requeue, and only the scheduler knows when the job left the queue.
    runs_in_jobs: bool = False
    request_formats: Mapping[str, RequestFormat] = _NONE  # Plain ``advise`` and the report follow the first.

    leader_rules: str | None = None  # Rules for its own faults, which come before all others.
    exception_rules: str | None = None  # Those that explain one of its exceptions.
    place_of: str | None = None  # It finds where in the workflow's document an exception arose.
    generated_scripts: str | None = None  # What marks a script that it wrote, whose paths cannot be changed.
    outcomes: Mapping[str, str] = _NONE  # What its reasons for a job's end mean, as a scheduler's outcomes.
    staging_folders: str = "$^"  # A pattern for its long temporary paths, which quotations leave out.
    closing_lines: str | None = None  # A pattern. From there on, a job's log only says that it failed.
    worker_program: str = "The job's program"

    # Sentences of advice.
    more_memory: str = ""
    more_time: str = "Ask for more time."
    more_tool_time: str = "Raise the limit, or split the input."
    more_disk: str = "Free space there, or work elsewhere."
    retry: str = ""
    resume: str = "Run it again."
    other_account: str = "Give an account or QOS that allows it."
    less_time: str = "Ask for less time, or for a longer partition."
    other_partition: str = "Name a partition that you may use."
    no_requeue: str = "If the step is not safe to start over, submit it with --no-requeue."
    shared_logs: str = "Send the jobs' logs to a folder that every node shares."
    install_on_nodes: str = "Install it where every node sees it."
    read_worker_log: str = "Read the job's own log."


@cache
def engines() -> dict[str, Engine]:
    paths = sorted(Path(__file__).parents[1].glob("engines/*/engine.py"))
    return {
        path.parent.name: import_module(f"otel_wf.engines.{path.parent.name}.engine").ENGINE for path in paths
    }


def engine_named(name: str | None) -> Engine:
    """Return that engine, or one with neutral words, as for a plain table of tasks."""
    return engines().get(name or "", Engine())


def request_formats() -> dict[str, tuple[Engine, RequestFormat]]:
    return {
        name: (engine, each) for engine in engines().values() for name, each in engine.request_formats.items()
    }


def load(address: str) -> Any:
    module, _, attribute = address.partition(":")
    return getattr(import_module(module), attribute) if attribute else import_module(module)
