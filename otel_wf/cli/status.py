import shlex
from collections.abc import Sequence

import click

from otel_wf.analysis.failures import FailureGroup, root_failures
from otel_wf.analysis.live import LiveView, Viewer, why_it_waits
from otel_wf.analysis.orphans import orphan_lines
from otel_wf.analysis.running_rows import FIGURES, HEADINGS, running_row
from otel_wf.base.errors import UserError
from otel_wf.base.settings import read_settings
from otel_wf.base.short_names import shortened_apart
from otel_wf.base.text import one_line, shortened
from otel_wf.base.units import NS_PER_S, format_duration
from otel_wf.cli.common import (
    echo,
    json_option,
    local_time,
    opened_run,
    print_filled,
    print_json,
    run_argument,
    warn,
)
from otel_wf.cli.status_words import headline, step_rows
from otel_wf.conventions import spans as kinds
from otel_wf.recording.records import TaskRecord

_SCREENFUL = 20
_LONGEST_NAME = 40
_STEPS = ("STEP", "DONE", "RUNNING", "QUEUED", "FAILED")
_RUNNING = ("TASK", *map(str.upper, HEADINGS))
_QUEUED = ("STEP", "JOBS", "LONGEST WAIT", "PARTITION", "REASON")
_FAILED = ("STEP", "ATTEMPTS", "CAUSE", "LATEST", "HOST", "INCIDENT")
_NUMBERS = (*map(str.upper, FIGURES), "JOBS", "LONGEST WAIT", "ATTEMPTS", *_STEPS[1:])


@click.command()
@run_argument
@click.option("--all", "in_full", is_flag=True, help=f"List everything, not {_SCREENFUL} rows of each kind.")
@click.option("--watch", is_flag=True, help="Keep one screen up to date until the run ends.")
@json_option
def command(run: str | None, in_full: bool, watch: bool, as_json: bool) -> None:
    """Show what is queued, running, stuck and failed, and the time left."""
    if watch and (as_json or in_full):
        raise UserError("--watch shows one screen, so it takes neither --json nor --all")
    settings = read_settings()
    for problem in settings.problems:
        warn(problem)
    with opened_run(run) as recording:
        viewer = Viewer(recording, settings.stall_after_s)
        if watch:
            from otel_wf.cli.status_watch import keep_showing

            keep_showing(viewer)
        elif as_json:
            failed = recording.tasks(failed_only=True)
            print_json([_as_object(viewer.view(recording, failed), failed)])
        else:
            _print(
                viewer.view(recording), shlex.quote(run or recording.info.id), None if in_full else _SCREENFUL
            )


def _print(now: LiveView, run: str, limit: int | None) -> None:
    for number, line in enumerate(headline(now)):
        echo(line, bold=not number or line == now.dead_leader)
    for number, line in enumerate(orphan_lines(now.orphans)):
        echo(line if number else f"\n{line}", bold=not number)
    if now.concerns:
        echo("\nNeeds a look", bold=True)
        for item, _, text in now.concerns[:limit]:
            echo(f"{shortened(item.task.title, 80)}: {text}")
            if item.programs:
                echo(f"  It runs: {one_line(item.programs, 200)}")
        _print_rest(now.concerns, limit)
        echo(f"`otel-wf logs {now.concerns[0].item.task.id} {run}` shows what the first has written.")
    _print_section("Steps", _STEPS, step_rows(now, _LONGEST_NAME, limit), None)
    running = "Running when last seen" if now.state.ended_ns else "Running"
    titles = shortened_apart((item.task.title for item in now.running), _LONGEST_NAME)
    rows = [[titles[item.task.title], *running_row(now, item).values()] for item in now.running]
    _print_section(running, _RUNNING, rows, limit)
    waiting = now.waiting()
    groups = sorted(root_failures(now.recording), key=lambda group: -(group.latest_ns or 0))
    steps = shortened_apart([*(w.step for w in waiting), *(group.step for group in groups)], _LONGEST_NAME)
    rows = [
        [steps[w.step], f"{w.jobs:,}", format_duration(w.longest_s), w.partition, w.reason] for w in waiting
    ]
    _print_section("Queued", _QUEUED, rows, limit)
    _print_section(
        "Failed attempts", _FAILED, [[steps[each.step], *_failed_row(each)] for each in groups], limit
    )
    if groups:
        echo(f"\n`otel-wf why {run}` explains the failures.")


def _print_section(
    title: str, headings: Sequence[str], rows: Sequence[Sequence[str | None]], limit: int | None
) -> None:
    if rows:
        echo(f"\n{title}", bold=True)
        print_filled(headings, rows[:limit], _NUMBERS)
        _print_rest(rows, limit)


def _print_rest(rows: Sequence[object], limit: int | None) -> None:
    if limit is not None and len(rows) > limit:
        echo(f"... and {len(rows) - limit:,} more; --all lists them.")


def _failed_row(group: FailureGroup) -> list[str | None]:
    return [
        f"{group.count:,}",
        group.failure.headline,
        local_time(group.latest_ns) if group.latest_ns else None,
        group.host,
        group.failure.incident,
    ]


def _as_object(now: LiveView, failed: Sequence[TaskRecord]) -> dict[str, object]:
    state, leader, left = now.state, now.state.leader, now.time_left
    found: dict[str, dict[str, str]] = {}
    for item, kind, text in now.concerns:
        found.setdefault(item.task.id, {})[kind] = text
    return {
        "id": now.recording.info.id,
        "workflow": now.recording.info.workflow,
        "status": state.status,
        "leader": leader
        and {
            "host": leader.host,
            "pid": leader.pid or None,
            "dead": state.leader_dead,
            "last_seen_time": leader.beat_ns / NS_PER_S,
        },
        "counts": {status: now.counts[status] for status in kinds.STATUSES},
        "records_missing": now.recording.lacks_records(),
        "steps": None if now.steps is None else [step._asdict() for step in now.steps],
        "time_left": left and left._asdict(),
        "running": [
            {
                **item.task.row(),
                "command": item.command,
                "programs": item.programs,
                "last_seen_time": item.last_seen_s,
                "activity": item.activity,
                "idle_s": item.idle_s,
                "waits_on": item.waits_on,
                "recent_cores": item.recent_cores,
                "concerns": found.get(item.task.id, {}),
            }
            for item in now.running
        ],
        "queued": [
            {
                **item.task.row(),
                "queue_s": now.since_s(item.task.issued_ns),
                "pending_reason": item.pending_reason,
                "why": why_it_waits(item),
            }
            for item in now.queued
        ],
        "orphans": [orphan.row() for orphan in now.orphans],
        "failed": [task.row() for task in failed],
    }
