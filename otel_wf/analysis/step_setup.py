"""How a step was set up in one run: its requests, places, programs and commands."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from otel_wf.base.text import one_line
from otel_wf.base.units import format_duration, format_size
from otel_wf.conventions import attributes as attr
from otel_wf.recording.span import Span
from otel_wf.shell.command_line import script_of, unwrapped

# By column of the task table, a setting's name and how its value reads. A retry may have been given more.
REQUESTS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "requested_cores": ("requested cores", "{:g}".format),
    "requested_memory_bytes": ("requested memory", format_size),
    "requested_disk_bytes": ("requested disk", format_size),
    "requested_walltime_s": ("requested time", format_duration),
    "requested_accelerators": ("requested accelerators", str),
}
_PLACES = {"partition": "partition", "cpu_model": "CPU model", "container_image": "container image"}
SETTINGS = (*REQUESTS, *_PLACES, "programs")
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


class StepSetup:
    def __init__(self) -> None:
        self._values: dict[tuple[str, str], set[str]] = defaultdict(set)  # By column and setting.
        self._commands: dict[tuple[str, int], list[str]] = {}  # Their words, by name and number.

    def add_values(self, column: str, values: Iterable[Any]) -> None:
        """Note what tasks had in one of ``SETTINGS``. For a request, pass only first attempts."""
        if column == "requested_accelerators":
            values = (value or "none" for value in values)
        for value in filter(None, values):
            if column == "programs":
                for name, _, fingerprint in (each.rpartition(" ") for each in value):
                    self._values[column, f"binary {name}"].add(fingerprint)
            else:
                setting, spell = REQUESTS.get(column) or (_PLACES[column], str)
                self._values[column, setting].add(spell(value))

    def add_command(self, command: SampledCommand) -> None:
        """Note a command. Words that differ among a step's tasks, such as a sample's name, become ``ANY``."""
        key = command.name, command.number
        if command.line is not None and (key in self._commands or len(self._commands) < _MOST_COMMANDS):
            words = command.line.split()
            self._commands[key] = _common(self._commands.get(key, words), words)
        self.add_values("container_image", [command.container_image])

    def shared_with(self, earlier: "StepSetup") -> list[str]:
        """Name what both setups have recorded."""
        both = [(column, setting) for column, setting in self._values if (column, setting) in earlier._values]
        kinds = ("requests" if c in REQUESTS else c if c == "programs" else setting for c, setting in both)
        return [*(["commands"] if self._commands.keys() & earlier._commands else []), *dict.fromkeys(kinds)]

    def changes_since(self, earlier: "StepSetup", *, is_whole: bool) -> Iterator[str]:
        """Say what differs. Without ``is_whole``, these tasks may have failed before their last command."""
        for key, words in self._commands.items():
            if key in earlier._commands and (edits := _edits(earlier._commands[key], words)):
                yield f"command {key[0]}: {'; '.join(edits[:3])}"
        old, new = ({name for name, _ in each._commands} for each in (earlier, self))
        if old and new - old:
            yield f"command now runs {', '.join(sorted(new - old))}"
        if is_whole and old - new:
            yield f"command no longer runs {', '.join(sorted(old - new))}"
        for (column, setting), now in self._values.items():
            was = earlier._values.get((column, setting))
            # A request that follows each task's input has many values, and is no setting.
            if was and now - was and (len(was) <= 3 or column not in REQUESTS):
                is_file = column == "programs"
                yield f"{setting} has changed" if is_file else f"{setting}: {_listed(was)} → {_listed(now)}"


def _listed(values: set[str]) -> str:
    return ", ".join(sorted(values)[:3]) + (", …" if len(values) > 3 else "")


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
        has_option = any(word.startswith("-") for word in (*gone, *come))
        is_more_of_a_list = ANY in old[start - 1 : end + 1] and not has_option
        if kind == "equal" or ANY in (*gone, *come) or is_more_of_a_list:
            continue
        option = [old[start - 1]] if start and kind == "replace" and old[start - 1].startswith("-") else []
        was, now = (one_line(" ".join([*option, *words]), 80) for words in (gone, come))
        edits.append(f"{was} → {now}" if gone and come else f"{now} added" if come else f"{was} removed")
    return edits
