"""Splits a script of plain words and operators, so that naming a healthy command's span loads no grammar."""

import re
import shlex

_SUBSTITUTION = r"""\$\([\w ./-]*\)|\$\{[\w:=-]*\}"""
_DOUBLE_QUOTED = rf'"(?:\\.|{_SUBSTITUTION}|\$(?![({{])|[^"\\`$])*"'
_WORD = rf"""(?:'[^']*'|{_DOUBLE_QUOTED}|\\.|{_SUBSTITUTION}|\$(?![({{'])|[^\s'"\\;&|()<>`$])+"""
TOKEN = (
    r"(?s)(?:[ \t]|\\\n|\#[^\n]*)+|(?P<redirect>\d*(?:[<>]&|>\||&?>>?|<)(?![<(]))"
    rf"|(?P<end>[;&|\n)]|\((?![()]))|(?P<word>{_WORD})"
)
BEFORE_A_COMMAND = r"if|then|else|elif|do|while|until|fi|done|[!{}]|\w+\+?=.*"
_NEEDS_THE_GRAMMAR = ("case", "function", "select", "coproc", "[[")


def outline(script: str) -> list[list[str]] | None:
    """List each simple command's words, or give None for a script that only the grammar can read."""
    commands: list[list[str]] = [[]]
    position, redirected = 0, False
    for token in re.finditer(TOKEN, script):
        word = token["word"]
        if token.start() != position or (word in _NEEDS_THE_GRAMMAR and not commands[-1]):
            return None
        position = token.end()
        if token["end"]:
            if token[0] == "(" and (commands[-1] or script[: token.start()].endswith("=")):
                return None
            commands.append([])
        elif (
            word and not redirected and (commands[-1] or not re.fullmatch(BEFORE_A_COMMAND, word, re.DOTALL))
        ):
            commands[-1].append(unquoted(word))
        redirected = bool(token["redirect"]) or (redirected and not word)
    return [words for words in commands if words] if position == len(script) else None


def unquoted(word: str) -> str:
    return " ".join(shlex.split(word)) if re.search(r"""['"\\]""", word) else word
