"""Finds the programs inside a command that failed where its script did not look.

There are two signs. From Linux 6.15 the kernel tells a stage's status. On any kernel a program may say that
it gives up. Either counts only if the script's syntax shows that this very command's status was not tested.
"""

import os
import re
import signal
from collections.abc import Sequence
from typing import NamedTuple

from otel_wf.base.quiet_files import as_script, small_content
from otel_wf.base.text import signal_name
from otel_wf.conventions import journal_only
from otel_wf.conventions.causes import CRASH_SIGNALS, LIMIT_SIGNALS
from otel_wf.diagnosis.exit_status import NOT_FOUND, signal_in
from otel_wf.diagnosis.speakers import SIGNING, speakers
from otel_wf.diagnosis.stderr import Statement, faults_in, own_lines
from otel_wf.diagnosis.suspect import UnseenFailure
from otel_wf.recording.span import Value
from otel_wf.redaction import Redactor
from otel_wf.shell import command_line
from otel_wf.shell.command_line import program_name
from otel_wf.shell.container_line import host_path
from otel_wf.shell.statuses import Loss, ScriptCommand, script_commands
from otel_wf.shell.suspects import Suspect
from otel_wf.worker.failed_command import FailedCommand, Log
from otel_wf.worker.fatal_lines import FatalLine, fatal_lines
from otel_wf.worker.usage.stage_exits import StageExit
from otel_wf.worker.watchdog import looked_up

_SENDS_SIGNALS = r"(?:^|[\s/;&|('\"])(?:timeout|p?kill|killall)\s(?![^;&|]*\$(?:\$|BASHPID))"
# These tidy up, look around or set up, and make no result.
_CHORES = frozenset(
    "cd chgrp chmod chown conda df du find free hostname id killall ln ls lscpu mkdir module nproc "  # noqa: SIM905
    "nvidia-smi pgrep pkill ps readlink realpath rm rmdir stat sync touch tput ulimit uname which".split()
)
_SHOWS_A_LOG = r"(?:cat|cp|head|tail|\w*grep) [^>]*?([\w./+-]+\.(?:log|err))\b"
_ASKS_FOR_ITS_VERSION = r"(?: +(?:--?(?:version|help|v|V|h)|version|help))+(?: +\d?[>|&].*)?$|^\S+ +2>&1$"


class _Script(NamedTuple):
    commands: Sequence[ScriptCommand]
    text: str  # Of the command line, and of the files that it ran.
    old_logs: str = ""  # The text of those that it shows or copies, and did not write.


def stage_facts(failed: FailedCommand, redactor: Redactor) -> dict[str, Value | None]:
    """Say how the stages ended, and which died of a signal that the job neither sent nor expected."""
    script = _script_of(failed) if failed.stage_exits else _Script((), "")
    named = [(redactor.text(_name_of(stage, script)), stage) for stage in failed.stage_exits]
    lost = [name for name, stage in named if stage.returncode < 0 and _by_status(stage, script, failed)]
    return {
        journal_only.STAGE_ENDS: [f"{stage.returncode} {name}" for name, stage in named] or None,
        journal_only.LOST_STAGES: lost or None,
        journal_only.STOPPED_BY_JOB: _is_stopped_by_job(failed, "") or None,
    }


def unseen_failure(passed: FailedCommand) -> UnseenFailure | None:
    """Find the first failure inside a command that has passed. Its stderr must have been gathered."""
    script = _script_of(passed)
    by_status = list(filter(None, (_by_status(stage, script, passed) for stage in passed.stage_exits)))
    lines = fatal_lines(passed.stderr.text or "")
    by_words = list(filter(None, (_by_words(line, script, passed) for line in lines)))
    if not by_status:
        return next(iter(by_words), None)
    if by_words and not any(set(each.programs) & set(by_words[0].programs) for each in by_status):
        # Unless a signal came first, that one failed too soon to be seen, and starved the rest.
        return by_status[0] if (by_status[0].returncode or 0) < 0 else by_words[0]
    first = next(each for each in by_status if not by_words or each.programs[0] in by_words[0].programs)
    return first._replace(line=by_words[0].line if by_words else None)


