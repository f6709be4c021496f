"""Among the programs of a shell string: which failed first, and what it said."""

import re
import signal
from collections.abc import Sequence
from itertools import pairwise, takewhile

from otel_wf.conventions.causes import CRASH_SIGNALS
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.speakers import NEVER_SILENT, SHELLS_LINE, SURE, is_surely_by, speakers
from otel_wf.diagnosis.stderr import Faults, Statement, faults_in, rest_of
from otel_wf.shell import command_line
from otel_wf.shell.command_line import program_name
from otel_wf.shell.grammar import SimpleCommand, simple_commands
from otel_wf.shell.suspects import Suspect, stops_at_a_failure, suspects, values

GREPS = ("grep", "egrep", "fgrep", "zgrep")
_SAY_NO_SILENTLY = (*GREPS, "cmp", "diff")
_FROM_OUTSIDE = ("SIGTERM", "SIGINT", "SIGUSR2")
_CHECKS = ("[", "test", "read", "let", "false")
_READER_LEFT = r"(?i)broken ?pipe"
_ABOUT_STDIN = r"""["'`]-["']|\bstdin\b|standard input|(?:from|open|read|file) -(?::|$)|: -: """
_GOT_TOO_LITTLE = (
    r"(?i)unexpected (?:end|EOF)|ends unexpectedly|premature|truncated|empty|no data|short read"
    r"|read (?:the )?header|unknown file type|not look like a tar"
    r"|column 1 \(char 0\)|No columns to parse"
)
_NAME_BYTES = 15  # Linux keeps this much of a program's name.
_STOPS_READING = r"head\b|[ez]?grep .*-\w*[qml]|sed .*\dq|[gm]?awk .*\bexit"
_MOST_QUOTED = 6


def stage_ends(facts: Facts) -> list[tuple[str, int]]:
    """The programs whose end was seen, each with its status as Popen would give it."""
    return [(name, int(status)) for status, name in (each.split(" ", 1) for each in facts.stage_ends)]


def failed_stages(facts: Facts, signal_name: str | None) -> list[str]:
    """One program where the run shows which, and otherwise all that it may have been."""
    found = suspects(facts.arguments)
    if facts.tool_time_limit_s is not None or facts.interrupted or facts.signal in _FROM_OUTSIDE:
        return _running_at_the_end(facts)
    if _is_shells_own_failure(facts, found):
        return [command_line.unwrapped(facts.arguments)[0]]
    commands = _commands(facts)
    if facts.signal in CRASH_SIGNALS and commands and not commands[-1].is_piped:
        return _programs(suspects(values(commands[-1])))  # The shell had become its last program.
    if _is_launched_java(facts, found):
        return ["java"]
    ends = stage_ends(facts)
    names = [program_name(each.program) for each in found]
    passed = {name for name, status in ends if status == 0 and names.count(name) == 1}
    passed -= {name for name, status in ends if status}
    left = [each for each, name in zip(found, names, strict=True) if name not in passed] or found
    if signal_name == "SIGPIPE":
        return _cut_off(found) or _programs(left)
    if signal_name is None and not _complaints(_faults(facts)) and _has_silent_check(facts):
        silent = [word for word in _by_their_statuses(facts, left) if program_name(word) not in passed]
        return list(dict.fromkeys([*silent, command_line.unwrapped(facts.arguments)[0]]))
    if signal_name is None:
        by_words = _starving(facts, left) or _by_their_words(facts, left)
        return by_words or _by_their_statuses(facts, left) or _programs(left)
    return _programs(left)


