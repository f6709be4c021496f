"""What ``status`` prints, in parts that its live view shares."""

from collections.abc import Sequence

from otel_wf.analysis.activity import OpenTask
from otel_wf.analysis.failures import FailureGroup, root_failures
from otel_wf.analysis.live import LiveView, StepProgress, Waiting
from otel_wf.analysis.orphans import orphan_lines
from otel_wf.base.short_names import shortened_apart
from otel_wf.base.text import counted, one_line, shortened
from otel_wf.base.units import NS_PER_S, format_duration
from otel_wf.cli.common import Row, echo, local_time, print_rows
from otel_wf.conventions import spans as kinds

STEP_HEADINGS = ("STEP", "DONE", "RUNNING", "QUEUED", "FAILED")
_NUMBERS = (*map(str.upper, LiveView.RUNNING_FIGURES), "JOBS", "LONGEST WAIT", "ATTEMPTS", *STEP_HEADINGS[1:])
_LONGEST_NAME = 40


def print_status(now: LiveView, run: str, limit: int | None) -> None:
    for number, line in enumerate(headline(now)):
        echo(line, bold=not number or line == now.dead_leader)
    for number, line in enumerate(orphan_lines(now.orphans)):
        echo(line if number else f"\n{line}", bold=not number)
    if now.concerns:
        echo("\nNeeds a look", bold=True)
        for item, _, text in now.concerns[:limit]:
            echo(f"{shortened(item.task.title, 80)}: {text}")
            if programs := item.programs():
                echo(f"  It runs: {one_line(programs, 200)}")
        _print_more(len(now.concerns), len(now.concerns[:limit]))
        echo(f"`otel-wf logs {now.concerns[0].item.task.id} {run}` shows what the first has written.")
    _print_section("Steps", step_rows(now, _LONGEST_NAME, limit))
    running = running_rows(now, now.running[:limit], _LONGEST_NAME)
    _print_section("Running when last seen" if now.state.ended_ns else "Running", running, len(now.running))
    waiting, groups = now.waiting(), sorted(root_failures(now.recording), key=lambda g: -(g.latest_ns or 0))
    steps = shortened_apart([*(w.step for w in waiting), *(group.step for group in groups)], _LONGEST_NAME)
    _print_section("Queued", [_queued_row(steps[each.step], each) for each in waiting[:limit]], len(waiting))
    _print_section("Failed attempts", [_failed_row(steps[g.step], g) for g in groups[:limit]], len(groups))
    if groups:
        echo(f"\n`otel-wf why {run}` explains the failures.")


def _print_section(title: str, rows: Sequence[Row], in_all: int = 0) -> None:
    if rows:
        echo(f"\n{title}", bold=True)
        print_rows(rows, _NUMBERS)
        _print_more(in_all, len(rows))


def _print_more(in_all: int, shown: int) -> None:
    if in_all > shown:
        echo(f"... and {in_all - shown:,} more; --all lists them.")


def _queued_row(step: str, group: Waiting) -> Row:
    wait = {"JOBS": f"{group.jobs:,}", "LONGEST WAIT": format_duration(group.longest_s)}
    return {"STEP": step, **wait, "PARTITION": group.partition, "REASON": group.reason}


def _failed_row(step: str, group: FailureGroup) -> Row:
    return {
        "STEP": step,
        "ATTEMPTS": f"{group.count:,}",
        "CAUSE": group.failure.headline,
        "LATEST": local_time(group.latest_ns) if group.latest_ns else None,
        "HOST": group.host,
        "INCIDENT": group.failure.incident,
    }


def headline(now: LiveView) -> list[str]:
    state, info = now.state, now.recording.info
    lines = [f"{one_line(info.workflow)} ({one_line(info.id)}): {state.status}"]
    lines += filter(None, [now.dead_leader])
    lasted_s = ((state.ended_ns or now.now_ns) - state.started_ns) / NS_PER_S
    if state.started_ns and lasted_s > 0:
        lasted = f"ran {format_duration(lasted_s)}" if state.ended_ns else f"{format_duration(lasted_s)} ago"
        lines.append(f"Started {local_time(state.started_ns)}, {lasted}")
    if state.leader and state.status == kinds.RUNNING:
        seen = format_duration(now.since_s(state.leader.beat_ns))
        place = "" if state.leader.is_rebuilt else f"process {state.leader.pid} on {state.leader.host}, "
        lines.append(f"Leader: {place}last seen {seen} ago")
    lacks_records = now.recording.lacks_records()
    if now.counts.total():
        engines = now.engines_counts
        counts = ", ".join(f"{now.counts[status] - engines[status]:,} {status}" for status in kinds.STATUSES)
        if engines.total():
            failed = f", of which {engines[kinds.FAILED]:,} failed" if engines[kinds.FAILED] else ""
            counts += f" (and {counted(engines.total(), 'job')} of the engine's own{failed})"
        lines.append("Tasks: " + (f"at least {counts}; records are missing" if lacks_records else counts))
    elif lacks_records:
        lines.append("The records of its tasks are missing.")
    else:
        lines.append("It has recorded no tasks" + ("." if state.ended_ns else " yet."))
    return [*lines, f"Time left: {now.time_left}"] if now.time_left else lines


def step_rows(now: LiveView, longest_name: int, most: int | None) -> list[Row]:
    """Make a row for each step, busy ones first. Those left over share a row, so the rows add up."""
    own = [step for step in now.steps or () if not step.internal]
    ranked = sorted(own, key=lambda step: (not (step.running or step.queued), not step.failed))
    rest = set(ranked[most - 1 :] if most and len(ranked) > most else ())
    labels = shortened_apart((step.step for step in own), longest_name)
    rows = [_step_row(labels[step.step], [step]) for step in own if step not in rest]
    internal = [step for step in now.steps or () if step.internal]
    for label, steps in ((counted(len(rest), "other step"), [*rest]), ("the engine's own", internal)):
        rows += [_step_row(f"({label})", steps)] if steps else []
    return rows


def _step_row(label: str, steps: list[StepProgress]) -> Row:
    done, *others = (f"{sum(column):,}" for column in zip(*(step[2:6] for step in steps), strict=True))
    planned = sum(step.planned or 0 for step in steps)
    cells = [label, f"{done} of {planned:,}" if planned else done, *others]
    return dict(zip(STEP_HEADINGS, cells, strict=True))


def running_rows(now: LiveView, items: Sequence[OpenTask], longest_name: int) -> list[Row]:
    titles = shortened_apart((item.task.title for item in items), longest_name)
    rows = ({"Task": titles[item.task.title], **now.running_row(item)} for item in items)
    return [{heading.upper(): cell for heading, cell in row.items()} for row in rows]
