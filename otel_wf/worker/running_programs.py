"""Which of a script's programs are running now."""

from otel_wf.shell.brief import brief_words
from otel_wf.shell.command_line import is_shell_or_wrapper
from otel_wf.worker.command import Command

_MOST = 4


def running_programs(command: Command) -> list[str]:
    """List the programs that the command's innermost shells have started, with redacted arguments."""
    meter = command.meter
    seen_ns = max((stage.last_seen_ns for stage in list(meter.stages.values())), default=0)
    alive = {
        stage.process.pid: stage
        for stage in list(meter.stages.values())
        if stage.last_seen_ns == seen_ns >= (meter.last_seen_ns or 0) and not stage.process.exited
    }
    parents = {child: pid for pid, stage in alive.items() for child in stage.process.children}
    started = {
        pid
        for pid, stage in alive.items()
        if is_shell_or_wrapper(alive[parents[pid]].arguments if pid in parents else command.argv)
        and not is_shell_or_wrapper(stage.arguments)
    }
    for pid in list(started):  # A container's runtime gives way to the tool inside it.
        while pid := parents.get(pid, 0):
            started.discard(pid)
    redacted = command.task.worker.redactor.arguments
    return [brief_words(redacted(alive[pid].arguments)) for pid in alive if pid in started][:_MOST]
