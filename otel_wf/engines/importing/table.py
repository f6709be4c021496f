"""Finds the header, the separator and the rows in a table's text."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from otel_wf.errors import UserError
from otel_wf.text import one_line

HEADER_WITHIN = 50  # Lines. Titles and notes may come first.
_LONGEST_HEADER = 10_000
_ALIGNED = "  "
# Nextflow quotes nothing, so these columns can hold the separator, and the first two can hold line ends.
_SCRIPTS, _NAMES = ("script", "env"), ("name", "tag")
_STARTS_A_ROW = {"task_id": r"\d+", "hash": r"\w\w/\w+|-", "exit": r"-?\d*"}
_STATUSES = ("COMPLETED", "CACHED", "FAILED", "ABORTED", "NEW", "SUBMITTED", "RUNNING", "STATUS")


class TableLine(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    columns: tuple[str, ...]
    separator: str
    rows: list[TableLine]
    notes: list[str] = field(default_factory=list)


def read_table(text: str, known: Collection[str]) -> Table:
    """The header is the line that names most of the ``known`` columns."""
    lines = text.split("\n")
    index, separator, columns = _header(lines, known)
    if twice := next((name for name in columns if name in known and columns.count(name) > 1), None):
        raise UserError(f"line {index + 1} names the column {twice} twice. Remove or rename one.")
    body = lines[index + 1 :]
    rows = _quoted_rows(body, index + 2, separator)
    if "step" not in columns and not (rows and all(len(row.cells) == len(columns) for row in _filled(rows))):
        plain = list(_unquoted_rows(body, index + 2, separator, columns))
        rows = rows if rows and '"' in lines[index] else plain
    elif rows is None:
        rows = list(_unquoted_rows(body, index + 2, separator, columns))
    table = Table(columns, separator, [])
    filled = list(_filled(rows))
    for row in filled:
        _add(table, row, last=row is filled[-1], torn=bool(lines[-1]))
    return table


def _header(lines: list[str], known: Collection[str]) -> tuple[int, str, tuple[str, ...]]:
    best, best_score = None, (0, 0.0)
    for index, line in enumerate(lines[:HEADER_WITHIN]):
        line = line[:_LONGEST_HEADER]
        others = re.findall(r"[^\w%\"]+", line)[:10]
        for separator in dict.fromkeys(["\t", ",", ";", "|", _ALIGNED, *others]):
            rows = _quoted_rows([line], 0, separator)
            columns = tuple(map(_column, rows[0].cells if rows else _split(line, separator)))
            count = sum(name in known for name in columns)
            share = count / max(1, sum(map(bool, columns)))
            # Split at its spaces, any sentence with "step" in it would pass.
            if (count, share) > best_score and (separator != " " or share > 0.5):
                best, best_score = (index, separator, columns), (count, share)
    if best is None:
        first = next((line for line in lines if line.strip()), None)
        if first is None:
            raise UserError("the file is empty.")
        raise UserError(
            f"none of its first {HEADER_WITHIN} lines is a header with a column called step, or Nextflow's "
            f"name or process. It begins {one_line(first, 80)!r}."
        )
    return best


def _column(heading: str) -> str:
    name = unicodedata.normalize("NFKC", heading).strip().lstrip("#").strip(" \"'").lower()
    return re.sub(r"[\s-]+", "_", name).replace("%_", "%")


def _split(line: str, separator: str) -> list[str]:
    return re.split(" {2,}", line.strip()) if separator == _ALIGNED else line.split(separator)


def _quoted_rows(lines: list[str], first: int, separator: str) -> list[TableLine] | None:
    """None if these lines are not CSV."""
    if len(separator) > 1:
        return None
    text = io.StringIO("\n".join(line.rstrip(" ") if line.endswith('" ') else line for line in lines))
    reader = csv.reader(text, delimiter=separator, skipinitialspace=separator != " ", strict=True)
    rows, line = [], first
    try:
        for cells in reader:
            rows.append(TableLine(line, cells))
            line = first + reader.line_num
    except csv.Error:
        return None
    return rows


def _unquoted_rows(
    lines: list[str], first: int, separator: str, columns: tuple[str, ...]
) -> Iterator[TableLine]:
    script = next((columns.index(name) for name in _SCRIPTS if name in columns), None)
    before = columns[: min((columns.index(name) for name in _SCRIPTS if name in columns), default=0)]
    row: TableLine | None = None
    for number, line in enumerate(lines, first):
        cells = _split(line, separator)
        if row and script is not None and not _starts_row(cells, before, len(row.cells) >= len(columns)):
            row.cells.extend(cells[1:])  # A script goes on. Its text is not kept.
            continue
        if row:
            yield _mended(row, separator, columns, script)
        row = TableLine(number, cells) if line.strip() else None
    if row:
        yield _mended(row, separator, columns, script)


def _starts_row(cells: list[str], before: tuple[str, ...], last_is_whole: bool) -> bool:
    """Whether a line is a new task, and not more of a script. ``before`` are the columns left of that."""
    if len(cells) <= len(before):
        return False
    if "status" in before:
        return any(cell.strip().upper() in _STATUSES for cell in cells)
    steady = takewhile(lambda name: name not in _NAMES, before)  # A cut name moves the cells after it.
    return last_is_whole and all(
        re.fullmatch(_STARTS_A_ROW[name], cell.strip()) or _column(cell) == name
        for name, cell in zip(steady, cells, strict=False)
        if name in _STARTS_A_ROW
    )


def _mended(row: TableLine, separator: str, columns: tuple[str, ...], script: int | None) -> TableLine:
    """Put back together a name such as ``ALIGN (a,b)``, its tag, and a script that the separator cut."""
    cells = row.cells
    if len(cells) <= len(columns):
        return row
    opened = next((at for at, cell in enumerate(cells) if re.fullmatch(r"[\w:]+ \(.*", cell.strip())), None)
    if separator == " " and "name" in columns:
        opened = next((at - 1 for at, cell in enumerate(cells) if at and cell.startswith("(")), None)
    cuts = 0
    if opened is not None and "name" in columns:
        cuts = next((n for n, cell in enumerate(cells[opened:]) if cell.rstrip().endswith(")")), 0)
    extra = {name: cuts - (name == "tag" and separator == " ") for name in _NAMES if cuts and name in columns}
    if script is not None:
        extra[columns[script]] = len(cells) - len(columns) - sum(extra.values())
    if sum(extra.values()) != len(cells) - len(columns) or min(extra.values()) < 0:
        return row
    pieces = iter(cells)
    whole = [separator.join(next(pieces) for _ in range(1 + extra.get(name, 0))) for name in columns]
    return TableLine(row.line, whole)


def _filled(rows: list[TableLine]) -> Iterator[TableLine]:
    """Without blank rows and ruled lines."""
    return (row for row in rows if any(cell.strip().strip("-=:+`") for cell in row.cells))


def _is_totals(cells: list[str], columns: tuple[str, ...]) -> bool:
    """A step may be called total, but a row of totals has no status."""
    label = next(filter(None, cells))
    status = dict(zip(columns, cells, strict=False)).get("status", "")
    return status in ("", label) and bool(re.fullmatch(r"(?i)(grand )?totals?:?", label))


def _add(table: Table, row: TableLine, *, last: bool, torn: bool) -> None:
    cells, width = [cell.strip() for cell in row.cells], len(table.columns)
    if cells[0].startswith("#") and not any(cells[1:]):
        return
    if width > 1 and _column(cells[0]) == table.columns[0] and tuple(map(_column, cells)) == table.columns:
        return  # Several files were joined.
    if last and table.rows and _is_totals(cells, table.columns):
        table.notes.append(f"Line {row.line} was taken for a row of totals and left out.")
        return
    missing = table.columns[len(cells) :]
    if any(missing) and last and torn and table.rows:
        table.notes.append(f"Line {row.line}, the last, is cut short and was left out.")
        return
    trimmed = table.separator == "\t" and "step" in table.columns and len(cells) > 1  # By an editor.
    if any(cells[width:]) or (any(missing) and not trimmed):
        raise UserError(
            f"line {row.line} has {len(cells)} cells, but the header has {width}. "
            + (
                f"Put quotes around cells that hold {table.separator!r}, or separate the columns with tabs."
                if len(cells) > width
                else "Complete or remove that line."
            )
        )
    table.rows.append(TableLine(row.line, cells[:width] + [""] * len(missing)))
