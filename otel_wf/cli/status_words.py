"""What ``status`` and its live view both print."""

from otel_wf.analysis.live import LiveView, StepProgress
from otel_wf.base.short_names import shortened_apart
from otel_wf.base.text import counted, one_line
from otel_wf.base.units import NS_PER_S, format_duration
from otel_wf.cli.common import local_time
from otel_wf.conventions import spans as kinds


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
        engines = now.engines_counts()
        counts = ", ".join(f"{now.counts[status] - engines[status]:,} {status}" for status in kinds.STATUSES)
        if engines.total():
            failed = f", of which {engines[kinds.FAILED]:,} failed" if engines[kinds.FAILED] else ""
            counts += f" (and {counted(engines.total(), 'job')} of the engine's own{failed})"
        lines.append(
            f"Tasks: at least {counts}; records are missing" if lacks_records else f"Tasks: {counts}"
        )
    elif lacks_records:
        lines.append("The records of its tasks are missing.")
    else:
        lines.append("It has recorded no tasks" + ("." if state.ended_ns else " yet."))
    return [*lines, f"Time left: {now.time_left}"] if now.time_left else lines


def step_rows(now: LiveView, longest_name: int, most: int | None) -> list[list[str]]:
    """Make a row for each step, busy ones first. Those left over share a row, so the rows add up."""
    own = [step for step in now.steps or () if not step.internal]
    ranked = sorted(own, key=lambda step: (not (step.running or step.queued), not step.failed))
    rest = set(ranked[most - 1 :] if most and len(ranked) > most else ())
    labels = shortened_apart((step.step for step in own), longest_name)
    rows = [_row(labels[step.step], [step]) for step in own if step not in rest]
    internal = [step for step in now.steps or () if step.internal]
    for label, steps in ((counted(len(rest), "other step"), [*rest]), ("the engine's own", internal)):
        rows += [_row(f"({label})", steps)] if steps else []
    return rows


def _row(label: str, steps: list[StepProgress]) -> list[str]:
    done, *others = (f"{sum(column):,}" for column in zip(*(step[2:6] for step in steps), strict=True))
    planned = sum(step.planned or 0 for step in steps)
    return [label, f"{done} of {planned:,}" if planned else done, *others]
