from __future__ import annotations

import shlex
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import click

from otel_wf.analysis.activity import OpenTask, dead_leader_notice, open_tasks
from otel_wf.analysis.failures import FailureGroup, root_failures
from otel_wf.cli.common import (
    echo,
    json_option,
    local_time,
    opened_run,
    print_filled,
    print_json,
    run_argument,
)
from otel_wf.conventions import spans as kinds
from otel_wf.recording.folder import RunInfo
from otel_wf.recording.reader import Recording, RunState
from otel_wf.recording.records import TaskRecord
from otel_wf.text import one_line
from otel_wf.units import NS_PER_S, format_duration, format_size

_SCREENFUL = 20
_LONGEST_NAME = 40


@dataclass(frozen=True)
class _Snapshot:
    info: RunInfo
    state: RunState
    counts: Counter[str]
    running: list[OpenTask]
    queued: list[OpenTask]
    failed: list[TaskRecord]
    now_ns: int

    @staticmethod
    def of(recording: Recording) -> _Snapshot:
        """Parses only what is open or failed, so that a large run answers quickly."""
        unfinished = open_tasks(recording.open_spans())
        running = [item for item in unfinished if item.task.status == kinds.RUNNING]
        queued = [item for item in unfinished if item.task.status == kinds.QUEUED]
        failed = recording.tasks(failed_only=True)
        # A live run moves on between two readings, so what is listed is counted from the lists.
        counts = Counter({kinds.RUNNING: len(running), kinds.QUEUED: len(queued), kinds.FAILED: len(failed)})
        counts[kinds.SUCCEEDED] = recording.succeeded_tasks()
        return _Snapshot(recording.info, recording.state(), counts, running, queued, failed, time.time_ns())

    def since_s(self, time_ns: float | None) -> float | None:
        return None if time_ns is None else max(0, self.now_ns - time_ns) / NS_PER_S


@click.command()
@run_argument
@click.option("--all", "in_full", is_flag=True, help=f"List everything, not {_SCREENFUL} rows of each kind.")
@json_option
def command(run: str | None, in_full: bool, as_json: bool) -> None:
    """Show what is queued, running and failed, now."""
    with opened_run(run) as recording:
        now = _Snapshot.of(recording)
        if as_json:
            print_json([_as_object(now)])
            return
        _print_headline(now, recording)
        limit = None if in_full else _SCREENFUL
        running = "Running when last seen" if now.state.ended_ns else "Running"
        _print_section(running, _RUNNING, [_running_row(now, item) for item in now.running], limit)
        _print_section("Queued", _QUEUED, _queued_rows(now), limit)
        failures = root_failures(recording)
        groups = sorted(failures, key=lambda group: -(group.latest_ns or 0))
        _print_section("Failed attempts", _FAILED, list(map(_failed_row, groups)), limit)
        if groups:
            echo(f"\n`otel-wf why {shlex.quote(run or now.info.id)}` explains the failures.")


_RUNNING = ("TASK", "HOST", "BATCH ID", "TIME", "MEMORY", "OF", "LAST SEEN", "COMMAND")
_QUEUED = ("STEP", "JOBS", "LONGEST WAIT", "PARTITION", "REASON")
_FAILED = ("STEP", "ATTEMPTS", "CAUSE", "LATEST", "HOST", "INCIDENT")
_NUMBERS = ("TIME", "MEMORY", "OF", "LAST SEEN", "JOBS", "LONGEST WAIT", "ATTEMPTS")


def _print_headline(now: _Snapshot, recording: Recording) -> None:
    state = now.state
    echo(f"{one_line(now.info.workflow)} ({one_line(now.info.id)}): {state.status}", bold=True)
    if notice := dead_leader_notice(recording):
        echo(notice, bold=True)
    lasted_s = ((state.ended_ns or now.now_ns) - state.started_ns) / NS_PER_S
    if state.started_ns and lasted_s > 0:
        lasted = format_duration(lasted_s)
        echo(
            f"Started {local_time(state.started_ns)}, "
            + (f"ran {lasted}" if state.ended_ns else f"{lasted} ago")
        )
    if state.leader and state.status == kinds.RUNNING:
        seen = format_duration(now.since_s(state.leader.beat_ns))
        echo(f"Leader: process {state.leader.pid} on {state.leader.host}, last seen {seen} ago")
    if now.counts.total():
        echo("Tasks: " + ", ".join(f"{now.counts[status]:,} {status}" for status in kinds.STATUSES))
    else:
        echo("It has recorded no tasks" + ("." if state.ended_ns else " yet."))


def _print_section(
    title: str, headings: Sequence[str], rows: list[list[str | None]], limit: int | None
) -> None:
    if not rows:
        return
    echo(f"\n{title}", bold=True)
    shown = rows[:limit]
    print_filled(headings, shown, _NUMBERS)
    if len(shown) < len(rows):
        echo(f"... and {len(rows) - len(shown):,} more; --all lists them.")


def _running_row(now: _Snapshot, item: OpenTask) -> list[str | None]:
    task, seen_s = item.task, item.last_seen_s
    memory, request = task.usage.last_memory_bytes, task.request.memory_bytes
    # With no leader to close it, a task may be long gone, so only the time that was seen counts.
    elapsed_s = task.duration_s if now.state.ended_ns else now.since_s(task.start_ns)
    return [
        one_line(task.title, _LONGEST_NAME),
        task.host,
        task.batch_id,
        None if elapsed_s is None else format_duration(elapsed_s),
        "-" if memory is None else format_size(memory),
        None if request is None else format_size(request),
        None if seen_s is None else f"{format_duration(now.since_s(seen_s * NS_PER_S))} ago",
        item.command,
    ]


def _queued_rows(now: _Snapshot) -> list[list[str | None]]:
    groups: dict[tuple[str, str | None, str | None], list[TaskRecord]] = {}
    for item in now.queued:
        groups.setdefault((item.task.step, item.task.partition, item.pending_reason), []).append(item.task)
    waits = {key: format_duration(now.since_s(tasks[0].issued_ns)) for key, tasks in groups.items()}
    return [[one_line(k[0], _LONGEST_NAME), f"{len(groups[k]):,}", wait, *k[1:]] for k, wait in waits.items()]


def _failed_row(group: FailureGroup) -> list[str | None]:
    return [
        one_line(group.step, _LONGEST_NAME),
        f"{group.count:,}",
        group.failure.headline,
        local_time(group.latest_ns) if group.latest_ns else None,
        group.host,
        group.failure.incident,
    ]


def _as_object(now: _Snapshot) -> dict[str, object]:
    state, leader = now.state, now.state.leader
    return {
        "id": now.info.id,
        "workflow": now.info.workflow,
        "status": state.status,
        "leader": leader
        and {
            "host": leader.host,
            "pid": leader.pid,
            "dead": state.leader_dead,
            "last_seen_time": leader.beat_ns / NS_PER_S,
        },
        "counts": {status: now.counts[status] for status in kinds.STATUSES},
        "running": [
            {**item.task.row(), "command": item.command, "last_seen_time": item.last_seen_s}
            for item in now.running
        ],
        "queued": [
            {
                **item.task.row(),
                "queue_s": now.since_s(item.task.issued_ns),
                "pending_reason": item.pending_reason,
            }
            for item in now.queued
        ],
        "failed": [task.row() for task in now.failed],
    }
