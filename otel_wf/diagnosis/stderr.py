"""Finds, in a failed command's stderr, the lines that state the fault."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

_MOST_LINE_CHARACTERS = 600  # Some patterns take quadratic time in a line's length.
_MOST_LINES_BETWEEN = 2  # Of two statements that are about one failure.
_MOST_LINES_AFTER = 8  # A program that says more than this after an error has survived it.
_COLOUR = r"\x1b\[[\d;]*m"
_WRAPPERS_REPORT = (
    r"(?:\S+: [^:]*\d+:)? +\d+ .*(?: {2,}|\| )\S"  # Bash lists a pipe's stages.
    r"|(?:Segmentation fault|Aborted|Killed|Bus error|Illegal instruction)(?: \(core dumped\))?$"
    r"|Command (?:exited with|terminated by)|\t[A-Z][^\t]*: |[\d.]+user |\d+inputs\+"  # GNU time.
    r"|(?:real|user|sys)\s+[\d.m]+s?$|CACTUS-LOGGED-MEMORY"
    # The log of the worker that started it, in a stream that its commands inherit.
    r"|\[\d{4}-\d\d-\d\dT\S+\] \[\S+\] \[[DIWEC]\] \["
    r"|(?:Select jobs to execute|Execute \d+ jobs)\.\.\.$|Waiting for (?:more resources|running jobs)"
)
# What follows an error and adds nothing: stack frames, hints and last words.
_TRAILER = (
    r"\s+(?:at |\.\.\. \d+ |\d+: |-{1,2}\w|[~^]+$|Suppressed: )|\t.* called at |Calls: |Execution halted"
    r"|BEGIN failed|Compilation failed in require|Execution of .* aborted|.* had compilation errors"
    r"|Try .*--help|Try `|Run .*(?:--help|last_trace)|Node\.js v|note: run with|[-*=#^ }]+$"
    r"|\[main\] (?:Version|CMD|Real time)|terminate called (?:rec|without)"
    r"|The above exception was|Require stack:|- /"
    r"|(?i:.{0,60}(?:elapsed|total|wall|run) ?time\b|[^:]{0,40}\b(?:exiting|aborting|cleaning up)\W*$)"
    r"|Runtime\.totalMemory|tar: (?:Exiting with|Error is not rec|Child returned)|\++ \S"
)
_USAGE = r"(?i)\s*(?:usage|program|about|synopsis)\s*:"
_WARNING = (
    r"(?i:\[W::|(?:\S+ ){0,4}\W*(?:\w*warn(?:ing)?|info|debug|note)\b)|\[M::"
    r"|Use of uninit|.* isn't numeric in |.* (?:masks earlier|used only once|redefined at|on closed file)"
    r"|(?i:.*\b(?:(?:0|no|zero|without) (?:errors?|fail\w*)|(?:errors?|fail\w*)\W+0\b|error rate|retrying))"
)
# How each language's runtime begins the statement with which it ends a program.
_ENDINGS = {
    "java": r"(?:Exception in thread \".*?\" |Caused by: |Exception: )?(?:[a-z]\w*\.){2,}"
    r"[\w$]*(?:Exception|Error)\b|Exception in thread \"|Caused by: [\w.$]+(?::|$)|A USER ERROR has occurred",
    "R": r"Error in \S.* ?:|Error:$",
    "perl": r"(?!syntax error|Global symbol).* at \S+ line \d+(?:, <\S*> \w+ \d+)?\.$",
}
_MARKED = (
    r"\[E::|\s*what\(\):|panic: |thread '.*' panicked|FATAL|(?:\w+\.)*\w*(?:Error|Exception)\b[^:]{0,30}:"
    r"|terminate called after|(?:std::|St9)bad_alloc|.*_OUT_OF_MEMORY\b"
)
_AFTER_A_MESSAGE = (
    r"\s+at |Traceback \(|During handling of|The above exception|Caused by|\s*(?i:stack )?backtrace:"
    r"|note: run |Require stack:|\++ \S"
)
_MOST_MESSAGE_LINES = 12
_SIGNED = r"\[|\S+(?: \w+)?: |(?i:.*\b(?:error|fatal)\b)|.* line \d+"
_COMPLAINT = (
    r"(?i)\b(?:error|fatal|fail(?:s|ed|ure)?|can ?not|can't|could ?n[o']t|unable to|no such|not found|denied"
    r"|invalid|illegal|unrecogni[sz]ed|unexpected|unknown|undefined|unbound|missing|corrupt\w*|truncated|malformed"
    r"|(?:is|are|does|was|were) not|not (?:in|an?|sorted|recogni[sz]ed)"
    r"|exceed\w*|exhausted|out of|too (?:many|long|large)"
    r"|no space|stale file|bad|requires?|assertion|mismatch\w*|different|only works|broken pipe)\b"
)


class Statement(NamedTuple):
    text: str
    language: str | None = None  # Whose runtime ended the program with it.


class Faults(NamedTuple):
    statements: Sequence[Statement] = ()  # The last run of them.
    before: str | None = None  # The plain line just before that run.
    after: str | None = None  # The last line, if it is plain and follows it.
    has_usage: bool = False
    earlier: Sequence[Statement] = ()  # Those of the runs before.
    tail: Sequence[str] = ()  # All plain lines that follow the run, or only the last if they are many.


def own_lines(stderr: str | None) -> list[str]:
    """List the lines without what a shell, `time` or the engine added, and a progress bar as it ended."""
    lines = re.sub(_COLOUR, "", stderr or "").split("\n")
    shown = (re.sub(r"^.*\r(?=\w|\[)", "", line[-20_000:].rstrip())[:_MOST_LINE_CHARACTERS] for line in lines)
    return [line for line in shown if line and not re.match(_WRAPPERS_REPORT, line)]


@lru_cache(maxsize=16)
def faults_in(stderr: str | None) -> Faults:
    run: list[Statement] = []
    plain: list[str] = []
    earlier: list[Statement] = []
    before = None
    for item in _items(lines := own_lines(stderr)):
        if item is None:
            run = run[:-1] if run and run[-1].language else run
        elif isinstance(item, str):
            plain.append(item)
        else:
            # A report that merely has such words as "failed" in it is no part of the error that follows.
            is_a_start = re.match(_MARKED, item.text) and not any(re.match(_SIGNED, s.text) for s in run)
            if len(plain) > _MOST_LINES_BETWEEN or not run or is_a_start:
                earlier += run
                run, before = [], plain[-1] if plain else None
            run, plain = [*run, item], []
    is_survived = len(plain) > _MOST_LINES_AFTER and not (run and run[-1].language)
    has_usage = any(re.match(_USAGE, line) for line in lines)
    tail = plain[-1:] if len(plain) > _MOST_LINES_AFTER else plain
    return Faults(() if is_survived else run, before, plain[-1] if plain else None, has_usage, earlier, tail)


def rest_of(statement: Statement, stderr: str | None) -> list[str]:
    """List the further lines of a message. Outside a runtime's last words, those are the indented ones."""
    lines = own_lines(stderr)
    starts = [index for index, line in enumerate(lines) if line == statement.text.partition(": ")[0] + ":"]
    starts = [index for index, line in enumerate(lines) if line == statement.text] or [i + 1 for i in starts]
    if not starts or statement.language in ("R", "perl"):
        return []
    is_open = statement.language or re.match(r"\s*what\(\):|thread '.*' panicked", statement.text)

    def belongs(line: str) -> bool:
        is_indented = line[0].isspace() and not re.match(r"\s+(?:[~^]+$|\.\.\. \d+ )|\t.* called at ", line)
        return bool(is_open or is_indented) and not re.match(f"{_AFTER_A_MESSAGE}|(?i:{_USAGE[4:]})", line)

    rest = list(takewhile(belongs, lines[starts[-1] + 1 :]))
    return rest[: _MOST_MESSAGE_LINES - 2] + rest[_MOST_MESSAGE_LINES - 2 :][-2:]