def quoted_lines(facts: Facts, culprit: str | None) -> tuple[list[str], str | None]:
    """The lines that state the fault, and the plain lines that follow them."""
    faults, found = _faults_of(facts, culprit), suspects(facts.arguments)
    statements = [each for each in faults.statements if not re.search(_READER_LEFT, each.text)]
    own = [s for s in statements if culprit in [program_name(word) for word in speakers(s, found)]]
    if own and len(_programs(found)) > 1:
        statements, faults = own, faults._replace(tail=())
    statements = statements or list(faults.statements)
    for opening in [each for each in faults.earlier if each.language][-1:]:
        if (
            statements
            and is_surely_by(opening, culprit or "")
            and statements[0].text in rest_of(opening, facts.stderr)
        ):
            statements = [opening, *statements]  # They are further lines of its message.
    endings = [each for each in statements if each.language]
    if endings and not re.search(r"CalledProcessError|exit (?:status|code)", endings[-1].text):
        is_caused = endings[-1].text.startswith("Caused by") or "was the direct cause" in (facts.stderr or "")
        last = statements.index(endings[-1])
        first = max(0, last - is_caused)
        while endings[-1].language == "perl" and first and not statements[first - 1].language:
            first -= 1  # Perl marks the last line of its message, and the others the first.
        statements, faults = statements[first : last + 1], faults._replace(tail=())
    statements = list(dict.fromkeys(statements))
    statements = statements[: _MOST_QUOTED - 1] + statements[_MOST_QUOTED - 1 :][-1:]
    others = {program_name(each.program) for each in found} - {culprit or ""}
    texts = []
    for each in statements:
        rest = rest_of(each, facts.stderr)
        texts += [each.text, *takewhile(lambda line: not _is_by_any(line, others), rest)]
    return list(dict.fromkeys(texts)), "\n".join(line for line in faults.tail if line not in texts) or None


def starved_stage(facts: Facts) -> tuple[str, str] | None:
    """Name the stage whose complaint of its stdin is the first in its pipe, and the stage that fed it."""
    before, reader, _ = _stdin_complaint(facts)
    return (program_name(reader), program_name(before[-1])) if before else None


def _is_by_any(line: str, names: set[str]) -> bool:
    return any(is_surely_by(Statement(line), name) for name in names)


def _stdin_complaint(facts: Facts) -> tuple[list[str], str, str]:
    """Give the stages before the first to complain, that stage and its words, if they are about its stdin."""
    found, complaints = suspects(facts.arguments), _complaints(_faults(facts))
    who = speakers(complaints[0], found) if complaints else []
    text = " ".join(each.text for each in complaints if speakers(each, found) == who)
    is_said = re.search(_ABOUT_STDIN, complaints[0].text if complaints else "")
    fed = [later for earlier, later in pairwise(found) if earlier.pipe == later.pipe]
    # Only a stage that is fed can have written of its stdin, whoever else the words would fit.
    readers = [each for each in fed if each.program in who] or (
        fed if is_said and not any(is_surely_by(complaints[0], program_name(word)) for word in who) else []
    )
    if len(readers) != 1:
        return [], "", ""
    (reader,) = readers
    reads_a_file = "-" not in reader.words and any(re.search(r"\w\.\w+$", word) for word in reader.words[1:])
    is_implied = who == [reader.program] and not reads_a_file and re.search(_GOT_TOO_LITTLE, text)
    before = [each.program for each in found[: found.index(reader)] if each.pipe == reader.pipe]
    is_its = reader.program not in before or is_said
    return (before, reader.program, text) if (is_said or is_implied) and is_its else ([], "", "")


def _starving(facts: Facts, left: Sequence[Suspect]) -> list[str]:
    """List the earlier stages that may have failed in silence, if a later one complains of its stdin."""
    before, reader, text = _stdin_complaint(facts)
    silent = _by_their_statuses(facts, [each for each in left if each.program in before])
    if re.search(_GOT_TOO_LITTLE, text):
        return silent
    # A writer also fails when its reader leaves, so its status does not show which was first.
    failed = {name for name, status in stage_ends(facts) if status > 0} & set(map(program_name, silent))
    return [*silent, reader] if silent and (failed or _faults(facts).before) else []


