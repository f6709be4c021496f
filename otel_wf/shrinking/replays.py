"""Runs an incident's command once, out of sight and protected as any replay is.

These functions change their process's streams, so they are for ``in_processes``.
"""

import os
import re
import resource
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from otel_wf.base.errors import UserError
from otel_wf.base.quiet_files import file_tail, tail_text
from otel_wf.base.text import one_line
from otel_wf.incidents.manifest import Incident
from otel_wf.redaction import Redactor
from otel_wf.replay import debugger, programs, script
from otel_wf.replay.layout import RUN_SCRIPT, Layout, lay_out
from otel_wf.replay.plan import ReplayPlan, plan_replay
from otel_wf.replay.protection import REFUSED_STATUS
from otel_wf.replay.running import ReplayEnd, run_script
from otel_wf.replay.stage_statuses import with_reports
from otel_wf.shell.container_edits import edit_containers, running
from otel_wf.shell.container_line import DAEMON_RUNTIMES
from otel_wf.shell.launch import Stream
from otel_wf.shrinking.sameness import STDERR, STDOUT, Ending


class Replayed(NamedTuple):
    plan: ReplayPlan
    layout: Layout
    end: ReplayEnd
    ending: Ending
    peak_memory_bytes: int  # Of its largest process.


def replay(
    incident: Incident, home: Path, folder: Path, protection: Sequence[str], gdb: debugger.Gdb | None
) -> Replayed:
    plan = plan_replay(incident, home)
    layout = lay_out(plan, home, folder)
    launches = plan.launches if gdb else tuple(map(with_reports, plan.launches))
    run = layout.write_protected(RUN_SCRIPT, plan, script.run_lines(plan, launches))
    program = None
    if gdb:
        with (folder / "stderr").open("wb") as file:
            os.dup2(file.fileno(), 2)
        try:
            end = debugger.debug(gdb, plan, launches, layout, protection)
        except (UserError, SystemExit):  # A cut may keep the container, and gdb in it, from starting.
            end = ReplayEnd(REFUSED_STATUS, None, was_run=False)
        said = {STDERR: _tail(str(folder / "stderr"))}
        program = (end.program, end.status) if end.program else None
    else:
        end = run_script(run, protection, plan, layout.root)
        said = {STDERR: end.stderr or "", STDOUT: end.other_output[0]}
        if (stage := end.first_to_fail) and stage.program in (each.name for each in incident.suspects):
            said[STDERR], program = end.stderr_until_failure, (stage.program, stage.status)
    logs = filter(None, (script.stderr_file(incident), *plan.logs))
    said.update((path, _tail(layout.root + path)) for path in logs)
    said = {stream: as_recorded(text, layout) for stream, text in said.items()}
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Replayed(
        plan, layout, end, Ending(end.status, end.signal, said, program, tuple(end.backtrace)), peak
    )


def as_recorded(text: str, layout: Layout) -> str:
    """Give a replay's words with the run's own paths, and without secrets."""
    return Redactor(os.environ).text(text.replace(layout.root, ""))


def _tail(path: str) -> str:
    return tail_text(file_tail(path) or b"")


def version_of(replayed: Replayed, protection: Sequence[str]) -> str | None:
    """Ask the failed program for its version, where it ran. Some, as bwa, tell it only in their usage."""
    plan, layout, program = replayed.plan, replayed.layout, replayed.plan.incident.program
    launch = plan.launches[-1]._replace(stdin=Stream(), stdout=Stream(), stderr=Stream())
    if program is None or (plan.runtimes and not launch.container):  # Then the host's would answer.
        return None
    written = (word for word in programs.as_written(launch) if os.path.basename(word) == program.name)
    word = next(written, program.name)
    plan = plan._replace(incident=plan.incident._replace(launches=(launch,), stderr_path=None))
    for words in ((word, "--version"), (word,)):
        inside = edit_containers(launch.argv, lambda line, words=words: running(line, *words))  # type: ignore[misc]
        asking = launch._replace(argv=inside if launch.container else words, executable=None)
        run = layout.write_protected("version.sh", plan, script.run_lines(plan, [asking]))
        end = run_script(run, protection, plan, layout.root)
        lines = f"{end.other_output[0]}\n{end.stderr}".strip().splitlines()
        answers = lines[:1] if len(words) > 1 and end.status == 0 else []
        answers += [line for line in lines[:10] if re.match(r"(?i)\s*version\b", line)]
        if answer := next((line for line in answers if re.search(r"\d\.\d", line)), None):
            return one_line(as_recorded(answer, layout))
    return None


def end_containers(runtimes: frozenset[str], folder: Path) -> None:
    """Kill the containers that mount something in ``folder``. A daemon's outlive their client."""
    for client in runtimes.intersection(DAEMON_RUNTIMES):
        with suppress(OSError):
            listing = [client, "ps", "--no-trunc", "--format", "{{.ID}} {{.Mounts}}"]
            rows = subprocess.run(listing, capture_output=True, text=True).stdout.splitlines()
            if ours := [row.split()[0] for row in rows if f"{folder}/" in row]:
                subprocess.run([client, "kill", *ours], capture_output=True)