def _by_status(stage: StageExit, script: _Script, failed: FailedCommand) -> UnseenFailure | None:
    name, code = _name_of(stage, script), stage.returncode
    alike = [each for each in script.commands if each.name == name]
    fitting = [each for each in alike if all(w in stage.arguments for w in each.words[1:] if _is_literal(w))]
    written = fitting or alike or [each for each in script.commands if "$" in each.name]
    lost = [each for each in written if each.lost_by]
    if code == 0 or any(each.is_tested for each in written):
        return None
    if code < 0:
        # A container's end kills what is left in the background.
        is_left = failed.launch.container and any(c.is_lost(journal_only.IN_BACKGROUND) for c in lost)
        is_fault = _is_fault(signal_name(-code), script, failed) and not (is_left and code == -signal.SIGKILL)
        return _found([name], lost, code, script) if is_fault and (written or stage.is_piped) else None
    lost = [each for each in lost if _makes_a_result(each)]
    is_excused = stage.says_no or signal_in(code) in ("SIGPIPE", "SIGTERM", "SIGINT", "SIGHUP")
    if not lost or is_excused or name in command_line.SHELLS:
        return None
    may_be_no = code == 1 or (name, code) == ("xargs", 123)  # That is how xargs passes on a status 1.
    is_answer = may_be_no and _is_silent(lost, script, failed.stderr)
    return None if is_answer else _found([name], lost, code, script)


def _is_silent(lost: Sequence[ScriptCommand], script: _Script, stderr: Log) -> bool:
    """True if the program made no complaint. Its status 1 is then an answer, as that of ``jq -e`` is.

    A stage that feeds a pipe is hardly asked a question, so any words count, and so does an unseen stderr.
    """
    faults = faults_in(stderr.text)
    said = [*faults.earlier, *faults.statements, *(Statement(*x) for x in fatal_lines(stderr.text or ""))]
    if all(each.is_lost(journal_only.IN_A_PIPE) for each in lost):
        if stderr.text is None or stderr.is_shared or any(re.search(r"2>|&>", each.text) for each in lost):
            return False
        said += map(Statement, own_lines(stderr.text))
    programs = [
        Suspect(c.words)
        for c in script.commands
        if c in lost or not (c.is_script or command_line.runs_others(c.words))
    ]
    programs = [each for each in programs if "$" in each.program or not command_line.is_built_in(each.words)]
    return not any(each.words[0] in speakers(line, programs) for line in said for each in lost)


def _by_words(line: FatalLine, script: _Script, passed: FailedCommand) -> UnseenFailure | None:
    if line.text in script.text or line.text in script.old_logs or _is_echoed(line.text, script):
        return None  # The script prints it itself.
    died_of, writers = line.signal, _writers(line, script)
    # A program that was seen to pass, or whose failure would have failed the script, did not give up.
    ends = [(_name_of(stage, script), stage.returncode) for stage in passed.stage_exits]
    lost = [
        each
        for each in writers
        if each.lost_by and (died_of or _makes_a_result(each)) and not _was_seen_to_pass(each, script, ends)
    ]
    is_excused = died_of and not _is_fault(died_of, script, passed)
    if not lost or is_excused or any(each.is_tested for each in writers):
        return None
    code = -signal.Signals[died_of] if died_of else NOT_FOUND if line.text.endswith("not found") else None
    found = _found([each.name for each in lost], lost, code, script)
    return found if died_of else found._replace(line=line.text)


def _is_echoed(line: str, script: _Script) -> bool:
    """True if the line begins as a message of the script's own does, up to that message's first variable."""
    messages = (
        word for each in script.commands if each.name in ("echo", "printf") for word in each.words[1:]
    )
    return any(
        line.startswith(start[0]) for word in messages if (start := re.match(r"[^$`%]{5,}(?=[$`%])", word))
    )


