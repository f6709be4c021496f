"""The task table: the tasks of one or more runs in an in-memory DuckDB, where every total is a query.

Beside ``tasks`` it can hold ``charges``, ``waits`` and ``commands``. Each row also has ``run_number``, and
a ``place`` that tells it from all others and rises in the order of the recording.
"""

import os
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, islice
from operator import itemgetter
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeVar

import msgspec

from otel_wf.analysis.charges import Charge, charge_of
from otel_wf.analysis.kept_table import open_kept
from otel_wf.analysis.step_setup import SampledCommand, sampled_commands
from otel_wf.base.errors import UserError
from otel_wf.base.text import one_line, valid_unicode
from otel_wf.conventions import spans as kinds
from otel_wf.conventions.attribute_fields import attribute_names
from otel_wf.recording.folder import RunInfo
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import TaskRecord, field_types

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

RowT = TypeVar("RowT", bound=NamedTuple)
BY_START = "coalesce(start_ns, issued_ns, 0), imported_row, place"  # As TaskRecord.order.
_WAITS_FOR = (kinds.DEPENDS_ON, kinds.RETRY_OF)
_MEMORY = "400MB"
# It runs on login nodes, which are shared and may have no network.
_SETTINGS: dict[str, Any] = {
    "threads": 1,
    "memory_limit": _MEMORY,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_TYPES = {str: "VARCHAR", int: "BIGINT", float: "DOUBLE", bool: "BOOLEAN", tuple: "VARCHAR[]"}
_BATCH_ROWS, _AT_A_TIME = 4096, 128
_PLACES_A_RUN = 2**40


class Wait(NamedTuple):
    """The earlier jobs on which one job depends, or of which it is a retry."""

    job_span_id: str
    earlier_span_ids: tuple[str, ...]


PARTS: dict[str, Any] = {"tasks": TaskRecord, "charges": Charge, "waits": Wait, "commands": SampledCommand}


class TaskTable:
    """Runs queries. Users' text goes in only as parameters, or through ``among``."""

    def __init__(self, connection: "DuckDBPyConnection") -> None:
        self.connection, self._lists = connection, count()
        self.runs: list[RunInfo] = []  # By run_number.
        self.kept_paths: list[str] = []
        self.lacks_records = False  # Then every total is a lower bound.

    def among(self, expression: str, texts: Iterable[str | None]) -> str:
        """Return SQL that tests whether an expression is one of these texts."""
        name = f"texts_{next(self._lists)}"
        self.query(f"""CREATE TABLE {name} AS SELECT unnest(from_json($all, '["text"]'))""", all=list(texts))
        return f"{expression} IN (FROM {name})"

    def query(self, sql: str, /, **values: Any) -> Iterator[tuple[Any, ...]]:
        """Run a query, and stream its rows."""
        bound = {name: _bindable(value) for name, value in values.items()}
        cursor = self.connection.cursor().execute(sql, bound)
        return (row for rows in iter(lambda: cursor.fetchmany(1024), []) for row in rows)

    def value(self, sql: str) -> Any:
        return next(self.query(sql))[0]

    def column(self, sql: str) -> list[Any]:
        return [cell for (cell,) in self.query(sql)]

    def tasks(self, clauses: str, /, **values: Any) -> list[TaskRecord]:
        found = self.query(f"SELECT {quoted(TaskRecord._fields)} FROM tasks {clauses}", **values)
        return list(map(TaskRecord._make, found))

    def select(self, kind: type[RowT], clauses: str, /, **values: Any) -> list[RowT]:
        """Fill records, and those nested in them, from the SQL that each field is annotated with."""
        found = self.query(f"SELECT {expressions(kind)} {clauses}", **values)
        return [msgspec.convert(row, kind) for row in found]

    def load(self, name: str, kind: type[RowT], rows: Iterable[RowT]) -> None:
        """Make a further table from records, for a query to read or join."""
        loader = _Loader(self.connection, name, kind, kind._fields)
        loader.add(rows)
        loader.finish()

    def write_parquet(self, sql: str, file: IO[bytes]) -> None:
        options = "FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE 30720, USE_TMP_FILE false"
        self.query(f"COPY ({sql}) TO '{_path_of(file)}' ({options})")


class _Loader:
    """Makes one view, from records that it takes in batches and from kept files."""

    def __init__(
        self, connection: "DuckDBPyConnection", name: str, kind: Any, columns: Sequence[str]
    ) -> None:
        self._connection, self._name = connection, name
        self._types = {"run_number": "BIGINT", **{each: _TYPES[field_types(kind)[each]] for each in columns}}
        self._cells_of = itemgetter(*map(kind._fields.index, columns))
        self._batch: list[tuple[Any, ...]] = []
        self._run_numbers: list[int] = []
        self._filled = {"run_number"}  # An empty column would take as much room as any.
        empty = ", ".join(f'NULL::{sql} AS "{column}"' for column, sql in self._types.items())
        self._sources = [
            f"SELECT {empty} WHERE false",
            f"SELECT *, rowid + run_number * {_PLACES_A_RUN} AS place FROM read_{name}",
        ]
        connection.execute(f"CREATE OR REPLACE TABLE read_{name} (run_number BIGINT)")

    def add(self, rows: Iterable[tuple[Any, ...]], run_number: int = 0) -> None:
        for batch in _batches(map(self._cells_of, rows)):
            self._batch += batch
            self._run_numbers += [run_number] * len(batch)
            if len(self._batch) >= _BATCH_ROWS:
                self._insert()

    def add_file(self, path: str, run_number: int) -> None:
        moved = f"{run_number} AS run_number, place + {run_number * _PLACES_A_RUN} AS place"
        self._sources.append(f"SELECT {moved}, {quoted(list(self._types)[1:])} FROM read_parquet('{path}')")

    def finish(self) -> None:
        if self._batch:
            self._insert()
        union = " UNION ALL BY NAME ".join(f"({source})" for source in self._sources)
        self._connection.execute(f"CREATE OR REPLACE VIEW {self._name} AS {union}")

    def _insert(self) -> None:
        """Pass each column as one JSON list, which is the quickest way in without Arrow."""
        columns = zip(self._types, (self._run_numbers, *zip(*self._batch, strict=True)), strict=True)
        self._batch, self._run_numbers = [], []
        filled = {c: cells for c, cells in columns if cells[0] is not None or cells.count(None) < len(cells)}
        for column in filled.keys() - self._filled:
            self._connection.execute(f'ALTER TABLE read_{self._name} ADD "{column}" {self._types[column]}')
            self._filled.add(column)
        lists = (
            f"""unnest(from_json(lists[{n}], '["{self._types[c]}"]'))""" for n, c in enumerate(filled, 1)
        )
        # The outer unnest keeps the planner from parsing the lists itself, which takes three times as long.
        source = f"SELECT {', '.join(lists)} FROM (SELECT unnest([?]) AS lists)"
        statement = f"INSERT INTO read_{self._name} ({quoted(filled)}) {source}"
        self._connection.execute(statement, [list(map(_json, filled.values()))])


@contextmanager
def task_table(
    recordings: Iterable[Recording], *parts: str, reads: str | None = None, failed_only: bool = False
) -> Iterator[TaskTable]:
    """Open these ``PARTS`` of the runs. Two options save time where a run has no kept table.

    ``reads`` is text that names each column of ``tasks`` that is needed. ``failed_only`` reads only failures.
    """
    named = set(re.findall(r"\w+", f"{reads} {BY_START}"))
    with _connected() as connection, ExitStack() as files:
        table, loaders = TaskTable(connection), {}
        connection.begin()  # A commit after each batch would compress the same rows again and again.
        for part in parts:
            columns = [each for each in PARTS[part]._fields if each in named or not reads or part != "tasks"]
            loaders[part] = _Loader(connection, part, PARTS[part], columns)
        for number, recording in enumerate(recordings):
            kept = {} if failed_only else open_kept(recording.folder, parts, files)
            for part, file in kept.items():
                table.kept_paths.append(_path_of(file))
                loaders[part].add_file(_path_of(file), number)
            for part, rows in () if kept else _rows_of(recording, parts, failed_only):
                if part in parts:
                    loaders[part].add(rows, number)
            table.runs.append(recording.info)
            table.lacks_records |= recording.lacks_records()
        for loader in loaders.values():
            loader.finish()
        connection.commit()
        yield table


@contextmanager
def _connected() -> Iterator["DuckDBPyConnection"]:
    import duckdb  # It takes longer to load than `why` takes to run.

    with ExitStack() as stack:
        spill, scratch = "", os.environ.get("TMPDIR") or "/tmp"
        with suppress(OSError):  # Only a very large run needs it.
            spill = stack.enter_context(tempfile.TemporaryDirectory(prefix="otel-wf-", dir=scratch))
        threads = {"async_threads": 0} if int(duckdb.__version__.partition(".")[0]) >= 2 else {}
        config = {**_SETTINGS, **threads, "temp_directory": spill}
        try:
            yield stack.enter_context(duckdb.connect(config=config))
        except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
            raise UserError(
                f"{one_line(str(error).splitlines()[0], 300)}. What does not fit in {_MEMORY} of memory "
                f"goes to {scratch}; TMPDIR names another folder."
            ) from error


def quoted(columns: Iterable[str]) -> str:
    return ", ".join(f'"{column}"' for column in columns)


def expressions(kind: type[NamedTuple]) -> str:
    """Return a record's select list. A field with no annotation is the column of its name."""
    return ", ".join(
        sql or f'"{name}"' for sql, name in zip(attribute_names(kind), kind._fields, strict=True)
    )


def _rows_of(recording: Recording, parts: Collection[str], failed_only: bool) -> Iterator[tuple[str, Any]]:
    """Yield each part's rows, a few at a time. They are made only if they are taken."""
    for spans in _batches(recording.task_spans(failed_only=failed_only)) if "tasks" in parts else ():
        yield "tasks", map(TaskRecord.of, spans)
        yield "charges", (charge_of(span) for span in spans if span.type == kinds.TASK)
    types = (kinds.JOB,) if "tasks" in parts else (kinds.JOB, kinds.TASK)
    rest = recording.spans(*types, links="waits" in parts)
    for spans in _batches(rest) if "charges" in parts or "waits" in parts else ():
        yield "charges", (charge_of(s) for s in spans if s.end_ns is not None or s.type == kinds.TASK)
        waits = (Wait(j.span_id, tuple(k.span_id for k in j.links if k.type in _WAITS_FOR)) for j in spans)
        yield "waits", (wait for wait in waits if wait.earlier_span_ids)
    yield "commands", sampled_commands(recording.spans(kinds.SUBPROCESS))


def _batches(items: Iterator[Any]) -> Iterator[list[Any]]:
    return iter(lambda: list(islice(items, _AT_A_TIME)), [])


def _path_of(file: IO[bytes]) -> str:
    """Name an open file for DuckDB, which would take its real path for a pattern or a URL."""
    return f"/dev/fd/{file.fileno()}"


def _bindable(value: Any) -> Any:
    return _json(value) if isinstance(value, list) else _storable(value)


def _json(cells: Collection[Any]) -> str:
    try:
        return msgspec.json.encode(cells).decode()
    except UnicodeEncodeError:
        return msgspec.json.encode(_storable(tuple(cells))).decode()


def _storable(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return list(map(_storable, value))
    return valid_unicode(value) if isinstance(value, str) else value
