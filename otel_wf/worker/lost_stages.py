"""Finds the programs inside a command that died of a signal which the job neither sent nor expected."""

import os
import re
from collections.abc import Sequence

from otel_wf.base.quiet_files import as_script, small_content
from otel_wf.base.text import signal_name
from otel_wf.conventions import journal_only
from otel_wf.conventions.causes import CRASH_SIGNALS, LIMIT_SIGNALS
from otel_wf.recording.span import Value
from otel_wf.redaction import Redactor
from otel_wf.shell import command_line
from otel_wf.shell.command_line import program_name
from otel_wf.shell.followed_paths import follow_paths
from otel_wf.shell.grammar import simple_commands
from otel_wf.shell.launch import Launch
from otel_wf.worker.failed_command import FailedCommand
from otel_wf.worker.usage.stage_exits import StageExit

_SENDS_SIGNALS = r"(?:^|[\s/;&|('\"])(?:timeout|p?kill|killall)\s(?![^;&|]*\$(?:\$|BASHPID))"
_IN_THE_BACKGROUND = r"(?<![&>|])&(?![&>])"
_LOOKS_AT_A_STATUS = r"\|\||\b(?:if|until|while)\b|\$\?"


def stage_facts(failed: FailedCommand, redactor: Redactor) -> dict[str, Value | None]:
    ended, named = failed.stage_exits, set(map(program_name, command_line.programs(failed.launch.words)))

    def name_of(stage: StageExit) -> str:
        """A script shows as its interpreter, with its own name after it."""
        names = [program_name(word) for word in stage.arguments[:2]]
        return redactor.text(next((name for name in names if name in named), names[0]))

    dead = [stage for stage in ended if stage.returncode < 0]
    scripts = _scripts(failed.launch) if dead else []
    lost = [name_of(each) for each in dead if _is_lost(each, name_of(each), scripts, failed)]
    return {
        journal_only.STAGE_ENDS: [f"{stage.returncode} {name_of(stage)}" for stage in ended] or None,
        journal_only.LOST_STAGES: lost or None,
        journal_only.STOPPED_BY_JOB: _is_stopped_by_job(failed) or None,
    }


def _is_stopped_by_job(failed: FailedCommand, scripts: Sequence[str] = ()) -> bool:
    """The job may signal through Python, or by a ``kill`` or ``timeout`` in this command or one beside it."""
    lines = (*scripts, " ".join(failed.launch.argv), *failed.beside)
    return failed.was_signalled or any(re.search(_SENDS_SIGNALS, line) for line in lines)


def _is_lost(stage: StageExit, name: str, scripts: Sequence[str], failed: FailedCommand) -> bool:
    signal = signal_name(-stage.returncode)
    if signal in LIMIT_SIGNALS:
        # A container's end kills what is left in the background.
        may_be_left = failed.launch.container and any(re.search(_IN_THE_BACKGROUND, text) for text in scripts)
        is_fault = stage.is_piped and not may_be_left and not _is_stopped_by_job(failed, scripts)
    else:
        sent = rf"(?:kill|killall|timeout) +-(?:s +)?(?:SIG)?(?:{signal[3:]}|{-stage.returncode})\b(?! +\$\$)"
        is_fault = signal in CRASH_SIGNALS and not failed.was_signalled
        is_fault = is_fault and not any(re.search(sent, text) for text in scripts)
    if not stage.is_piped:
        return is_fault and not any(re.search(_LOOKS_AT_A_STATUS, text) for text in scripts)
    written = [c for text in scripts for c in simple_commands(text) if program_name(c.words[0].value) == name]
    is_expected = any("PIPESTATUS" in text for text in scripts) or (
        written and all(c.is_forgiven for c in written)
    )
    text = "\n".join(scripts)
    is_seen = "pipefail" in text and ("$?" in text or bool(written and all(c.is_tested for c in written)))
    return is_fault and not is_expected and not is_seen


def _scripts(launch: Launch) -> list[str]:
    """List the shell text that the command ran. Files that it has just run are no dead mount."""
    own = command_line.script_of(command_line.unwrapped(launch.words))
    files = follow_paths(launch, lambda path, _: as_script(small_content(path))).scripts
    return [*filter(None, [own]), *(text for path, text in files.items() if os.path.isfile(path))]
