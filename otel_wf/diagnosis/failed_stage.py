"""Tells which of the programs in a shell string failed first, and what it said."""

import re
import signal
from collections.abc import Iterable, Sequence
from itertools import pairwise, takewhile

from otel_wf.conventions.causes import CRASH_SIGNALS
from otel_wf.diagnosis.exit_status import TIMED_OUT
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.speakers import NEVER_SILENT, SHELLS_LINE, SURE, is_surely_by, speakers
from otel_wf.diagnosis.stderr import Faults, Statement, faults_in, rest_of
from otel_wf.shell import command_line
from otel_wf.shell.command_line import program_name
from otel_wf.shell.grammar import simple_commands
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


class FailedScript:
    """A failed command's programs, read once, with what they said and how they were seen to end."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._shell = command_line.unwrapped(facts.arguments)
        self._commands = simple_commands(command_line.script_of(self._shell) or "")
        self._suspects = suspects(facts.arguments)
        self._names = [program_name(each.program) for each in self._suspects]
        self._ends = facts.stage_statuses()
        self._seen = [program_name(each.partition(" ")[2]) for each in facts.programs_seen]
        self._logs = [each.partition("\n")[::2] for each in facts.stage_logs]
        self._cannot_be_silent = NEVER_SILENT if facts.stderr_seen else SURE
        self._faults = self._unforgiven(faults_in(facts.stderr))
        self._complaints = _complaints(self._faults)

    def failed_stages(self, signal_name: str | None) -> list[str]:
        """Name one program where the run shows which failed, and otherwise all that may have."""
        facts, commands, names = self._facts, self._commands, self._names
        if facts.tool_time_limit_s is not None or facts.interrupted or facts.signal in _FROM_OUTSIDE:
            return self._running_at_the_end()
        if commands and self._is_shells_own_failure():
            return [self._shell[0]]
        if facts.signal in CRASH_SIGNALS and commands and not commands[-1].is_piped:
            return _programs(suspects(values(commands[-1])))  # The shell had become its last program.
        is_javas = any(each.language == "java" for each in self._faults.statements[-1:])
        if is_javas and "java" in self._seen and len(names) == 1:
            return ["java"]  # Many tools are a small script around a JVM.
        passed = {name for name, status in self._ends if status == 0 and names.count(name) == 1}
        passed -= {name for name, status in self._ends if status}
        left = [each for each in self._suspects if program_name(each.program) not in passed] or self._suspects
        if signal_name is not None:
            return (self._cut_off() if signal_name == "SIGPIPE" else []) or _programs(left)
        if not self._complaints and self._has_silent_check():
            silent = [word for word in self._by_their_statuses(left) if program_name(word) not in passed]
            return list(dict.fromkeys([*silent, self._shell[0]]))
        by_words = self._starving(left) or self._by_their_words(left)
        return by_words or self._by_their_statuses(left) or _programs(left)

    def quoted_lines(self, culprit: str | None) -> tuple[list[str], str | None]:
        """Give the lines that state the fault, and the plain lines that follow them."""
        stderr, logged = self._facts.stderr, (faults_in(text) for name, text in self._logs if name == culprit)
        faults = next((each for each in logged if each.statements), self._faults)
        statements, tail = _complaints(faults), faults.tail
        own = [s for s in statements if culprit in [program_name(w) for w in speakers(s, self._suspects)]]
        if own and len(_programs(self._suspects)) > 1:
            statements, tail = own, ()
        statements = statements or list(faults.statements)
        for opening in [each for each in faults.earlier if each.language][-1:] if statements else ():
            if is_surely_by(opening, culprit or "") and statements[0].text in rest_of(opening, stderr):
                statements = [opening, *statements]  # They are further lines of its message.
        endings = [each for each in statements if each.language]
        if endings and not re.search(r"CalledProcessError|exit (?:status|code)", endings[-1].text):
            is_caused = endings[-1].text.startswith("Caused by") or "was the direct cause" in (stderr or "")
            last = statements.index(endings[-1])
            first = max(0, last - is_caused)
            while endings[-1].language == "perl" and first and not statements[first - 1].language:
                first -= 1  # Perl marks the last line of its message, and the others the first.
            statements, tail = statements[first : last + 1], ()
        statements = list(dict.fromkeys(statements))
        others, texts = set(self._names) - {culprit or ""}, []
        for each in statements[: _MOST_QUOTED - 1] + statements[_MOST_QUOTED - 1 :][-1:]:
            texts += [each.text, *takewhile(lambda line: not _is_by_any(line, others), rest_of(each, stderr))]
        return list(dict.fromkeys(texts)), "\n".join(line for line in tail if line not in texts) or None

    def starved_stage(self) -> tuple[str, str] | None:
        """Name the stage whose complaint of its stdin is the first in its pipe, and the stage that fed it."""
        before, reader, _ = self._stdin_complaint()
        return (program_name(reader), program_name(before[-1])) if before else None

    def _stdin_complaint(self) -> tuple[list[str], str, str]:
        """Give the stages before the first to complain, that stage and its words, if of its stdin."""
        found, first = self._suspects, next(iter(self._complaints), None)
        if first is None:
            return [], "", ""
        who, is_said = speakers(first, found), re.search(_ABOUT_STDIN, first.text)
        text = " ".join(each.text for each in self._complaints if speakers(each, found) == who)
        fed = [later for earlier, later in pairwise(found) if earlier.pipe == later.pipe]
        # Only a stage that is fed can have written of its stdin, whoever else the words would fit.
        is_anyones = is_said and not any(is_surely_by(first, program_name(word)) for word in who)
        readers = [each for each in fed if each.program in who] or (fed if is_anyones else [])
        if len(readers) != 1:
            return [], "", ""
        (reader,) = readers
        reads_a_file = "-" not in reader.words and any(re.search(r"\w\.\w+$", w) for w in reader.words[1:])
        is_implied = who == [reader.program] and not reads_a_file and re.search(_GOT_TOO_LITTLE, text)
        before = [each.program for each in found[: found.index(reader)] if each.pipe == reader.pipe]
        is_its = is_said or (is_implied and reader.program not in before)
        return (before, reader.program, text) if is_its else ([], "", "")

    def _starving(self, left: Sequence[Suspect]) -> list[str]:
        """List the earlier stages that may have failed in silence, if a later one complains of its stdin."""
        before, reader, text = self._stdin_complaint()
        silent = self._by_their_statuses([each for each in left if each.program in before])
        if re.search(_GOT_TOO_LITTLE, text):
            return silent
        # A writer also fails when its reader leaves, so its status does not show which was first.
        failed = {name for name, status in self._ends if status > 0} & set(map(program_name, silent))
        return [*silent, reader] if silent and (failed or self._faults.before) else []

    def _running_at_the_end(self) -> list[str]:
        """List the programs that ran when the command was stopped. Where none is known to, name its shell."""
        words = command_line.programs(self._facts.arguments)
        ended = [name for name, status in self._ends if status >= 0]
        done = {name for name in self._seen if self._seen.count(name) <= ended.count(name)}
        alive = {n for n in map(program_name, words) if n[:_NAME_BYTES] in self._facts.still_running} - done
        is_lone = sum(values(each)[0] != "set" for each in self._commands) <= 1
        running = [word for word in words if program_name(word) in alive]
        if not running and self._facts.exit_code == TIMED_OUT:
            timed = (values(each) for each in self._commands if values(each)[0] == "timeout")
            running = list(dict.fromkeys(word for each in timed for word in command_line.programs(each)))
        return running or (words if is_lone else [self._shell[0]])

    def _unforgiven(self, faults: Faults) -> Faults:
        """Leave out what may be the complaints of programs whose failure the script lets pass."""
        left = list(faults.statements)
        for forgiven in (s for each in self._commands if each.is_forgiven for s in suspects(values(each))):
            name = program_name(forgiven.program)
            its = [each for each in left if is_surely_by(each, name)]
            if name in self._names:  # It also runs where its failure counts, so only the first can be.
                its = [] if any(is_surely_by(each, name) for each in faults.earlier) else its[:1]
            left = [each for each in left if not any(each is one for one in its)]
        return faults._replace(statements=left)

    def _has_silent_check(self) -> bool:
        """True if the shell itself may have said no, as with ``[ -s out.bam ]``."""
        checks = [each for each in self._commands if values(each)[0] in _CHECKS]
        is_last = any(each.statement == self._commands[-1].statement for each in checks)
        is_bare = any(not (each.is_tested or each.fills_a_word) for each in checks)
        return self._facts.exit_code == 1 and (is_last or (is_bare and stops_at_a_failure(self._shell)))

    def _by_their_words(self, found: Sequence[Suspect]) -> list[str]:
        logged = {name for name, text in self._logs if _complaints(faults_in(text))}
        by_log = [each for each in found if program_name(each.program) in logged]
        said = [(each, who) for each in self._complaints if (who := speakers(each, found))]
        if by_log and all(any(each.text in text for _, text in self._logs) for each, _ in said):
            return [next(each.program for each in by_log if each.pipe == by_log[-1].pipe)]
        if not said:
            # A plain last line is progress if a well-known tool wrote it, and grep can fail in silence.
            after = self._faults.after
            who = speakers(Statement(after), found) if after and not self._say_no(found) else []
            return [word for word in who if program_name(word) not in NEVER_SILENT - {"awk", "gawk", "mawk"}]
        # The script ended in the pipe of the last to speak. Within that, the first to speak failed first.
        pipes = {each.pipe for each in found if each.program in said[-1][1]}
        last = [each for each in found if each.pipe in pipes]
        first, *later = (who for each, _ in said if (who := speakers(each, last)))
        # A library's line comes just before that of the program that called it.
        return next((who for who in later if len(who) == 1 and who[0] in first), first)

    def _by_their_statuses(self, found: Sequence[Suspect]) -> list[str]:
        """List who may have failed a command that said nothing: only a program that can do so in silence."""
        failed = {name for name, status in self._ends if status not in (0, -signal.SIGPIPE)}
        failed -= {program_name(values(each)[0]) for each in self._commands if each.is_tested}
        cleared, say_no = self._cannot_be_silent - failed, self._say_no(found)
        left = [word for word in _programs(found) if program_name(word) not in cleared or word in say_no]
        return left[:1] if left and program_name(left[0]) in failed else left

    def _say_no(self, found: Sequence[Suspect]) -> list[str]:
        words = _programs(found) if self._facts.exit_code == 1 else []
        return [word for word in words if program_name(word) in _SAY_NO_SILENTLY]

    def _cut_off(self) -> list[str]:
        """List each stage just before one that stops reading. With pipefail, the status is such a stage's."""
        return _programs(
            writer
            for writer, reader in pairwise(self._suspects)
            if writer.pipe == reader.pipe
            and re.match(_STOPS_READING, " ".join((program_name(reader.program), *reader.words[1:])))
        )

    def _is_shells_own_failure(self) -> bool:
        commands, code = self._commands, self._facts.exit_code
        words = list(map(values, commands))
        if self._facts.signal is not None:
            # For a child's signal it would give 128+N, unless it has become its last program.
            return command_line.is_built_in(words[-1])
        exits = [index for index, each in enumerate(words) if each == ["exit", str(code)]]
        stands_alone = len(commands) == 1 or commands[-2].statement != commands[-1].statement
        if len(commands) - 1 in exits and stands_alone and not stops_at_a_failure(self._shell):
            return True  # That exit runs, whatever the others have done.
        echoed = [" ".join(each[1:]) for each in words if each[0] in ("echo", "printf")]
        if complaints := [each for each in self._complaints if not _is_echoed(each.text, echoed)]:
            own = rf"(?=(?:\S*/)?{re.escape(program_name(self._shell[0]))}: ){SHELLS_LINE}"  # No inner one's.
            sourced = [each[1] for each in words if each[0] in (".", "source") and each[1:]]
            start = "|".join((own, *(rf"{re.escape(name)}: line \d+: " for name in sourced)))
            about = re.match(rf"(?:{start})(.*?)(?::|$)", complaints[0].text)
            return bool(about and about[1] not in _programs(self._suspects) and code in (1, 2, 127))
        before_or = [words[index - 1] for index in exits if index and commands[index].after_or]
        if not exits or not all(map(command_line.is_built_in, before_or)):
            return False  # As in `tool || exit 1`.
        is_its_line = any(_is_echoed(line, echoed) for line in (self._facts.stderr or "").splitlines()[-1:])
        cleared = self._cannot_be_silent | {name for name, status in self._ends if status == 0}
        return is_its_line or cleared.issuperset(self._names) or code not in (1, 2)


def _programs(found: Iterable[Suspect]) -> list[str]:
    return list(dict.fromkeys(each.program for each in found))


def _complaints(faults: Faults) -> list[Statement]:
    """List the statements but those of stages whose reader has left, which have not failed first."""
    return [each for each in faults.statements if not re.search(_READER_LEFT, each.text)]


def _is_by_any(line: str, names: set[str]) -> bool:
    return any(is_surely_by(Statement(line), name) for name in names)


def _is_echoed(line: str, echoed: Sequence[str]) -> bool:
    starts = (re.split(r"[$%`\\]", text)[0].strip() for text in echoed)
    return any(len(start) > 3 and line.startswith(start) for start in starts)