def _running_at_the_end(facts: Facts) -> list[str]:
    """List the programs that ran when the command was stopped. Where none was seen to, name its shell."""
    words = command_line.programs(facts.arguments)
    ended = [name for name, status in stage_ends(facts) if status >= 0]
    seen = [program_name(each.partition(" ")[2]) for each in facts.programs_seen]
    running = [
        word
        for word, name in zip(words, map(program_name, words), strict=True)
        if name[:_NAME_BYTES] in facts.still_running and not 0 < seen.count(name) <= ended.count(name)
    ]
    commands = [each for each in _commands(facts) if values(each)[0] != "set"]
    return running or (words if len(commands) <= 1 else [command_line.unwrapped(facts.arguments)[0]])


def _faults_of(facts: Facts, culprit: str | None) -> Faults:
    own = (faults_in(text) for name, text in _stage_logs(facts) if name == culprit)
    return next((each for each in own if each.statements), None) or _faults(facts)


def _commands(facts: Facts) -> list[SimpleCommand]:
    return simple_commands(command_line.script_of(command_line.unwrapped(facts.arguments)) or "")


def _faults(facts: Facts) -> Faults:
    """Without what may be the complaints of programs whose failure the script lets pass."""
    faults, deciding = faults_in(facts.stderr), suspects(facts.arguments)
    left = list(faults.statements)
    for forgiven in (s for c in _commands(facts) if c.is_forgiven for s in suspects(values(c))):
        name = program_name(forgiven.program)
        its = [each for each in left if is_surely_by(each, name)]
        if any(program_name(each.program) == name for each in deciding):  # Then only the first can be.
            its = [] if any(is_surely_by(each, name) for each in faults.earlier) else its[:1]
        left = [each for each in left if not any(each is one for one in its)]
    return faults._replace(statements=left)


def _has_silent_check(facts: Facts) -> bool:
    """Whether the shell itself may have said no, as with ``[ -s out.bam ]``."""
    commands, stops = _commands(facts), stops_at_a_failure(command_line.unwrapped(facts.arguments))
    checks = (c for c in commands if values(c)[0] in _CHECKS and not (c.is_tested or c.fills_a_word))
    last = [c for c in commands if c.statement == commands[-1].statement and values(c)[0] in _CHECKS]
    return facts.exit_code == 1 and bool(last or (stops and any(checks)))


def _stage_logs(facts: Facts) -> list[tuple[str, str]]:
    return [each.partition("\n")[::2] for each in facts.stage_logs]


def _programs(found: Sequence[Suspect]) -> list[str]:
    return list(dict.fromkeys(each.program for each in found))


def _complaints(faults: Faults) -> list[Statement]:
    """A stage whose reader has left says so, but has not failed first."""
    return [each for each in faults.statements if not re.search(_READER_LEFT, each.text)]


def _by_their_words(facts: Facts, found: Sequence[Suspect]) -> list[str]:
    logged = {name for name, text in _stage_logs(facts) if _complaints(faults_in(text))}
    by_log = [each for each in found if program_name(each.program) in logged]
    faults = _faults(facts)
    said = [(each, who) for each in _complaints(faults) if (who := speakers(each, found))]
    unlogged = [(s, who) for s, who in said if not any(s.text in text for _, text in _stage_logs(facts))]
    if by_log and not unlogged:
        return [next(each.program for each in by_log if each.pipe == by_log[-1].pipe)]
    if not said:
        # A plain last line is progress if a well-known tool wrote it, and grep may have failed in silence.
        who = speakers(Statement(faults.after), found) if faults.after and not _say_no(facts, found) else []
        return [word for word in who if program_name(word) not in NEVER_SILENT - {"awk", "gawk", "mawk"}]
    # The script ended in the pipe of the last to speak. Within that, the first to speak failed first.
    pipes = {each.pipe for each in found if each.program in said[-1][1]}
    last = [each for each in found if each.pipe in pipes]
    said = [(each, who) for each, _ in said if (who := speakers(each, last))]
    who = said[0][1]
    if len(who) > 1:  # A library's line comes just before that of the program that called it.
        who = next((later for _, later in said if len(later) == 1 and later[0] in who), who)
    return who


