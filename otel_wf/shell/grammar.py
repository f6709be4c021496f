"""Reads a shell script with tree-sitter-bash. That loads at the first script, since few runs need it."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from otel_wf.base.bundle import compiled_library
from otel_wf.base.threads import no_fork
from otel_wf.shell.outline import BEFORE_A_COMMAND, TOKEN, unquoted

if TYPE_CHECKING:
    from tree_sitter import Node

ENDS_THE_SCRIPT = r"\b(?:exit|return|false|die|fail\w*)\b"
_MOST_BYTES = 200_000
_DEEPEST = 100
_IN_ANOTHER_SHELL = ("subshell", "command_substitution", "process_substitution")
_NO_WORDS = ("variable_assignment", "file_redirect", "herestring_redirect", "subshell", "comment")
_HAVE_WORDS = ("command", "file_redirect", "test_command", "heredoc_redirect")
_STDERR_INTO_A_PIPE = rb"2>&1[^|;\n]*\||\|&"
_STAND_ALONE = (*_NO_WORDS, "process_substitution", "pipeline", "command", "list")


class Word(NamedTuple):
    value: str  # Without its quotes. Variables and substitutions stay as they are written.
    start: int  # In the script's bytes.
    end: int


class SimpleCommand(NamedTuple):
    words: list[Word]
    fills_a_word: bool  # It is in another command's ``$(...)``, so its status is lost.
    after_or: bool
    start: int  # In the script's bytes, with the variables that are set for it.
    pipe: int  # Where its pipe starts. A lone command is its own.
    statement: int  # Where the script's outermost statement that holds it starts.
    is_forgiven: bool  # Its failure cannot end the script, as in ``tool || true`` or ``while tool``.
    is_piped: bool
    is_tested: bool  # It is a condition, or ``||`` or ``&&`` follows it.


class SetVariable(NamedTuple):
    name: str
    values: list[str]  # A loop's variable has several.


class Redirection(NamedTuple):
    operator: str
    target: str
    of_stderr: bool = False
    program: str | None = None  # If it is that of one simple command.


class Subshell(NamedTuple):
    begins: bool


Event = SimpleCommand | SetVariable | Redirection | Subshell


@lru_cache(maxsize=32)
def events_in(script: str) -> tuple[Event, ...]:
    """List a script's events as if every branch were taken. What cannot be read is skipped."""
    tree = tree_of(script) if script else None
    return tuple(_Reader(os.fsencode(script)).events(tree, 0, False) if tree else _rough_events(script))


@lru_cache(maxsize=32)
def tree_of(script: str) -> Node | None:
    """Parse a script, or give None on a node that neither has the grammar nor can load the leader's."""
    if (libraries := _libraries()) is None:
        return None
    tree_sitter, bash = libraries
    parser = tree_sitter.Parser(tree_sitter.Language(bash.language()))
    # The grammar stops at a NUL or at bytes that are not UTF-8. Words are cut from the true source.
    root: Node = parser.parse(re.sub(rb"[\0\x80-\xff]", b"_", os.fsencode(script)[:_MOST_BYTES])).root_node
    return root


@cache
def _libraries() -> tuple[Any, Any] | None:
    with no_fork, suppress(ImportError):
        import tree_sitter
        import tree_sitter_bash

        return tree_sitter, tree_sitter_bash
    with suppress(ImportError, OSError):
        return compiled_library("tree_sitter._binding"), compiled_library("tree_sitter_bash._binding")
    return None


def _rough_events(script: str) -> Iterator[Event]:
    """Read words and operators alone. That finds a command's files and logs, but not what it tests."""
    words: list[Word] = []
    redirect = before = ""
    for token in re.finditer(TOKEN, script[:_MOST_BYTES] + "\n"):
        word = token["word"]
        if word and redirect:
            of_stderr = redirect.startswith(("2>", "&>")) or script[token.end() :].lstrip().startswith("2>&1")
            is_file = not redirect.endswith("&")
            program = words[0].value if words else None
            yield Redirection(redirect.lstrip("0123456789"), unquoted(word), is_file and of_stderr, program)
        elif word and (words or not re.fullmatch(BEFORE_A_COMMAND, word, re.DOTALL)):
            words.append(Word("[" if word == "[[" else unquoted(word), *token.span()))
        elif word and "=" in word:
            yield SetVariable(word.partition("=")[0], [unquoted(word.partition("=")[2])])
        elif token["end"]:
            if words:
                start = words[0].start
                yield SimpleCommand(words, False, False, start, 0, 0, False, "|" in before + token[0], False)
            words, before = [], token[0]
        redirect = token["redirect"] or ("" if word else redirect)


def simple_commands(script: str) -> list[SimpleCommand]:
    return [event for event in events_in(script) if isinstance(event, SimpleCommand)]


