import os
import shlex
import time
from contextlib import suppress
from pathlib import Path

import click

from otel_wf.analysis.activity import open_tasks
from otel_wf.analysis.changes import Changed, what_changed
from otel_wf.analysis.concerns import idle_notices
from otel_wf.analysis.downstream import downstream_tasks
from otel_wf.analysis.failures import FailureGroup, root_failures
from otel_wf.analysis.output_hints import hints_in
from otel_wf.base.engine import engines
from otel_wf.base.errors import UserError
from otel_wf.base.settings import DEFAULT_DIRECTORY, read_settings
from otel_wf.base.text import counted
from otel_wf.base.units import MIB
from otel_wf.cli.common import echo, first_few, json_option, opened_run, print_json, run_argument, warn
from otel_wf.conventions import spans as kinds
from otel_wf.recording.folder import RunFolder, find_run, list_runs
from otel_wf.recording.reader import Recording
from otel_wf.recording.stored import spans_bytes

_MOST_READ_BYTES = 8 * MIB  # Of spans: some 20,000 tasks. Of a larger run only the failures are read.
_MOST_NAMED = 10
_OF_GROUP = ("step", "count", "recovered", "batch_id", "batch_log", "host", "trace_id")
_OF_FAILURE = ("cause", "reason", "hidden", "program", "signal", "exit_code", "incident")


@click.command()
@run_argument
@click.option(
    "--since", metavar="RUN", help="Say what has changed since this run. Default: the last that passed."
)
@json_option
def command(run: str | None, since: str | None, as_json: bool) -> None:
    """Explain each root failure: its cause, the evidence and the next step.

    Given an incident in place of RUN, it explains that failure alone.
    """
    _refuse_if_unrecorded(run)
    settings, remark = read_settings(), warn if as_json else echo
    run, incident = _run_and_incident(settings.directory, run)
    with opened_run(run) as recording:
        # An incident's ID is looked up only in OTEL_WF_DIR.
        by_path = recording.folder.path.parent != settings.directory
        groups, state = root_failures(recording, by_path=by_path, incident=incident), recording.state()
        if incident and not groups:
            raise UserError(f"incident {incident} is no root failure. See `otel-wf why {recording.info.id}`.")
        earlier = Recording(find_run(settings.directory, since)) if since else None
        changes = what_changed(recording, groups, earlier)
        is_large = spans_bytes(recording.folder) > _MOST_READ_BYTES
        after = [None] * len(groups) if is_large else downstream_tasks(recording, groups)
        found = [(group, changes.get(group.step), names) for group, names in zip(groups, after, strict=True)]
        if as_json:
            print_json(_as_object(*each) for each in found)
        elif groups:
            for number, each in enumerate(found):
                _show(*each, first=not number)
        else:
            subject = "recorded task" if recording.lacks_records() else "task"
            outside = " Its leader stopped for another reason; see its own output."
            outside = outside if state.status == kinds.FAILED else ""
            echo(f"No {subject} of run {recording.info.id} has failed.{outside}")
        hints = [] if is_large else hints_in(recording)
        for hint in hints[:_MOST_NAMED]:
            remark(f"Hint: {hint.text}")
        if is_large or hints[_MOST_NAMED:]:
            too_large = "this run is too large to look for odd outputs or downstream tasks here"
            warn(f"{too_large if is_large else 'there are more'}. `otel-wf samples` has the hints.")
        unfinished = open_tasks(recording.open_spans(), time.time_ns(), settings.stall_after_s)
        for notice in idle_notices(unfinished):
            remark(notice)
        if state.leader_dead:
            warn("the leader died without ending the run. `otel-wf status` shows what it left open.")


def _run_and_incident(directory: Path, name: str | None) -> tuple[str | None, str | None]:
    """Take a name that is no run's for an incident's, if there is such an incident."""
    try:
        find_run(directory, name)
    except UserError:
        from otel_wf.incidents.lookup import find_incident

        with suppress(UserError):  # Opening the run then says what is wrong.
            home = find_incident(directory, name or "").home
            if home.parent == (run := RunFolder(home.parent.parent)).incidents:  # An unpacked one has no run.
                return str(run.path), home.name
    return name, None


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


def _as_object(group: FailureGroup, changed: Changed | None, after: list[str] | None) -> dict[str, object]:
    return {
        **{name: getattr(group, name) for name in _OF_GROUP},
        **{name: getattr(group.failure, name) for name in _OF_FAILURE},
        "evidence": group.failure.evidence,
        "advice": group.failure.advice,
        "passed_in": changed and changed.run,
        "changes": changed.differences if changed else [],
        "commands": group.commands,
        "tasks": [task.name for task in group.tasks],
        "labels": [task.label for task in group.tasks if task.label],
        "downstream": after,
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
        echo(f"  - Downstream, and so also in doubt: {first_few(after, _MOST_NAMED)}.")
    for line in changed.lines() if changed else ():
        echo(f"  - {line}")
    if group.failure.advice:
        echo(f"  {group.failure.advice}")
    for line in group.commands:
        echo(f"    {line}")
