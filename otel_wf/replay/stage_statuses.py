"""Has each program of a shell string report its own failure, so that a replay can tell which was first."""

import os
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from otel_wf.diagnosis.exit_status import relayed_signal
from otel_wf.shell.command_line import SCRIPT_OPTION, SHELLS, is_built_in, program_name, unwrapped
from otel_wf.shell.grammar import simple_commands
from otel_wf.shell.launch import Launch
from otel_wf.shell.suspects import values

_REPORT_FORM = "otel-wf: stage={} pipe={} status={}"
_REPORT = _REPORT_FORM.format(r"(\S+)", r"(\d+)", r"(\d+)") + r"(?:\n|$)"
_MOST_NESTING = 4


class StageEnd(NamedTuple):
    program: str
    status: int
    said: str  # The stderr up to its end. The rest comes from stages that saw it go.


def with_reports(launches: Sequence[Launch]) -> list[Launch]:
    return [each._replace(argv=tuple(_in_words(each.argv, 0))) for each in launches]


def without_reports(stderr: str) -> str:
    return re.sub(_REPORT, "", stderr)


def first_to_fail(stderr: str) -> StageEnd | None:
    """Find the first stage to fail in the last pipe that did. Each reports before others see it go."""
    reports = re.findall(_REPORT, stderr)
    last = [report for report in reports if report[1] == reports[-1][1]]
    if not last:
        return None
    name, pipe, status = next((each for each in last if relayed_signal(int(each[2])) != "SIGPIPE"), last[-1])
    before = stderr.rpartition(_REPORT_FORM.format(name, pipe, status))[0]
    return StageEnd(name, int(status), without_reports(before))


def _in_words(words: Sequence[str], depth: int) -> list[str]:
    """Add the reports to each word that a shell is given to run, also behind a wrapper or in a container."""
    shell = next((n for n, word in enumerate(words) if os.path.basename(word) in SHELLS), len(words))
    return [
        _in_script(word, depth) if n > shell and re.fullmatch(SCRIPT_OPTION, words[n - 1]) else word
        for n, word in enumerate(words)
    ]


def _in_script(script: str, depth: int) -> str:
    # The grammar misplaces the stages beside a here-document, and 9 must be free for the reports.
    if depth > _MOST_NESTING or re.search(r"<<(?!<)|9[<>]", script):
        return script
    source = os.fsencode(script)
    for command in sorted(simple_commands(script), key=lambda each: -each.start):
        words, start, end = values(command), command.start, command.words[-1].end
        text = source[start:end]
        is_the_shells = is_built_in(words) or words[0] in ("exec", "time")
        # The end of a command with a process substitution has moved, as the inner one was wrapped.
        if command.fills_a_word or command.is_forgiven or is_the_shells or re.search(rb"[<>]\(", text):
            continue
        for word, new in reversed(list(zip(command.words, _in_words(words, depth + 1), strict=True))):
            if new != word.value and "$" not in word.value:
                text = text[: word.start - start] + os.fsencode(shlex.quote(new)) + text[word.end - start :]
        if text == source[start:end] or command.is_piped:  # Otherwise its own programs report.
            name = re.sub(r"[^\w.+-]", "_", program_name(unwrapped(words)[0]))
            report = _REPORT_FORM.format(name, f"{depth}{command.pipe}", "$otel_wf_end")
            tail = f' || {{ otel_wf_end=$?; echo "{report}" >&9; (exit "$otel_wf_end"); }}; }}'
            text = b"{ " + text + tail.encode()
        source = source[:start] + text + source[end:]
    return "exec 9>&2; " + os.fsdecode(source)
