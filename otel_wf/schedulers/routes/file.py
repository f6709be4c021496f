"""Reads a rules file. Whatever is wrong with it is a ``BadRoutes`` that names the place and the fix."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import ParseError, TOMLKitError

from otel_wf.base.errors import StopRun, UserError
from otel_wf.base.text import for_terminal, one_line, saved_text
from otel_wf.base.units import KIB, format_size
from otel_wf.schedulers.routes import values
from otel_wf.schedulers.routes.rules import Rule

MOST_BYTES = 64 * KIB
# Each key with its field in a Rule, and its reader.
_KEYS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "step": ("steps", values.patterns),
    "hint": ("hints", values.patterns),
    "accelerator": ("accelerators", values.patterns),
    "min_memory": ("min_memory_bytes", values.size_bytes),
    "min_cores": ("min_cores", values.cores),
    "min_disk": ("min_disk_bytes", values.size_bytes),
    "min_walltime": ("min_walltime_s", values.duration_s),
    "partition": ("partition", values.partition),
    "args": ("args", values.arguments),
    "name": ("name", values.text),
}
_NOT_CONDITIONS = ("partition", "args", "name")
_OTHER_WORDS = {
    "queue": "partition",
    "gpu": "accelerator",
    "cpus": "min_cores",
    "mem": "min_memory",
    "ram": "min_memory",
    "time": "min_walltime",
}
_HEADER = r"""\s*\[\[?\s*["']?route["']?\s*\]"""


class BadRoutes(StopRun):
    def __init__(self, path: Path, line: int | None, problem: str) -> None:
        super().__init__(for_terminal(f"{path}{f', line {line}' if line else ''}: {problem}"))


def load_rules(path: Path) -> list[Rule]:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise BadRoutes(path, None, f"cannot read the routing rules: {error.strerror}.") from None
    if len(content) > MOST_BYTES:
        raise BadRoutes(path, None, f"a rules file is at most {format_size(MOST_BYTES)}. Is this the one?")
    return parse_rules(content, path)


def parse_rules(content: bytes, path: Path) -> list[Rule]:
    lines = re.split(r"\r\n|\r|\n", saved_text(content))
    document = _toml(lines, path)
    for key in document:
        if key != "route":
            fix = "Put [[route]] above it." if key in _KEYS else "Each rule starts with [[route]]."
            raise BadRoutes(path, _line_of(key, lines, 1), f'unknown key "{one_line(key, 60)}". {fix}')
    tables = document.get("route", [])
    tables = [tables] if isinstance(tables, dict) else tables
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise BadRoutes(path, _line_of("route", lines, 1), "each rule starts with [[route]].")
    starts: list[int | None] = [n for n, line in enumerate(lines, 1) if re.match(_HEADER, line)]
    if len(starts) != len(tables):  # Inline tables have no header to count.
        starts = [None] * len(tables)
    return [_rule(n + 1, table, path, lines, starts[n]) for n, table in enumerate(tables)]


def _toml(lines: list[str], path: Path) -> dict[str, Any]:
    try:
        return tomlkit.parse("\n".join(lines) + "\n").unwrap()
    except (TOMLKitError, ValueError, RecursionError) as error:
        number = min(error.line, len(lines)) if isinstance(error, ParseError) else None
        source = lines[number - 1] if number else ""
        problem = one_line(re.sub(r" at line \d+ col \d+", "", str(error))).rstrip(".")
        if "already exists" in problem:
            fix = "Give a key once in a rule, and start each rule with [[route]]."
        elif re.search("[\u201c\u201d\u2018\u2019\u00a0]", source):
            fix = "Use straight quotes and plain spaces."
        else:
            fix = 'Write key = "value", with text and sizes in double quotes.'
        raise BadRoutes(path, number, f"this is not TOML ({problem}). {fix}") from None


def _rule(number: int, table: dict[str, Any], path: Path, lines: list[str], start: int | None) -> Rule:
    fields: dict[str, Any] = {}
    for key, value in table.items():
        line = start and (_line_of(key, lines, start) or start)
        if key not in _KEYS:
            guess = values.nearest(_OTHER_WORDS.get(key.lower(), key[:100]), list(_KEYS))
            problem = f'unknown key "{one_line(key, 60)}".{guess} The keys are {", ".join(_KEYS)}.'
            raise BadRoutes(path, line, f"route {number}: {problem}")
        field, read = _KEYS[key]
        try:
            fields[field] = read(value)
        except UserError as error:
            raise BadRoutes(path, line, f"route {number}: {key}: {one_line(str(error), 400)}.") from None
    if "partition" not in fields:
        raise BadRoutes(path, start, f'route {number} has no partition. Add partition = "NAME".')
    conditions = [
        f"{key}={'|'.join(value) if isinstance(value, list) else value}"
        for key, value in table.items()
        if key not in _NOT_CONDITIONS
    ]
    name = one_line(f"route {number}: {' '.join(conditions) or 'any job'}", 100)
    return Rule(**{"name": name, "line": start, **fields})


def _line_of(key: str, lines: list[str], start: int) -> int | None:
    pattern = rf"""\s*\[*\s*["']?{re.escape(key)}["']?\s*[=.\]]"""
    return next((n for n, line in enumerate(lines[start - 1 :], start) if re.match(pattern, line)), None)
