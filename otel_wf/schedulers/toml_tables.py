"""Reads a TOML file of like tables. Whatever is wrong is a ``BadFile`` that names the place and the fix."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from tomlkit.exceptions import ParseError, TOMLKitError

from otel_wf.base.errors import StopRun, UserError
from otel_wf.base.text import for_terminal, one_line, saved_text
from otel_wf.base.units import format_size, parse_duration, parse_size

# Below this, a bare number was surely meant as megabytes or gigabytes.
_LEAST_BARE_BYTES = 10**7
# What someone who wrote this word for a key has in mind.
_MEANT = {"queue": "partition", "gpu": "accelerator", "name": "step", "mem": "memory", "ram": "memory"}
_MEANT |= dict.fromkeys(("cpu", "cpus", "threads"), "cores") | dict.fromkeys(("time", "runtime"), "walltime")


class BadFile(StopRun):
    def __init__(self, path: Path, line: int | None, problem: str) -> None:
        super().__init__(for_terminal(f"{path}{f', line {line}' if line else ''}: {problem}"))


class Layout(NamedTuple):
    """What one kind of file holds."""

    title: str
    header: str  # Each table starts with [[header]].
    # Each key has its field's name, and a reader that raises UserError with the fix.
    keys: Mapping[str, tuple[str, Callable[[Any], Any]]]
    most_bytes: int


class Table(NamedTuple):
    name: str  # Such as "route 2".
    line: int | None
    typed: dict[str, Any]  # By key.
    fields: dict[str, Any]  # As read, by field.


def content_of(path: Path, layout: Layout) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(layout.most_bytes + 1)
    except OSError as error:
        raise BadFile(path, None, f"cannot read the {layout.title}: {error.strerror}.") from None
    if len(content) > layout.most_bytes:
        problem = f"a file of {layout.title} is at most {format_size(layout.most_bytes)}. Is this the one?"
        raise BadFile(path, None, problem)
    return content


def tables_in(content: bytes, path: Path, layout: Layout) -> Iterator[Table]:
    lines, header = re.split(r"\r\n|\r|\n", saved_text(content)), layout.header
    document, usual = _toml(lines, path, header), f"Each {header} starts with [[{header}]]."
    for key in document:
        if key != header:
            fix = f"Put [[{header}]] above it." if key in layout.keys else usual
            raise BadFile(path, _line_of(key, lines, 1), f'unknown key "{one_line(key, 60)}". {fix}')
    tables = document.get(header, [])
    tables = [tables] if isinstance(tables, dict) else tables
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise BadFile(path, _line_of(header, lines, 1), usual)
    heading = rf"""\s*\[\[?\s*["']?{header}["']?\s*\]"""
    starts: list[int | None] = [n for n, line in enumerate(lines, 1) if re.match(heading, line)]
    if len(starts) != len(tables):  # Inline tables have no header to count.
        starts = [None] * len(tables)
    for number, (typed, start) in enumerate(zip(tables, starts, strict=True), 1):
        table = Table(f"{header} {number}", start, typed, {})
        for key, value in typed.items():
            try:
                table.fields.update([_field(key, value, layout)])
            except UserError as error:
                line = start and (_line_of(key, lines, start) or start)
                raise BadFile(path, line, f"{table.name}: {error}.") from None
        yield table


def _toml(lines: list[str], path: Path, header: str) -> dict[str, Any]:
    try:
        return tomlkit.parse("\n".join(lines) + "\n").unwrap()
    except (TOMLKitError, ValueError, RecursionError) as error:
        number = min(error.line, len(lines)) if isinstance(error, ParseError) else None
        source = lines[number - 1] if number else ""
        problem = one_line(re.sub(r" at line \d+ col \d+", "", str(error))).rstrip(".")
        if "already exists" in problem:
            fix = f"Give a key once in a {header}, and start each {header} with [[{header}]]."
        elif re.search("[\u201c\u201d\u2018\u2019\u00a0]", source):
            fix = "Use straight quotes and plain spaces."
        else:
            fix = 'Write key = "value", with text and sizes in double quotes.'
        raise BadFile(path, number, f"this is not TOML ({problem}). {fix}") from None


def _field(key: str, value: Any, layout: Layout) -> tuple[str, Any]:
    if key not in layout.keys:
        guess = nearest(_MEANT.get(key.lower(), key[:100]), list(layout.keys))
        raise UserError(f'unknown key "{one_line(key, 60)}".{guess} The keys are {", ".join(layout.keys)}')
    field, read = layout.keys[key]
    try:
        return field, read(value)
    except UserError as error:
        raise UserError(f"{key}: {one_line(str(error), 400)}") from None


def _line_of(key: str, lines: list[str], start: int) -> int | None:
    pattern = rf"""\s*\[*\s*["']?{re.escape(key)}["']?\s*[=.\]]"""
    return next((n for n, line in enumerate(lines[start - 1 :], start) if re.match(pattern, line)), None)


def nearest(word: str, known: list[str]) -> str:
    close = get_close_matches(word.lower(), [name.lower() for name in known], n=1, cutoff=0.5)
    return next((f' Did you mean "{name}"?' for name in known if [name.lower()] == close), "")


def text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise UserError(f"{value!r} is not a name; write one in double quotes")
    if re.search(r"[\x00-\x1f\x7f]", value):
        raise UserError(f"{value!r} holds a control character; remove it")
    return value.strip()


def patterns(value: Any) -> tuple[str, ...]:
    if value == []:
        raise UserError("an empty list matches nothing; name something, or remove the key")
    return tuple(map(text, value if isinstance(value, list) else [value]))


def size_bytes(value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise UserError(f'{value!r} is not a size; write it like "32G"')
    size = parse_size(str(value))
    if re.fullmatch(r"[\d.\s]+", str(value)) and 0 < size < _LEAST_BARE_BYTES:
        raise UserError(f'{value!r} has no unit; write it like "{value}G" or "{value}M"')
    return size


def cores(value: Any) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise UserError(f"{value!r} is not a number of cores; write it like 16")
    return number


def duration_s(value: Any) -> float:
    """Read a duration. A bare number is refused, since it is seconds to Toil and minutes to Slurm."""
    return parse_duration(str(value))
