"""Runs an incident's command once, out of sight, and tells whether it failed as the whole inputs do."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from otel_wf.base.errors import UserError
from otel_wf.base.quiet_files import file_tail, tail_text
from otel_wf.diagnosis.exit_status import relayed_signal
from otel_wf.incidents.manifest import Incident
from otel_wf.redaction import Redactor
from otel_wf.replay.debugger import Gdb, debug
from otel_wf.replay.layout import RUN_SCRIPT, Layout, lay_out
from otel_wf.replay.plan import plan_replay
from otel_wf.replay.running import STDERR, Frame, ReplayEnd, logs_in, run_script
from otel_wf.replay.script import REFUSED_STATUS, run_lines
from otel_wf.replay.stage_statuses import with_reports
from otel_wf.replay.verdict import fault_lines, not_said

# These only carry a crash out, for whoever gave them a bad pointer or called abort.
_RUNTIME_FILES = r"ld-|lib(?:c|m|pthread|gcc_s|stdc\+\+|c\+\+\w*|[a-z]+san)[.-]|$"
_RUNTIME_FUNCTIONS = r"_[_I]|(?:raise|abort|pthread_kill|malloc_printerr|malloc|free|std::terminate)\b"


class Replayed(NamedTuple):
    layout: Layout
    end: ReplayEnd

    def as_recorded(self, text: str) -> str:
        """Give the replay's words with the run's own paths, and without secrets."""
        return Redactor(os.environ).text(text.replace(self.layout.root, ""))

    def own_end(self, streams: Iterable[str]) -> ReplayEnd:
        """Give how the failed program itself ended, and what it said in these streams.

        What follows it in a pipe complains of less or more as its input shrinks, and is not compared.
        """
        end, stage = self.end, self.end.first_to_fail
        if stage and stage.program in (each.name for each in self.layout.plan.incident.suspects):
            said = {**end.said, STDERR: stage.said}
            end = ReplayEnd(stage.status, relayed_signal(stage.status), stage.program, said=said)
        said = {stream: self.as_recorded(end.said.get(stream, "")) for stream in streams}
        return end._replace(said=said, first_to_fail=None)

    def is_same(self, known: ReplayEnd, removed: Iterable[str] = ()) -> bool:
        """True for the same ending, place and stated fault. Paths may differ, but not be a removed file's."""
        new, names = self.own_end(known.said), list(map(os.path.basename, removed))
        for stream, then in known.said.items():
            lines = fault_lines(now := new.said[stream], known.signal)
            if not_said(fault_lines(then, known.signal), now) or not_said(lines, then):
                return False
            if any(name in line and name not in then for name in names for line in lines):
                return False
        return _ending(known) == _ending(new)


def replay(incident: Incident, home: Path, folder: Path, gdb: Gdb | None, unprotected: bool) -> Replayed:
    """Replay an incident in ``folder``. This takes over the process's stderr, so call it in a new one."""
    plan = plan_replay(incident, home)
    layout = lay_out(plan, home, folder, unprotected=unprotected)
    launches = plan.launches if gdb else with_reports(plan.launches)
    script = layout.write_protected(RUN_SCRIPT, run_lines(plan, launches))
    if gdb is None:
        return Replayed(layout, run_script(script, layout))
    with (folder / STDERR).open("wb") as stderr:
        os.dup2(stderr.fileno(), 2)
    try:
        end = debug(gdb, layout)
    except UserError:  # A cut may keep the container, and gdb in it, from starting.
        end = ReplayEnd(REFUSED_STATUS, None, was_run=False)
    said = {STDERR: tail_text(file_tail(stderr.name) or b""), **logs_in(layout)}
    return Replayed(layout, end._replace(said=said))


def _ending(end: ReplayEnd) -> tuple[object, ...]:
    """Say how and where a run ended. Without symbols the function is unknown, so the address must agree."""
    frame = crashed_in(end.backtrace)
    place = frame and (frame.file, frame.function or frame.offset, frame == end.backtrace[0])
    return end.program, end.status, end.signal, place


def crashed_in(backtrace: Sequence[Frame]) -> Frame | None:
    """Find the innermost call that is not the language's runtime."""
    outside = (frame for frame in backtrace if not re.match(_RUNTIME_FILES, frame.file))
    return next((frame for frame in outside if not re.match(_RUNTIME_FUNCTIONS, frame.function or "")), None)


def described(frame: Frame) -> str:
    address = f"{frame.file or '?'}+{frame.offset:#x}"
    return f"{frame.function} ({frame.line or address})" if frame.function else address
