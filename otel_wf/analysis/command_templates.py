"""What a step's command lines have in common, and how that differs between two runs."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from otel_wf.base.text import one_line
from otel_wf.conventions import attributes as attr
from otel_wf.recording.span import Span
from otel_wf.shell.command_line import script_of, unwrapped

ANY = "*"
_MOST_WORDS, _MOST_COMMANDS, _MOST_ALIKE, _MOST_TASKS = 200, 30, 3, 500
# What an engine or mktemp names anew in every run.
_RANDOM = r"\btmp[._]?\w{6,}|[0-9a-f]{8}(?:-?[0-9a-f]{4}){2,}[-0-9a-f]*"


class SampledCommand(NamedTuple):
    step: str
    name: str
    number: int  # Which of that name it is in its task.
    line: str | None
    container_image: str | None


Templates = dict[tuple[str, int], list[str]]  # The words of a step's commands, by their name and number.


def sampled_commands(commands: Iterable[Span]) -> Iterator[SampledCommand]:
    """Yield the commands of each step's first tasks, leaving out the engine's own steps."""
    seen: dict[str, dict[str | None, Counter[str]]] = defaultdict(dict)
    for command in commands:
        step, task = command.text(attr.STEP) or command.name, command.text(attr.TASK_ID)
        if not command.flag(attr.INTERNAL) and (task in seen[step] or len(seen[step]) < _MOST_TASKS):
            (counts := seen[step].setdefault(task, Counter()))[command.name] += 1
            number, image = counts[command.name], command.text(attr.CONTAINER_IMAGE)
            if number <= _MOST_ALIKE or image:
                line = _line(command.texts(attr.COMMAND_ARGS)) if number <= _MOST_ALIKE else None
                yield SampledCommand(step, command.name, number, line, image)


def add_command(templates: Templates, command: SampledCommand) -> None:
    """Make words that differ among a step's tasks, such as a sample's name, into ``ANY``."""
    key = command.name, command.number
    if command.line is not None and (key in templates or len(templates) < _MOST_COMMANDS):
        words = command.line.split()
        templates[key] = _common(templates.get(key, words), words)


def command_changes(before: Templates, after: Templates, *, is_whole: bool) -> Iterator[str]:
    """Say how commands differ. ``is_whole`` is false if the later tasks may have failed before their last."""
    for key, words in after.items():
        if key in before and (edits := _edits(before[key], words)):
            yield f"{key[0]}: {'; '.join(edits[:3])}"
    old, new = ({name for name, _ in each} for each in (before, after))
    if before and new - old:
        yield f"now runs {', '.join(sorted(new - old))}"
    if is_whole and old - new:
        yield f"no longer runs {', '.join(sorted(old - new))}"


def _line(arguments: Sequence[str]) -> str:
    """Return a command's line without its paths' folders, since engines stage files in new ones."""
    words = (script_of(unwrapped(arguments)) or " ".join(arguments)).split()[:_MOST_WORDS]
    return re.sub(_RANDOM, "…", re.sub(r"/\S*/", "…/", " ".join(words)))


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
