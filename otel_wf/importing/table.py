"""Finds the header, the separator and the rows in a table's text."""

import csv
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache, partial
from itertools import chain, islice, pairwise, takewhile
from operator import itemgetter
from typing import NamedTuple

from otel_wf.base.errors import UserError
from otel_wf.base.text import one_line
from otel_wf.importing.source import READS

HEADER_WITHIN = 50  # Lines. Titles and notes may come first.
_LONGEST_HEADER = 10_000
_ALIGNED = "  "
# Nextflow quotes nothing, so these columns can hold the separator, and the first two can hold line ends.
_SCRIPTS, _NAMES = ("script", "env"), ("name", "tag")
_STARTS_A_ROW = {"task_id": r"\d+", "hash": r"\w\w/\w+|-", "exit": r"-?\d*"}
# Nor does sacct, whose free text is told from its neighbours by their forms.
_SACCT_TEXTS = ("jobname", "comment", "submitline", "workdir", "constraints")
_SACCT_FORMS = {
    "state": r"[A-Z_]{6,}(?: by \d+)?",
    "exitcode": r"\d+:\d+",
    "elapsed": r"[\d:-]+",
    "totalcpu": r"[\d:.-]+",
    "maxrss": r"(?:[\d.]+[KMGT]?)?",
    "alloccpus": r"\d+",
}
_HAS_CONTENT = re.compile(r"[^-=:+`\s]").search
_STATUSES = ("COMPLETED", "CACHED", "FAILED", "ABORTED", "NEW", "SUBMITTED", "RUNNING", "STATUS")


