"""Tells from a script's syntax tree what becomes of each command's exit status. Nothing is executed."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from otel_wf.conventions.journal_only import IN_A_PIPE, IN_A_SUBSTITUTION, IN_A_WORD, IN_BACKGROUND, NOT_LAST
from otel_wf.shell import command_line
from otel_wf.shell.container_line import split_line
from otel_wf.shell.grammar import ENDS_THE_SCRIPT, simple_commands, tree_of, with_redirections
from otel_wf.shell.suspects import values

if TYPE_CHECKING:
    from tree_sitter import Node

_DEEPEST = 150
_MOST_NODES = 50_000
_STOPS_READING = r"(?:head|(?<!while )read|cmp|dd)\b|\w*grep .*-\w*[qml]|sed .*[\d/{; ]q\b|[gm]?awk .*\bexit"
_READS_EVERYTHING = r"(?:sort(?!.* -(?:\w*[mcC]|-merge|-check))|tac|wc|tail(?!.*\+)|samtools sort)(?:\s|$)"
_OPTION_NAMES = ("pipefail", "errexit", "inherit_errexit")
_SEQUENCES = ("program", "compound_statement", "do_group", "else_clause", "case_item")
_CONDITIONALS = ("if_statement", "elif_clause", "while_statement")


class Loss(NamedTuple):
    """One thing that keeps a bad status from failing the script."""

    way: str
    shell: str = ""  # The inner shell or script file in which it happens. The outermost has no name.
    is_turned_off: bool = False  # The script itself turns off the option that would prevent it.


class Fate(NamedTuple):
    """What becomes of a bad status. If it is neither tested nor lost, it fails the script."""

    is_tested: bool = False  # The script expects it, or looks at it and goes on.
    lost_by: frozenset[Loss] = frozenset()
    is_guard: bool = False  # It decides whether the next command runs, as in ``a && b`` and ``a || exit``.

    def lost(self, *losses: Loss) -> Fate:
        return Fate(self.is_tested, self.lost_by.union(losses)) if losses else self


class ScriptCommand(NamedTuple):
    words: tuple[str, ...]  # Without wrappers such as ``time``.
    is_tested: bool
    lost_by: frozenset[Loss]
    is_cut_off: bool  # Another stage of its pipe stops early on purpose, as ``head`` does.
    text: str  # As it is written, with its redirections.
    is_script: bool  # It runs a shell script, whose commands are listed too.

    @property
    def name(self) -> str:
        return command_line.program_name(self.words[0])

    def is_lost(self, way: str) -> bool:
        return any(loss.way == way for loss in self.lost_by)


class _Shell(NamedTuple):
    """The state of one shell process, as far as it has been read."""

    name: str | None  # As a Loss has it. It is None outside any script.
    at_exit: Fate
    options: dict[str, bool]  # Only those that were set or unset.
    functions: dict[str, tuple[_Script, Node]]

    def forked(self, at_exit: Fate) -> _Shell:
        return _Shell(self.name, at_exit, dict(self.options), dict(self.functions))

    def set(self, words: Sequence[str]) -> None:
        for word, following in zip(words, (*words[1:], ""), strict=False):
            if re.fullmatch(r"[-+][a-zA-Z]+", word):
                named = {"errexit"} if "e" in word else set()
                named |= {following} if word[-1] in "oO" else set()
                self.options.update(dict.fromkeys(named, word[0] == "-"))
                if "errexit" in named:
                    self.options.pop(IN_A_SUBSTITUTION, None)

    def losses(self, way: str) -> list[Loss]:
        """List the loss that happens here in that way, unless an option prevents it."""
        is_on = self.options.get({IN_A_PIPE: "pipefail", NOT_LAST: "errexit"}.get(way, ""))
        return [] if is_on else [Loss(way, self.name or "", is_on is False)]


class _Script(NamedTuple):
    text: str
    words_at: dict[int, tuple[str, ...]]  # Each simple command's, by where it starts.
    tested_names: set[str]  # Of the variables whose value it tests.

    def of(self, node: Node | None) -> str:
        return os.fsdecode(os.fsencode(self.text)[node.start_byte : node.end_byte]) if node else ""


def script_commands(argv: Sequence[str], text_of: Callable[[str], str | None]) -> list[ScriptCommand]:
    """List the programs that a command line may run. ``text_of`` reads the file that a word names."""
    reader = _Reader(text_of)
    reader.command(tuple(argv), " ".join(argv), _Shell(None, Fate(), {}, {}), Fate())
    return reader.commands


def _tested_names(tree: Node) -> set[str]:
    """Name the variables that are in a test or a ``case``, or have a default, as in ``${n:-0}``."""
    names, waiting = set(), [(tree, False)]
    for node, is_in_test in waiting:
        text = node.text or b""
        if is_in_test and node.type == "variable_name":
            names.add(text.decode())
        is_test = node.type in ("test_command", "command", "compound_statement", "expansion") and re.match(
            rb"\[|test |\(\(|\$\{\w+:?[-=?+]", text
        )
        value = node.child_by_field_name("value") if node.type == "case_statement" else None
        is_in_test = bool(is_test) or (is_in_test and node.type != "command")
        waiting += [(part, is_in_test or part == value) for part in node.named_children]
    return names


class _Reader:
    def __init__(self, text_of: Callable[[str], str | None]) -> None:
        self.commands: list[ScriptCommand] = []
        self._text_of = text_of
        self._depth = self._nodes = 0
        self._is_cut_off = False

    def command(self, argv: tuple[str, ...], text: str, shell: _Shell, fate: Fate) -> None:
        program, *arguments = words = command_line.unwrapped(argv)
        if program == "set":
            shell.set(arguments)
        elif program == "shopt":
            option = "-o" if "s" in "".join(arguments[:1]) else "+o"
            shell.set([word for name in arguments[1:] for word in (option, name)])
        elif program == "trap" and "ERR" in arguments:
            shell.set(["-e"])
        elif program == "eval":
            self._script(" ".join(arguments), shell, fate)
        elif program in (".", "source"):
            self._script(self._text_of("".join(arguments[:1])) or "", shell, fate)
        elif program in shell.functions:
            self._node(*shell.functions[program], shell, fate)
        elif (line := split_line(words)) and line.command:
            self.command(line.command, text, _Shell(shell.name, fate, {}, {}), fate)
        else:
            is_tested = fate.is_tested or fate.is_guard
            place, own = len(self.commands), (words, is_tested, fate.lost_by, self._is_cut_off, text)
            self._inner_script(words, shell, fate)
            self.commands.insert(place, ScriptCommand(*own, is_script=len(self.commands) > place))

    def _inner_script(self, words: tuple[str, ...], outer: _Shell, fate: Fate) -> None:
        text, options, file = command_line.script_of(words), list(words[1:]), ""
        is_shell = os.path.basename(words[0]) in command_line.SHELLS
        if text is None and is_shell:
            files = (word for word in options if word[:1] not in "-+" and word not in _OPTION_NAMES)
            options, text = (
                options[: options.index(file)] if (file := next(files, "")) else [],
                self._text_of(file),
            )
        elif text is None and "/" in words[0]:
            text = self._text_of(file := words[0])
            first_line = re.match(r"#!.*\b(?:ba|da|z|k|a)?sh\b(.*)", text or "")
            text, options = (text, first_line[1].split()) if first_line else (None, [])
        if text:
            name = os.path.basename(file or f"{words[0]} -c")
            # What the caller tests is the script's own status, which says nothing of those inside it.
            shell = _Shell("" if outer.name is None else name, fate._replace(is_guard=False), {}, {})
            shell.options["inherit_errexit"] = "bash" not in (
                words[0] if is_shell else text.partition("\n")[0]
            )
            shell.set(options[: options.index(text)] if text in options else options)
            self._script(text, shell, fate)

    def _script(self, text: str, shell: _Shell, fate: Fate) -> None:
        words_at = {each.start: tuple(values(each)) for each in simple_commands(text)}
        if text and (tree := tree_of(text)):
            self._node(_Script(text, words_at, _tested_names(tree)), tree, shell, fate)
        elif re.search(r"\|\||&&|\b(?:if|while|until)\b", text):
            for words in words_at.values():  # With no grammar, any may be the tested one.
                self.command(words, "", shell, fate._replace(is_tested=True))

    def _node(self, script: _Script, node: Node, shell: _Shell, fate: Fate) -> None:
        self._depth, self._nodes = self._depth + 1, self._nodes + 1
        if self._depth < _DEEPEST and self._nodes < _MOST_NODES:
            self._read(script, node, shell, fate)
        self._depth -= 1

    def _read(self, script: _Script, node: Node, shell: _Shell, fate: Fate) -> None:
        kind, parts = node.type, [part for part in node.named_children if part.type != "comment"]
        if kind in _SEQUENCES:
            self._sequence(script, parts, shell, fate, repeats=kind == "do_group")
        elif kind in ("subshell", "command_substitution", "process_substitution"):
            shell = shell.forked(fate)
            if kind == "command_substitution" and not shell.options.get("inherit_errexit"):
                shell.options[IN_A_SUBSTITUTION] = True
            self._sequence(script, parts, shell, fate)
        elif kind in _CONDITIONALS:
            end = next((each.start_byte for each in node.children if each.type in ("then", "do_group")), 0)
            branches = [part for part in parts if part.type in ("elif_clause", "else_clause")]
            body = [part for part in parts if part.start_byte >= end and part not in branches]
            self._sequence(script, [p for p in parts if p.start_byte < end], shell, Fate(is_tested=True))
            self._sequence(script, body, shell, fate)
            for branch in branches:
                self._node(script, branch, shell, fate)
        elif kind == "function_definition":
            shell.functions[script.of(parts[0])] = script, parts[1]
        elif kind == "list":
            self._node(script, parts[0], shell, self._before(script, node, fate))
            self._node(script, parts[-1], shell, fate)
        elif kind == "pipeline":
            self._pipe(script, parts, shell, fate)
        elif kind == "redirected_statement":
            self._redirected(script, parts, shell, fate)
        else:
            # Only a bare assignment has the status of what it substitutes.
            has_words = kind in ("command", "declaration_command", "test_command", "file_redirect")
            inner = Fate(True) if kind in ("negated_command", "test_command") else fate
            is_kept = kind == "variable_assignment" and script.of(parts[0]) in script.tested_names
            for part in parts:
                is_word = has_words or (kind == "for_statement" and part.type != "do_group")
                first = len(self.commands)
                self._node(script, part, shell, inner.lost(Loss(IN_A_WORD)) if is_word else inner)
                # A status does not count where the output is tested instead.
                if is_kept or (kind == "case_statement" and part == parts[0]):
                    new = self.commands[first:]
                    self.commands[first:] = [c._replace(is_tested=True) if c.lost_by else c for c in new]
            if kind == "command" and (words := script.words_at.get(node.start_byte)):
                self.command(words, script.of(with_redirections(node)), shell, fate)

    def _sequence(
        self, script: _Script, parts: list[Node], shell: _Shell, fate: Fate, *, repeats: bool = False
    ) -> None:
        for part, following in zip(parts, (*parts[1:], None), strict=False):
            is_last = following is None and not repeats
            looks = re.search(r"\$\{?(\?|PIPESTATUS)", script.of(following).partition("\n")[0])
            goes_on = shell.losses(NOT_LAST)
            if IN_A_SUBSTITUTION in shell.options:
                goes_on += shell.losses(IN_A_SUBSTITUTION)
            if part.next_sibling and part.next_sibling.type == "&":
                is_awaited = re.search(r"\bwait +[^\s;&|#]", script.text)
                own = Fate(is_tested=True) if is_awaited else fate.lost(Loss(IN_BACKGROUND))
            elif looks:
                own = Fate(is_tested=looks[1] == "PIPESTATUS", is_guard=True)
            elif fate.is_tested or (is_last and (goes_on or not fate.lost_by)):
                own = fate
            else:
                own = shell.at_exit.lost(*goes_on)
            self._node(script, part, shell, own)

    def _before(self, script: _Script, joined: Node, fate: Fate) -> Fate:
        """Give the fate of what stands before ``&&`` or ``||``."""
        is_or = any(each.type == "||" for each in joined.children)
        is_forgiven = is_or and not re.search(ENDS_THE_SCRIPT, script.of(joined.named_children[-1]))
        return Fate(is_tested=fate.is_tested or is_forgiven, is_guard=True)

    def _pipe(self, script: _Script, stages: list[Node], shell: _Shell, fate: Fate) -> None:
        texts, was_cut_off = [script.of(stage) for stage in stages], self._is_cut_off
        # A pipe that ends in a search may ask a question, of a program's output or of its complaints.
        asks = fate.is_guard or "2>&1" in texts[-2:][0]
        is_probe = stages[0].type == "negated_command" or (asks and re.match(r"\w*grep (?!.*-v)", texts[-1]))
        for number, stage in enumerate(stages):
            # A stage that reads all of its input shields those before it from those after it.
            later = takewhile(lambda text: not re.match(_READS_EVERYTHING, text), texts[number + 1 :])
            stops = (re.search(rf"(?:^|[(;|{{] *)(?:{_STOPS_READING})", t) for t in (*texts[:number], *later))
            self._is_cut_off = was_cut_off or any(stops)
            own = fate if stage == stages[-1] else fate.lost(*shell.losses(IN_A_PIPE))
            own = Fate(is_tested=True) if is_probe else own
            self._node(script, stage, shell.forked(own), own)
        self._is_cut_off = was_cut_off

    def _redirected(self, script: _Script, parts: list[Node], shell: _Shell, fate: Fate) -> None:
        """Walk a redirected command. The grammar puts the rest of a ``<<END`` line inside the redirection."""
        own = fate
        for here in (part for part in parts if part.type == "heredoc_redirect"):
            if here.child_by_field_name("right"):
                own = Fate(is_tested=True)
            elif any(each.type == "pipeline" for each in here.children):
                own = fate.lost(*shell.losses(IN_A_PIPE))
        for part in parts:
            self._node(script, part, shell, own if part == parts[0] else fate)
