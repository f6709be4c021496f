"""Picks and orders the rows of ``otel-wf tasks`` by their public columns."""

import difflib
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from otel_wf.analysis.task_table import BY_START, TaskTable
from otel_wf.base.errors import UserError
from otel_wf.base.text import valid_unicode
from otel_wf.base.units import parse_duration, parse_size
from otel_wf.recording.records import COLUMNS, TaskRecord, field_types

SHORT_NAMES = {
    "time": "duration_s",
    "queue": "queue_s",
    "cpu": "cpu_s",
    "cores": "cores_used",
    "memory": "peak_memory_bytes",
    "disk": "peak_disk_bytes",
    "read": "read_bytes",
    "written": "written_bytes",
    "input": "input_bytes",
    "start": "start_time",
}
_NUMBER = r"-?(?:\d+\.?\d*|\.\d+)"
_PADDED = (
    r"regexp_replace(regexp_replace({}, '\d+', repeat('0', 19) || '\0', 'g'), '0*(\d{{20,}})', '\1', 'g')"
)


class Condition(NamedTuple):
    column: str
    sign: str
    value: str | float | None


def column_named(name: str) -> str:
    name = name.strip().lower()
    column = SHORT_NAMES.get(name, name)
    if column not in COLUMNS:
        close = difflib.get_close_matches(name, [*COLUMNS, *SHORT_NAMES], n=1)
        guess = f" Did you mean {close[0]}?" if close else ""
        raise UserError(f"there is no column {name!r}.{guess} The columns are: {', '.join(COLUMNS)}")
    return column


def is_numeric(column: str) -> bool:
    return column.endswith("_bytes") or field_types(TaskRecord).get(column) in (int, float)


def fits(text: str, pattern: str) -> bool:
    """True if a text fits a pattern. A name such as ``align[3]`` fits itself too."""
    return text == pattern or fnmatchcase(text, pattern)


def has_label(label: str, pattern: str) -> bool:
    """True if a label fits, or one of its parts does. A task of nested scatters has a part from each."""
    return any(fits(part, pattern) for part in (label, *label.split(",")))


def condition(text: str) -> Condition:
    """Read a condition such as ``memory>4G`` or ``host=node1*``."""
    match = re.fullmatch(r"\s*(\w+)\s*(!=|>=|<=|==?|>|<)\s*(.*?)\s*", text, re.DOTALL)
    if not match:
        raise UserError(f"{text!r} is not a condition; write it in quotes, like 'memory>4G' or 'host=node1*'")
    column, sign, value = column_named(match[1]), match[2].replace("==", "="), match[3]
    if sign in ("=", "!=") and value == "null":
        return Condition(column, sign, None)
    if not is_numeric(column) and sign not in ("=", "!="):
        raise UserError(f"{column} is text, so it takes = or !=, not {sign}")
    return Condition(column, sign, _number(column, value) if is_numeric(column) else value)


def naturally(text: str) -> str:
    """Return SQL that pads each number in a text to 20 digits, so that 2 sorts before 10."""
    return _PADDED.format(text)


def ordering(text: str | None) -> str:
    """Turn ``step,-memory`` into SQL's order. What was not measured comes last, and ties go by start."""
    terms = []
    for key in map(str.strip, text.split(",")) if text else ():
        column = column_named(key.removeprefix("-"))
        term = f'"{column}"' if is_numeric(column) else naturally(f'"{column}"::VARCHAR')
        terms.append(f"{term} {'DESC' if key.startswith('-') else 'ASC'} NULLS LAST")
    return ", ".join([*terms, BY_START])


def meeting(table: TaskTable, column: str, sign: str, value: str | float | None) -> str:
    """Turn a condition into SQL. What was not measured meets no comparison but ``=null``."""
    if isinstance(value, str):
        return fitting(table, column, [value], lambda text, pattern: fits(text, pattern) == (sign == "="))
    if value is None:
        return f'"{column}" IS {"" if sign == "=" else "NOT"} NULL'
    return f"\"{column}\" {sign} '{float(value)}'::DOUBLE"


def fitting(
    table: TaskTable, column: str, patterns: Sequence[str], test: Callable[[str, str], bool] = fits
) -> str:
    """Return SQL that keeps the tasks which fit any of the patterns, or all if there is none."""
    if not (patterns := list(map(valid_unicode, patterns))):
        return "true"
    cell = f'"{column}"::VARCHAR'
    texts = table.query(f"SELECT DISTINCT {cell} FROM tasks WHERE {cell} IS NOT NULL")
    return table.among(cell, (text for (text,) in texts if any(test(text, each) for each in patterns)))


def _number(column: str, text: str) -> float:
    if column.endswith("_bytes"):
        return parse_size(text)
    if column.endswith("_s"):
        return parse_duration(text, bare="s")
    if not re.fullmatch(_NUMBER, text):
        raise UserError(f"{text!r} is not a value for {column}; write it like 2 or 0.5")
    return float(text)
