"""What a step's command lines have in common, and how that differs between two runs."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from otel_wf.base.text import one_line
from otel_wf.conventions import attributes as attr
from otel_wf.recording.span import Span
from otel_wf.shell.command_line import script_of, unwrapped

ANY = "*"
_MOST_WORDS, _MOST_COMMANDS, _MOST_ALIKE, _MOST_TASKS = 200, 30, 3, 500
# What an engine or mktemp names anew in every run.
_RANDOM = r"\btmp[._]?\w{6,}|[0-9a-f]{8}(?:-?[0-9a-f]{4}){2,}[-0-9a-f]*"


class Templates:
    """Words that differ among a step's tasks, such as a sample's name, become ``ANY``."""

    def __init__(self) -> None:
        self.words: dict[
            tuple[str, int], list[str]
        ] = {}  # By name, and which of that name it is in its task.
        self._seen: dict[str | None, Counter[str]] = {}

    def add(self, command: Span) -> None:
        task = command.text(attr.TASK_ID)
        if task not in self._seen and len(self._seen) >= _MOST_TASKS:
            return
        seen = self._seen.setdefault(task, Counter())
        seen[command.name] += 1
        key = command.name, seen[command.name]
        if key in self.words:
            self.words[key] = _common(self.words[key], _words(command))
        elif len(self.words) < _MOST_COMMANDS and key[1] <= _MOST_ALIKE:
            self.words[key] = _words(command)


def command_changes(before: Templates, after: Templates, *, is_whole: bool) -> Iterator[str]:
    """``is_whole`` is false where the later tasks may have failed before their last commands."""
    for key, words in after.words.items():
        if key in before.words and (edits := _edits(before.words[key], words)):
            yield f"{key[0]}: {'; '.join(edits[:3])}"
    old, new = ({name for name, _ in each.words} for each in (before, after))
    if before.words and new - old:
        yield f"now runs {', '.join(sorted(new - old))}"
    if is_whole and old - new:
        yield f"no longer runs {', '.join(sorted(old - new))}"


def _words(command: Span) -> list[str]:
    """A path's folders are left out, since engines stage files in new ones."""
    arguments = command.texts(attr.COMMAND_ARGS)
    line = script_of(unwrapped(arguments)) or " ".join(arguments)
    return [re.sub(_RANDOM, "…", re.sub(r"/\S*/", "…/", word)) for word in line.split()[:_MOST_WORDS]]


def _common(one: list[str], other: list[str]) -> list[str]:
    if len(one) == len(other):
        return [word if word == theirs else ANY for word, theirs in zip(one, other, strict=True)]
    parts = SequenceMatcher(None, one, other, autojunk=False).get_opcodes()
    return [word for kind, start, end, *_ in parts for word in (one[start:end] if kind == "equal" else [ANY])]


def _edits(old: Sequence[str], new: Sequence[str]) -> list[str]:
    if len(old) == len(new):
        pairs = [(ANY, ANY) if ANY in pair else pair for pair in zip(old, new, strict=True)]
        old, new = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    edits = []
    for kind, start, end, first, last in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        gone, come = old[start:end], new[first:last]
        if (
            kind == "equal"
            or ANY in (*gone, *come)
            or _is_more_of_a_list(old[start - 1 : end + 1], gone, come)
        ):
            continue
        option = [old[start - 1]] if start and kind == "replace" and old[start - 1].startswith("-") else []
        was, now = (one_line(" ".join([*option, *words]), 80) for words in (gone, come))
        edits.append(f"{was} → {now}" if gone and come else f"{now} added" if come else f"{was} removed")
    return edits


def _is_more_of_a_list(around: Sequence[str], gone: Sequence[str], come: Sequence[str]) -> bool:
    return ANY in around and not any(word.startswith("-") for word in (*gone, *come))
