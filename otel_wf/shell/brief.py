"""Words a command for one row of a table. The result is for reading, and not for a shell."""

import re
from collections.abc import Sequence

from otel_wf.base.text import one_line
from otel_wf.shell.command_line import program_name, script_of, stages, unwrapped

_LONGEST = 100
_LONG_FOLDERS = r"(?<![^\s=:])/(?:[^\s/]+/){3,}(?=[^\s/])"  # An engine's staging folders say nothing.


def brief_words(words: Sequence[str]) -> str:
    """Show a program by its name, with its arguments."""
    arguments = (re.sub(_LONG_FOLDERS, "…/", word[: 10 * _LONGEST]) for word in words[1:_LONGEST])
    quoted = (f"'{word}'" if len(word.split()) != 1 else word for word in arguments)
    return one_line(" ".join([program_name(words[0]), *quoted]), _LONGEST)


def brief_command(argv: Sequence[str], program: str | None = None, *, quickly: bool = False) -> str:
    """Show the program that is named, or else a short script whole, or else the programs of a long one."""
    found = stages(argv, quickly=quickly) or [unwrapped(argv)]
    named = [words for words in found if program_name(words[0]) == program]
    script = re.sub(_LONG_FOLDERS, "…/", (script_of(unwrapped(argv)) or "").strip()[: 10 * _LONGEST])
    if not named and 0 < len(script) <= _LONGEST and "\n" not in script:
        return one_line(script)
    return one_line(" … ".join(map(brief_words, (named or found)[:_LONGEST])), _LONGEST)
