"""Points to the tasks on which a run that has not failed is hanging."""

import shlex
import time

from otel_wf.analysis.activity import IDLE, OpenTask, open_tasks
from otel_wf.base.text import counted, one_line
from otel_wf.base.units import format_duration
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.diagnosis.phrases import SHORTEST_HANG_S
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import title_of
from otel_wf.recording.span import Span

_MOST_TASKS = 5


def idle_notices(recording: Recording, stall_after_s: float | None) -> list[str]:
    """Describe each idle task. Where no task at all works, a short quiet is worth telling of too."""
    spans = {span.span_id: span for span in recording.open_spans()}
    found = open_tasks(spans.values(), time.time_ns(), stall_after_s)
    running = [each for each in found if each.task.status != kinds.QUEUED and not each.task.service]
    is_all_quiet = all(each.waits_on and (each.task.quiet_s or 0) >= SHORTEST_HANG_S for each in running)
    idle = [each for each in running if each.activity == IDLE or is_all_quiet]
    idle.sort(key=lambda each: -(each.task.quiet_s or 0))
    more = f"`otel-wf status` shows {counted(len(idle) - _MOST_TASKS, 'more such task')}."
    notices = [_notice(each, spans[each.task.id]) for each in idle[:_MOST_TASKS]]
    return notices + ([more] if len(idle) > _MOST_TASKS else [])


def _notice(item: OpenTask, span: Span) -> str:
    waiting = f", waiting on {item.waits_on}" if item.waits_on else ""
    quiet = format_duration(item.task.quiet_s)
    lines = [f"{title_of(span)} is still running, and has done nothing for {quiet}{waiting}."]
    if command := shlex.join(span.texts(attr.WAITING_ARGS)) or item.command:
        lines.append(f"  $ {one_line(command, 400)}")
    return "\n".join(lines)
