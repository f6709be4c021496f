import os
import shlex
from pathlib import Path

import click

from otel_wf.analysis.comparison import Changed, what_changed
from otel_wf.analysis.downstream import downstream_tasks
from otel_wf.analysis.failures import FailureGroup, root_failures
from otel_wf.analysis.idle_tasks import idle_notices
from otel_wf.analysis.output_hints import output_hints, outputs_in
from otel_wf.base.engine import engines
from otel_wf.base.errors import UserError
from otel_wf.base.settings import DEFAULT_DIRECTORY, read_settings
from otel_wf.base.text import counted, one_line
from otel_wf.base.units import MIB
from otel_wf.cli.common import echo, json_option, opened_run, print_json, run_argument, warn
from otel_wf.conventions import spans as kinds
from otel_wf.recording.folder import find_run, list_runs
from otel_wf.recording.reader import Recording
from otel_wf.recording.stored import spans_bytes

_MOST_READ_BYTES = 8 * MIB  # Of spans: some 20,000 tasks. Of a larger run only the failures are read.
_MOST_NAMED = 10


@click.command()
@run_argument
@click.option(
    "--since", metavar="RUN", help="Say what has changed since this run. Default: the last that passed."
)
@json_option
def command(run: str | None, since: str | None, as_json: bool) -> None:
    """Explain each root failure: its cause, the evidence and the next step."""
    _refuse_if_unrecorded(run)
    with opened_run(run) as recording:
        # An incident's ID is looked up only in OTEL_WF_DIR.
        groups = root_failures(recording, by_path=recording.folder.path.parent != read_settings().directory)
        state = recording.state()
        earlier = [Recording(find_run(read_settings().directory, since))] if since else None
        changes = what_changed(recording, groups, earlier)
        is_large = spans_bytes(recording.folder) > _MOST_READ_BYTES
        after = [None] * len(groups) if is_large else downstream_tasks(recording, groups)
        if as_json:
            objects = (_as_object(group, changes.get(group.step)) for group in groups)
            print_json({**each, "downstream": names} for each, names in zip(objects, after, strict=True))
        elif not groups:
            outside = " Its leader stopped for another reason; see its own output."
            outside = outside if state.status == kinds.FAILED else ""
            task = "recorded task" if recording.lacks_records() else "task"
            echo(f"No {task} of run {recording.info.id} has failed.{outside}")
        else:
            for number, group in enumerate(groups):
                _show(group, changes.get(group.step), after[number], first=not number)
        hints = [] if is_large else list(output_hints(outputs_in(recording)))
        for hint in hints[:_MOST_NAMED]:
            (warn if as_json else echo)(f"Hint: {hint}")
        if is_large or hints[_MOST_NAMED:]:
            left = (
                "this run is too large to look for odd outputs or downstream tasks here"
                if is_large
                else "there are more"
            )
            warn(f"{left}. `otel-wf samples` has the hints.")
        for notice in idle_notices(recording, read_settings().stall_after_s):
            (warn if as_json else echo)(notice)
        if state.leader_dead:
            warn("the leader died without ending the run. `otel-wf status` shows what it left open.")


def _refuse_if_unrecorded(run: str | None) -> None:
    """Name the command that imports an engine's log, where there is one and no recording of this folder."""
    folder = Path(run or ".")
    for engine in engines().values():
        if engine.launch_log and os.path.isfile(folder / engine.launch_log):
            directory = folder / DEFAULT_DIRECTORY if run else read_settings().directory
            if not list_runs(directory):
                how = shlex.join(["otel-wf", "import", str(folder)])
                raise UserError(
                    f"no runs in {directory}, but {engine.title} has left its {engine.launch_log}. "
                    f"Run `{how}`, and then `otel-wf why`."
                )


def _as_object(group: FailureGroup, changed: Changed | None) -> dict[str, object]:
    of_failure = (
        "cause",
        "reason",
        "hidden",
        "program",
        "signal",
        "exit_code",
        "incident",
        "evidence",
        "advice",
    )
    return {
        **{
            name: getattr(group, name)
            for name in ("step", "count", "recovered", "batch_id", "batch_log", "host", "trace_id")
        },
        **{name: getattr(group.failure, name) for name in of_failure},
        "passed_in": changed and changed.run,
        "changes": changed.differences if changed else [],
        "commands": group.commands,
        "tasks": [task.name for task in group.tasks],
        "labels": [task.label for task in group.tasks if task.label],
    }


def _show(group: FailureGroup, changed: Changed | None, after: list[str] | None, *, first: bool) -> None:
    echo(("" if first else "\n") + group.headline, bold=True)
    recovered = f", {group.recovered:,} made good by a retry" if group.recovered else ""
    count = counted(group.count, "command" if group.failure.hidden else "failed attempt")
    names = ", ".join(task.title for task in group.tasks)
    echo(f"  {count}{recovered}: {names}")
    place = [group.host and f"host {group.host}", group.batch_id and f"batch job {group.batch_id}"]
    echo("  " + ", ".join(filter(None, [*place, f"trace {group.trace_id}"])))
    if group.batch_log:
        echo(f"  batch log {group.batch_log}")
    for line in group.failure.evidence:
        echo(f"  - {line}")
    if after:
        more = f" and {len(after) - _MOST_NAMED:,} more" if after[_MOST_NAMED:] else ""
        echo(f"  - Downstream, and so also in doubt: {', '.join(map(one_line, after[:_MOST_NAMED]))}{more}.")
    for line in changed.lines() if changed else ():
        echo(f"  - {line}")
    if group.failure.advice:
        echo(f"  {group.failure.advice}")
    for line in group.commands:
        echo(f"    {line}")