def _writers(line: FatalLine, script: _Script) -> list[ScriptCommand]:
    """List the commands that the line may be by or, if the shell wrote it, about."""
    programs = [c for c in script.commands if "$" in c.name or not command_line.is_built_in(c.words)]
    if line.signal:
        # bash repeats the command as it is written. Other shells give only the signal.
        repeated = [c for c in programs if c.words[0] in line.text.replace('"', "").split()]
        inside = [c for c in programs if c.is_tested or c.lost_by]
        return repeated or [c for c in inside if c.name not in SIGNING] or inside
    if about := re.match(r"\S+: (?:eval: )?(?:line )?\d+: (?:cannot \w+ )?(.+?): ", line.text):
        return [
            c
            for c in programs
            if about[1] == c.words[0] or re.search(rf"[<>] *\W?{re.escape(about[1])}", c.text)
        ]
    programs = [c for c in programs if not c.is_script]
    names = speakers(Statement(*line), [Suspect(each.words) for each in programs])
    named = [each for each in programs if each.words[0] in names]
    # As in "samtools sort: ...", or where it names a file that only one of them was given.
    told = [c for c in named if " ".join(c.words[:2]) + ":" in line.text]
    return told or [c for c in named if any("." in w and w in line.text for w in c.words[1:])] or named


def _found(
    names: Sequence[str], lost: Sequence[ScriptCommand], code: int | None, script: _Script
) -> UnseenFailure:
    losses = sorted({loss for each in lost for loss in each.lost_by})
    if not losses and "pipefail" not in script.text:  # The syntax does not show its pipe.
        losses = [Loss(journal_only.IN_A_PIPE)]
    return UnseenFailure(tuple(dict.fromkeys(names)), losses, code)


def _makes_a_result(command: ScriptCommand) -> bool:
    """False for a chore, for asking a program's version, and in a pipe that is cut off on purpose."""
    return not (
        command.name in _CHORES or command.is_cut_off or re.search(_ASKS_FOR_ITS_VERSION, command.text)
    )


def _was_seen_to_pass(command: ScriptCommand, script: _Script, ends: Sequence[tuple[str, int]]) -> bool:
    is_alone = sum(each.name == command.name for each in script.commands) == 1
    is_repeated = re.search(r"\b(?:for|while|until)\b", script.text)
    return is_alone and not is_repeated and {code for name, code in ends if name == command.name} == {0}


def _is_fault(name: str, script: _Script, failed: FailedCommand) -> bool:
    """True for a crash or a limit's signal, unless the job may have sent it."""
    if name in LIMIT_SIGNALS:
        return not _is_stopped_by_job(failed, script.text)
    if name not in CRASH_SIGNALS or failed.was_signalled:
        return False
    number = signal.Signals[name].value
    return not re.search(
        rf"(?:kill|killall|timeout) +-(?:s +)?(?:SIG)?(?:{name[3:]}|{number})\b(?! +\$\$)", script.text
    )


def _is_stopped_by_job(failed: FailedCommand, script: str) -> bool:
    """True if the job may have sent the signal: from Python, or by a ``kill`` or ``timeout`` nearby."""
    lines = (script, " ".join(failed.launch.argv), *failed.beside)
    return failed.was_signalled or any(re.search(_SENDS_SIGNALS, line) for line in lines)


def _name_of(stage: StageExit, script: _Script) -> str:
    """Name a stage as it is written. The kernel puts the words of a ``#!`` line before a script's path."""
    words = stage.arguments
    if program_name(words[0]) not in ("time", "timeout"):
        words = command_line.unwrapped(words)  # Other wrappers were seen just before they became the program.
    name = program_name(words[0])
    path = next((word for word in words[1:3] if not word.startswith("-")), "")
    is_run = "/" in path and any(each.name == program_name(path) for each in script.commands)
    is_argument = any(each.name == name and path in each.words for each in script.commands)
    return program_name(path) if is_run and not is_argument else name


def _is_literal(word: str) -> bool:
    return not re.search(r"[$`*?{~<>]", word)


def _script_of(failed: FailedCommand) -> _Script:
    launch, container = failed.launch, failed.launch.container
    words = launch.words if failed.tool and failed.tool.script else launch.argv
    texts = [" ".join(words)]

    def text_of(word: str) -> str | None:
        inside = container and host_path(os.path.join(container.workdir or "/", word), container)
        path = os.path.normpath(inside or os.path.join(launch.cwd, word))
        texts.append(as_script(small_content(path)) or "")  # A file that it has just run is on no dead mount.
        return texts[-1]

    commands = script_commands(words, text_of)
    text, shown = "\n".join(texts), (re.match(_SHOWS_A_LOG, each.text) for each in commands)
    names = [log[1] for log in shown if log and text.count(log[1]) == 1]
    old_logs = looked_up(lambda: [text_of(name) or "" for name in names]) if names else None
    return _Script(commands, text, "\n".join(old_logs or ()))