def _by_their_statuses(facts: Facts, found: Sequence[Suspect]) -> list[str]:
    """For a command that said nothing: only a program that can fail in silence has."""
    failed = {name for name, status in stage_ends(facts) if status not in (0, -signal.SIGPIPE)}
    failed -= {program_name(values(each)[0]) for each in _commands(facts) if each.is_tested}
    cleared = NEVER_SILENT if facts.stderr_seen else SURE
    words = _programs(found)
    silent = [w for w in words if program_name(w) not in cleared or program_name(w) in failed]
    left = [word for word in words if word in silent or word in _say_no(facts, found)]
    return left[:1] if left and program_name(left[0]) in failed else left


def _say_no(facts: Facts, found: Sequence[Suspect]) -> list[str]:
    return [w for w in _programs(found) if program_name(w) in _SAY_NO_SILENTLY and facts.exit_code == 1]


def _is_launched_java(facts: Facts, found: Sequence[Suspect]) -> bool:
    """Many tools are a small script around a JVM."""
    is_seen = any(program_name(each.partition(" ")[2]) == "java" for each in facts.programs_seen)
    return (
        is_seen
        and len(found) == 1
        and any(each.language == "java" for each in _faults(facts).statements[-1:])
    )


def _cut_off(found: Sequence[Suspect]) -> list[str]:
    """With pipefail, the status is that of the stage just before the one that stopped reading."""
    pairs = pairwise(found)
    cut = [
        a
        for a, b in pairs
        if a.pipe == b.pipe and re.match(_STOPS_READING, " ".join((program_name(b.program), *b.words[1:])))
    ]
    return _programs(cut)


def _is_shells_own_failure(facts: Facts, found: Sequence[Suspect]) -> bool:
    shell = command_line.unwrapped(facts.arguments)
    commands = _commands(facts)
    if not commands:
        return False
    if (
        facts.signal is not None
    ):  # For a child's signal it would give 128+N, unless it has become its last program.
        return command_line.is_built_in(values(commands[-1]))
    exits = [index for index, each in enumerate(commands) if values(each) == ["exit", str(facts.exit_code)]]
    if len(commands) - 1 in exits and _stands_alone(commands, shell):
        return True
    faults = _faults(facts)
    echoed = [" ".join(values(each)[1:]) for each in commands if values(each)[0] in ("echo", "printf")]
    complaints = [each for each in _complaints(faults) if not _is_echoed(each.text, echoed)]
    if complaints:
        sourced = [
            values(each)[1] for each in commands if values(each)[0] in (".", "source") and each.words[1:]
        ]
        own = (
            f"(?=(?:\\S*/)?{re.escape(program_name(shell[0]))}: ){SHELLS_LINE}"  # Not a program's own shell.
        )
        start = "|".join((own, *(rf"{re.escape(name)}: line \d+: " for name in sourced)))
        about = re.match(rf"(?:{start})(.*?)(?::|$)", complaints[0].text)
        return bool(about and about[1] not in _programs(found) and facts.exit_code in (1, 2, 127))
    if not exits:
        return False
    passed = {name for name, status in stage_ends(facts) if status == 0}
    cleared = passed | (NEVER_SILENT if facts.stderr_seen else SURE)
    before_or = [commands[i - 1] for i in exits if i and commands[i].after_or]
    if any(not command_line.is_built_in(values(each)) for each in before_or):
        return False  # As in `tool || exit 1`.
    is_its_line = any(_is_echoed(line, echoed) for line in (facts.stderr or "").splitlines()[-1:])
    others = {program_name(each.program) for each in found} - cleared
    return is_its_line or not others or facts.exit_code not in (1, 2)


def _stands_alone(commands: Sequence[SimpleCommand], shell: Sequence[str]) -> bool:
    """Whether the last command runs, whatever the others have done."""
    is_whole_statement = len(commands) == 1 or commands[-2].statement != commands[-1].statement
    return is_whole_statement and not stops_at_a_failure(shell)


def _is_echoed(line: str, echoed: Sequence[str]) -> bool:
    starts = (re.split(r"[$%`\\]", text)[0].strip() for text in echoed)
    return any(len(start) > 3 and line.startswith(start) for start in starts)
