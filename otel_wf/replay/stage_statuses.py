"""Has each program of a shell string report its own failure, so that a replay can tell which was first."""

import os
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from otel_wf.diagnosis.exit_status import relayed_signal
from otel_wf.shell import command_line
from otel_wf.shell.grammar import simple_commands
from otel_wf.shell.launch import Launch
from otel_wf.shell.suspects import values

_REPORT = r"(?m)otel-wf: stage=(\S+) pipe=(\d+) status=(\d+)$"
_MOST_NESTING = 4


class StageEnd(NamedTuple):
    program: str
    status: int


def with_reports(launch: Launch) -> Launch:
    return launch._replace(argv=tuple(_in_words(launch.argv, 0)))


def without_reports(stderr: str) -> str:
    return re.sub(_REPORT + "\n?", "", stderr)


def first_to_fail(stderr: str) -> StageEnd | None:
    """Find the first stage to fail in the last pipe that did. Each reports before others see it go."""
    reports = re.findall(_REPORT, stderr)
    last = [StageEnd(name, int(status)) for name, pipe, status in reports if pipe == reports[-1][1]]
    return next(
        (each for each in last if relayed_signal(each.status) != "SIGPIPE"), last[-1] if last else None
    )


def until_failure_of(stage: StageEnd, stderr: str) -> str:
    """Return what was said before the stage ended. The rest comes from stages that saw it go."""
    ends = [m.start() for m in re.finditer(_REPORT, stderr) if StageEnd(m[1], int(m[3])) == stage]
    return without_reports(stderr[: ends[-1]])


def _in_words(words: Sequence[str], depth: int) -> list[str]:
    return [
        _in_script(word, depth)
        if re.fullmatch(r"-[a-z]*c[a-z]*", before) and _has_shell(words[:index])
        else word
        for index, (before, word) in enumerate(zip(("", *words), words, strict=False))
    ]


def _has_shell(words: Sequence[str]) -> bool:
    return any(os.path.basename(word) in command_line.SHELLS for word in words)


def _in_script(script: str, depth: int) -> str:
    # The grammar misplaces the stages beside a here-document, and 9 must be free for the reports.
    if depth > _MOST_NESTING or re.search(r"<<(?!<)|9[<>]", script):
        return script
    source = os.fsencode(script)
    for command in sorted(simple_commands(script), key=lambda each: -each.start):
        words, end = values(command), command.words[-1].end
        if (
            command.fills_a_word
            or command.is_forgiven
            or command_line.is_built_in(words)
            or words[0] in ("exec", "time")
        ):
            continue
        if _has_substitution(source[command.start : end]):
            continue
        text = source[command.start : end]
        for word, new in reversed(list(zip(command.words, _in_words(words, depth + 1), strict=True))):
            if new != word.value and "$" not in word.value:
                text = (
                    text[: word.start - command.start]
                    + os.fsencode(shlex.quote(new))
                    + text[word.end - command.start :]
                )
        if text != source[command.start : end] and not command.is_piped:  # Its own programs report.
            source = source[: command.start] + text + source[end:]
            continue
        name = re.sub(r"[^\w.+-]", "_", command_line.program_name(command_line.unwrapped(words)[0]))
        report = f'echo "otel-wf: stage={name} pipe={depth}{command.pipe} status=$otel_wf_end" >&9'
        tail = f' || {{ otel_wf_end=$?; {report}; (exit "$otel_wf_end"); }}; }}'
        source = source[: command.start] + b"{ " + text + tail.encode() + source[end:]
    return "exec 9>&2; " + os.fsdecode(source)


def _has_substitution(text: bytes) -> bool:
    """True for a command with a process substitution, whose end has moved as the inner one was wrapped."""
    return b"<(" in text or b">(" in text