class TableLine(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    """Rows are split from the text each time that they are read, since cells take ten times its room."""

    text: str
    header_line: int
    columns: tuple[str, ...]
    separator: str
    is_csv: bool
    is_known: bool  # False if the header may only be a line that happens to hold a column's name.
    notes: dict[str, None]  # Whole once all rows have been read.

    def rows(self, holding: re.Pattern[str] | None = None) -> Iterator[TableLine]:
        """Read the rows, each as wide as the header. Those without ``holding`` may be left out."""
        lines: Iterable[str] = islice(_lines(self.text), self.header_line, None)
        first, width = self.header_line + 1, len(self.columns)
        if holding and '"' not in self.text and set(_SCRIPTS).isdisjoint(self.columns):  # A line is a row.
            lines = (line if holding.search(line) else "" for line in lines)
        split = _quoted_rows if self.is_csv else partial(_unquoted_rows, columns=self.columns)
        may_be_last = bool(holding)  # A file's only row is never taken for its totals, or for one cut short.
        for row, following in pairwise(chain(_filled(split(lines, first, self.separator)), [None])):
            assert row
            cells = list(map(str.strip, row.cells))
            # As most rows of a large file are.
            is_plain = following and len(cells) == width and cells[0][-1:].isdigit() and cells[0][0] != "#"
            if is_plain or (cells := _checked(self, row.line, cells, is_last=may_be_last and not following)):
                may_be_last = True
                yield TableLine(row.line, cells)


def read_table(text: str, known: Collection[str]) -> Table:
    """Read a table, whose header is the line that names most of the ``known`` columns."""
    top = list(islice(_lines(text), HEADER_WITHIN))
    index, separator, columns = _header(top, known)
    if twice := [name for name in dict.fromkeys(columns) if name in known and columns.count(name) > 1]:
        named = f"the column{'s' if twice[1:] else ''} {', '.join(twice)}"
        raise UserError(f"line {index + 1} names {named} twice. Remove or rename one of each.")
    body = islice(_lines(text), index + 1, None)
    try:
        # Without a quote, both readings give the same cells wherever a row is as wide as the header.
        widths = {len(row.cells) for row in _filled(_quoted_rows(body, 0, separator))} if '"' in text else {0}
        is_csv = len(separator) == 1 and ("step" in columns or widths <= {len(columns)} or '"' in top[index])
    except csv.Error:
        is_csv = False
    count = sum(name in known for name in columns)
    is_known = "step" in columns or "jobid" in columns or (count > 1 and 2 * count >= len(columns))
    return Table(text, index + 1, columns, separator, is_csv, is_known, {})


def _lines(text: str) -> Iterator[str]:
    return map(itemgetter(0), re.finditer(r"(?m)^.*", text))


def _header(lines: list[str], known: Collection[str]) -> tuple[int, str, tuple[str, ...]]:
    best, best_score = None, (0, 0.0)
    for index, line in enumerate(lines):
        line = line[:_LONGEST_HEADER]
        others = re.findall(r"[^\w%\"]+", line)[:10]
        for separator in dict.fromkeys(["\t", ",", ";", "|", _ALIGNED, *others]):
            try:
                columns = tuple(map(_column, next(_quoted_rows([line], 0, separator)).cells))
            except csv.Error:
                columns = tuple(map(_column, _split(line, separator)))
            count = sum(name in known for name in columns)
            share = count / max(1, sum(map(bool, columns)))
            # Split at its spaces, any sentence with "step" in it would pass.
            if (count, share) > best_score and (separator != " " or share > 0.5):
                best, best_score = (index, separator, columns), (count, share)
    if best:
        return best
    if not (first := one_line(next(filter(str.strip, lines), ""), 80)):
        raise UserError("the file is empty.")
    problem = f"none of its first {HEADER_WITHIN} lines is a header that we know"
    raise UserError(f"{problem}. It begins {first!r}. {READS}")


@lru_cache(maxsize=4096)
def _column(heading: str) -> str:
    name = unicodedata.normalize("NFKC", heading).strip().lstrip("#").strip(" \"'").lower()
    return re.sub(r"[\s-]+", "_", name).replace("%_", "%")


def _split(line: str, separator: str) -> list[str]:
    return re.split(" {2,}", line.strip()) if separator == _ALIGNED else line.split(separator)


def _quoted_rows(lines: Iterable[str], first: int, separator: str) -> Iterator[TableLine]:
    """Read lines as CSV, or raise csv.Error."""
    if len(separator) > 1:
        raise csv.Error
    reader = csv.reader(_ended(lines), delimiter=separator, skipinitialspace=separator != " ", strict=True)
    line = first
    for cells in reader:
        yield TableLine(line, cells)
        line = first + reader.line_num


def _ended(lines: Iterable[str]) -> Iterator[str]:
    """Give each line its end, without a space after a closing quote, which csv would refuse."""
    quotes = 0
    for line in lines:
        quotes += line.count('"')
        yield (line.rstrip(" ") if line.endswith('" ') and quotes % 2 == 0 else line) + "\n"


def _unquoted_rows(
    lines: Iterable[str], first: int, separator: str, columns: tuple[str, ...]
) -> Iterator[TableLine]:
    script = next((name for name in _SCRIPTS if name in columns), None)
    before = columns[: min((columns.index(name) for name in _SCRIPTS if name in columns), default=0)]
    row: TableLine | None = None
    for number, line in enumerate(lines, first):
        cells = _split(line, separator)
        if row and script and not _starts_row(cells, before, len(row.cells) >= len(columns)):
            row.cells.extend(cells[1:])  # A script goes on. Its text is not kept.
            continue
        if row:
            yield _mended(row, separator, columns, script)
        row = TableLine(number, cells) if line.strip() else None
    if row:
        yield _mended(row, separator, columns, script)


def _starts_row(cells: list[str], before: tuple[str, ...], last_is_whole: bool) -> bool:
    """True if a line is a new task, not more of a script. ``before`` are the columns left of that."""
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


def _mended(row: TableLine, separator: str, columns: tuple[str, ...], script: str | None) -> TableLine:
    """Put back together a name such as ``ALIGN (a,b)``, its tag, and a script that the separator cut."""
    cells = row.cells
    if len(cells) <= len(columns):
        return row
    if {"jobid", "jobidraw"} & set(columns):
        return _mended_sacct(row, separator, columns)
    opened = next((at for at, cell in enumerate(cells) if re.fullmatch(r"[\w:]+ \(.*", cell.strip())), None)
    if separator == " ":
        opened = next((at - 1 for at, cell in enumerate(cells) if at and cell.startswith("(")), None)
    from_the_name = cells[opened:] if opened is not None and "name" in columns else []
    cuts = next((n for n, cell in enumerate(from_the_name) if cell.rstrip().endswith(")")), 0)
    extra = {name: cuts - (name == "tag" and separator == " ") for name in _NAMES if cuts and name in columns}
    if script:
        extra[script] = len(cells) - len(columns) - sum(extra.values())
    if sum(extra.values()) != len(cells) - len(columns) or min(extra.values()) < 0:
        return row
    pieces = iter(cells)
    whole = [separator.join(next(pieces) for _ in range(1 + extra.get(name, 0))) for name in columns]
    return TableLine(row.line, whole)


def _mended_sacct(row: TableLine, separator: str, columns: tuple[str, ...]) -> TableLine:
    """Give a row's surplus cells to the first column of free text that leaves the others in their forms."""
    cells, width = row.cells, len(row.cells) - len(columns) + 1
    for at in (columns.index(name) for name in _SACCT_TEXTS if name in columns):
        whole = [*cells[:at], separator.join(cells[at : at + width]), *cells[at + width :]]
        if all(map(re.fullmatch, (_SACCT_FORMS.get(name, ".*") for name in columns), whole)):
            return TableLine(row.line, whole)
    return row


def _filled(rows: Iterable[TableLine]) -> Iterator[TableLine]:
    """Leave out blank rows and ruled lines."""
    return (row for row in rows if any(map(_HAS_CONTENT, row.cells)))


def _is_totals(cells: list[str], columns: tuple[str, ...]) -> bool:
    """True for a row of totals. A step may be called total, but it has a status."""
    label = next(filter(None, cells))
    status = dict(zip(columns, cells, strict=False)).get("status", "")
    return status in ("", label) and bool(re.fullmatch(r"(?i)(grand )?totals?:?", label))


def _checked(table: Table, line: int, cells: list[str], *, is_last: bool) -> list[str]:
    """Give a row's cells, or none for a line that is no row."""
    width = len(table.columns)
    if cells[0].startswith("#") and not any(cells[1:]):
        return []
    if width > 1 and _column(cells[0]) == table.columns[0] and tuple(map(_column, cells)) == table.columns:
        return []  # Several files were joined.
    if is_last and any(cells) and _is_totals(cells, table.columns):
        table.notes[f"Line {line} was taken for a row of totals and left out."] = None
        return []
    missing = table.columns[len(cells) :]
    if any(missing) and is_last and not table.text.endswith("\n"):
        table.notes[f"Line {line}, the last, is cut short and was left out."] = None
        return []
    trimmed = table.separator == "\t" and "step" in table.columns and len(cells) > 1  # By an editor.
    if not any(cells[width:]) and (trimmed or not any(missing)):
        return cells[:width] + [""] * len(missing)
    if not table.is_known:
        raise UserError(
            f"it is not a table that we know: line {line} does not fit line {table.header_line}. {READS}"
        )
    quoting = f"Put quotes around cells that hold {table.separator!r}, or separate the columns with tabs."
    advice = quoting if len(cells) > width else "Complete or remove that line."
    raise UserError(f"line {line} has {len(cells)} cells, but the header has {width}. {advice}")