def _items(lines: Sequence[str]) -> Iterator[Statement | str | None]:
    """Yield statements, and plain lines as they are. None takes the last statement back."""
    in_usage = in_traceback = False
    index = 0
    while index < len(lines):
        line, index = lines[index], index + 1
        language = next((name for name, start in _ENDINGS.items() if re.match(start, line)), None)
        if re.match(r'Traceback \(most recent call last\):|  File ".*", line \d+', line):
            in_traceback = True
        elif in_traceback:
            if not line[0].isspace():
                in_traceback = False
                yield Statement(line, "python")
        elif line.startswith("During handling of the above"):
            yield None
        elif line.startswith("Error") and (end := _end_of_r_error(lines, index)) is not None:
            yield Statement(_r_error(line, lines[index:end]), "R")
            index = end
        elif re.match(_USAGE, line):
            in_usage = True
        elif re.match(_TRAILER, line):
            continue
        elif line.startswith("terminate called") and "what():" in "".join(lines[index : index + 2]):
            continue  # That line names the exception too.
        elif language == "java" and line.startswith("Caused by: "):
            yield from [None] if ": " in line.removeprefix("Caused by: ") else []
            yield Statement(line, language)
        elif re.match(r"\w*Error\b", line) and (end := _end_of_node_error(lines, index)) is not None:
            yield Statement(line, "node")
            index = end
        elif language == "java" or (language and not re.match(_WARNING, line)):
            yield Statement(line, language)
        elif _is_statement(line, in_usage):
            is_continued = line.endswith(":") and index < len(lines) and not re.match(_USAGE, lines[index])
            yield Statement(f"{line} {lines[index].strip()}" if is_continued else line)
            index += is_continued
        elif not in_usage:
            yield line


def _is_statement(line: str, in_usage: bool) -> bool:
    if re.match(_MARKED, line) or "EOF marker" in line:
        return True
    may_be_help = in_usage and not re.match(r"\[|[a-z./][\w./ -]*: |(?i:error)", line)
    return not may_be_help and not re.match(_WARNING, line) and bool(re.search(_COMPLAINT, line))


def _end_of_r_error(lines: Sequence[str], start: int) -> int | None:
    for index in range(start, min(start + 60, len(lines))):
        if lines[index] == "Execution halted":
            return index
        if lines[index].startswith("Error"):
            break
    return None


def _r_error(first: str, rest: Sequence[str]) -> str:
    """R wraps its message, and leaves the file that it could not open to a warning."""
    ends = (i for i, line in enumerate(rest) if re.match("Calls:|In addition:|Backtrace:", line))
    end = next(ends, len(rest))
    is_about_a_file = "cannot open" in " ".join([first, *rest[:end]])
    files = [line for line in rest[end:] if is_about_a_file and "cannot open" in line]
    return " ".join(line.strip() for line in (first, *rest[: min(end, _MOST_MESSAGE_LINES)], *files[-1:]))


def _end_of_node_error(lines: Sequence[str], start: int) -> int | None:
    following = range(start, min(start + 60, len(lines)))
    return next((index for index in following if lines[index].startswith("Node.js v")), None)
