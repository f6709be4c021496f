import shlex
from collections.abc import Sequence

import click

from otel_wf.analysis.live import LiveView
from otel_wf.analysis.orphans import orphan_row
from otel_wf.base.errors import UserError
from otel_wf.base.settings import read_settings
from otel_wf.base.units import NS_PER_S
from otel_wf.cli.common import json_option, opened_run, print_json, run_argument, warn
from otel_wf.cli.status_words import print_status
from otel_wf.conventions import attributes as attr
from otel_wf.recording.records import TaskRecord

_SCREENFUL = 20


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
        if watch:
            from otel_wf.cli.status_watch import keep_showing

            keep_showing(recording, settings.stall_after_s)
        elif as_json:
            failed = recording.tasks(failed_only=True)
            print_json([_as_object(LiveView(recording, settings.stall_after_s, failed=failed), failed)])
        else:
            now = LiveView(recording, settings.stall_after_s)
            print_status(now, shlex.quote(run or recording.info.id), None if in_full else _SCREENFUL)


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
        "counts": now.counts,
        "records_missing": now.recording.lacks_records(),
        "steps": None if now.steps is None else [step._asdict() for step in now.steps],
        "time_left": left and left._asdict(),
        "running": [
            {
                **item.task.row(),
                "command": item.command(),
                "programs": item.programs(),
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
                "pending_reason": item.span.text(attr.BATCH_PENDING_REASON),
                "why": item.why_it_waits(),
            }
            for item in now.queued
        ],
        "orphans": list(map(orphan_row, now.orphans)),
        "failed": [task.row() for task in failed],
    }