class _Reader:
    def __init__(self, source: bytes) -> None:
        self._source = source
        self._latest: list[Word] = []

    def events(self, node: Node, depth: int, fills_a_word: bool) -> Iterator[Event]:
        kind, field = node.type, node.child_by_field_name
        if kind in _IN_ANOTHER_SHELL:
            yield Subshell(True)
        if kind == "for_statement" and (variable := field("variable")):
            values = node.children_by_field_name("value")
            yield SetVariable(self._text(variable), list(map(self._value, values)))
        for child in _children(node) if depth < _DEEPEST else ():
            is_word = kind in _HAVE_WORDS and child.type not in _STAND_ALONE
            yield from self.events(child, depth + 1, fills_a_word or is_word)
        is_check = kind == "test_command" or (kind == "compound_statement" and self._text(node)[:2] == "((")
        if is_check or (kind == "command" and field("name")):
            named = (self._word(child) for child in node.named_children if child.type not in _NO_WORDS)
            self._latest = words = [Word("[", node.start_byte, node.end_byte)] if is_check else list(named)
            lineage, before = _lineage(node), with_redirections(node).prev_sibling
            pipe = next((each for each in reversed(lineage) if each.type == "pipeline"), node)
            yield SimpleCommand(
                words,
                fills_a_word,
                before is not None and before.type == "||",
                node.start_byte,
                pipe.start_byte,
                lineage[-2].start_byte,
                any(map(self._is_forgiven, lineage)),
                pipe != node,
                any(map(_is_tested, lineage)),
            )
            if words[0].value == "tee" and words[1:] and self._reads_stderr(node, pipe):
                yield Redirection(">>" if any(w.value == "-a" for w in words) else ">", words[-1].value, True)
        elif kind == "variable_assignment" and (name := field("name")):
            yield SetVariable(self._text(name), [self._value(value) if (value := field("value")) else ""])
        elif kind == "file_redirect" and (targets := node.children_by_field_name("destination")):
            operator, target = next(c.type for c in node.children if not c.is_named), self._value(targets[0])
            yield Redirection(operator, target, self._takes_stderr(node), self._redirected_program(node))
            self._latest += map(self._word, targets[1:])  # The grammar puts a command's later words here.
        if kind in _IN_ANOTHER_SHELL:
            yield Subshell(False)

    def _is_forgiven(self, node: Node) -> bool:
        following, parent = node.next_sibling, node.parent
        if following and following.type == "||" and (other := following.next_sibling):
            return not re.search(ENDS_THE_SCRIPT, self._text(other))
        is_loop = parent is not None and parent.type == "while_statement"
        return parent is not None and is_loop and node in parent.children_by_field_name("condition")

    def _takes_stderr(self, redirect: Node) -> bool:
        text, later = self._text(redirect), redirect.next_named_sibling
        if re.match(r"\d?>& *[\d-]$", text):
            return False
        is_joined = later is not None and self._text(later).replace(" ", "") == "2>&1"
        return bool(re.match(r"2>|&>|>&", text)) or (is_joined and bool(re.match(r"1?>", text)))

    def _reads_stderr(self, command: Node, pipe: Node) -> bool:
        """True if a command's stdin has another's stderr, through a pipe or as in ``2> >(command)``."""
        above = with_redirections(command).parent
        if above and above.type == "process_substitution" and above.parent:
            return self._takes_stderr(above.parent)
        return bool(re.search(_STDERR_INTO_A_PIPE, self._source[pipe.start_byte : command.start_byte]))

    def _redirected_program(self, redirect: Node) -> str | None:
        """Name the program that a redirection is for. The grammar gives it to the whole pipe or list."""
        body = redirect.parent and (redirect.parent.child_by_field_name("body") or redirect.parent)
        while body is not None and body.type in ("pipeline", "list"):
            body = body.named_children[-1]
        is_simple = body is not None and body.type == "command" and self._latest
        return self._latest[0].value if is_simple else None

    def _word(self, node: Node) -> Word:
        return Word(self._value(node), node.start_byte, node.end_byte)

    def _value(self, node: Node) -> str:
        text = self._text(node)
        if node.type in ("concatenation", "command_name"):
            return "".join(map(self._value, node.children))
        if node.type == "raw_string":
            return text[1:-1]
        if node.type == "string":
            return re.sub(r'\\(?:\n|([$`"\\]))', r"\1", text[1:-1])
        if node.type == "ansi_c_string":
            return codecs.decode(os.fsencode(text[2:-1]), "unicode_escape", "replace")
        return re.sub(r"\\(?:\n|(.))", r"\1", text) if node.type == "word" else text

    def _text(self, node: Node) -> str:
        return os.fsdecode(self._source[node.start_byte : node.end_byte])


def _is_tested(node: Node) -> bool:
    following = node.next_sibling
    while following is not None and following.type == ";":
        following = following.next_sibling
    return following is not None and following.type in ("||", "&&", "then", "do_group")


def with_redirections(command: Node) -> Node:
    return command.parent if command.parent and command.parent.type == "redirected_statement" else command


def _lineage(node: Node) -> list[Node]:
    """List a node and those that hold it, the outermost last."""
    nodes = [node]
    while len(nodes) <= _DEEPEST and (above := nodes[-1].parent):
        nodes.append(above)
    return nodes


def _children(node: Node) -> list[Node]:
    """List a node's children flat, since ``a && b && c`` nests as deep as it is long."""
    later: list[Node] = []
    while node.type == "list" and node.named_child_count > 1 and node.named_children[0].type == "list":
        node, later = node.named_children[0], [*node.named_children[1:], *later]
    return [*node.named_children, *later]
