"""The task table: the tasks of one or more runs in an in-memory DuckDB, where every total is a query.

Beside ``tasks`` it can hold ``charges``, ``waits`` and ``commands``. Each row also has ``run_number``, and
a ``place`` that tells it from all others and rises in the order of the recording.
"""

import os
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeVar

import msgspec

from otel_wf.analysis.charges import Charge, charge_of
from otel_wf.analysis.command_templates import SampledCommand, sampled_commands
from otel_wf.analysis.kept_table import open_kept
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
_BATCH_ROWS = 4096
_PLACES_A_RUN = 2**40


class Wait(NamedTuple):
    """One job's dependency on an earlier job, or its retry of one."""

    job_span_id: str
    earlier_span_id: str


PARTS: dict[type, str] = {TaskRecord: "tasks", Charge: "charges", Wait: "waits", SampledCommand: "commands"}


class TaskTable:
    """Runs queries. Users' text goes in only as parameters, and ``among(x, $list)`` tests against a list."""

    def __init__(self, connection: "DuckDBPyConnection") -> None:
        self.connection = connection
        self.runs: list[RunInfo] = []  # By run_number.
        self.kept_paths: list[str] = []
        self.lacks_records = False  # Then every total is a lower bound.
        self._filled: dict[str, set[str]] = {}  # By table. An empty column would take as much room as any.
        connection.execute(
            """CREATE MACRO among(x, texts) AS x IN (SELECT unnest(from_json(texts, '["text"]')))"""
        )

    def query(self, sql: str, /, **values: Any) -> Iterator[tuple[Any, ...]]:
        """Run a query, and stream its rows."""
        bound = {name: _bindable(value) for name, value in values.items()}
        cursor = self.connection.cursor().execute(sql, bound)
        return (row for rows in iter(lambda: cursor.fetchmany(_BATCH_ROWS), []) for row in rows)

    def value(self, sql: str, /, **values: Any) -> Any:
        return next(self.query(sql, **values))[0]

    def tasks(self, clauses: str, /, **values: Any) -> list[TaskRecord]:
        found = self.query(f"SELECT {quoted(TaskRecord._fields)} FROM tasks {clauses}", **values)
        return list(map(TaskRecord._make, found))

    def select(self, kind: type[RowT], clauses: str, /, **values: Any) -> list[RowT]:
        """Fill records, and those nested in them, from the SQL that each field is annotated with."""
        found = self.query(f"SELECT {expressions(kind)} {clauses}", **values)
        return [msgspec.convert(row, kind) for row in found]

    def load(self, name: str, kind: type[RowT], rows: Iterable[RowT]) -> None:
        """Make a further table from records, for a query to read or join."""
        self.connection.execute(f"CREATE OR REPLACE TABLE {name} AS {_no_rows(kind)}")
        self._filled[name], waiting = set(kind._fields), iter(rows)
        while batch := list(islice(waiting, _BATCH_ROWS)):
            self._insert(name, _column_types(kind), zip(*batch, strict=True))

    def write_parquet(self, sql: str, file: IO[bytes], /, **values: Any) -> None:
        options = "FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE 30720, USE_TMP_FILE false"
        self.query(f"COPY ({sql}) TO '{_path_of(file)}' ({options})", **values)

    def _read(
        self, recordings: Iterable[Recording], parts: Collection[type], failed_only: bool, files: ExitStack
    ) -> None:
        """Make each part a view of the runs' kept files, and of one table that holds the other runs."""
        sources: dict[type, list[str]] = {kind: [] for kind in parts}
        batches: dict[type, list[tuple[int, Any]]] = defaultdict(list)
        for kind in parts:
            self.connection.execute(f"CREATE TABLE read_{PARTS[kind]} (run_number INTEGER)")
            self._filled[f"read_{PARTS[kind]}"] = {"run_number"}
        for number, recording in enumerate(recordings):
            kept = {} if failed_only else open_kept(recording.folder, [PARTS[k] for k in parts], files)
            for kind in parts if kept else ():
                self.kept_paths.append(path := _path_of(kept[PARTS[kind]]))
                moved = f"{number} AS run_number, place + {number * _PLACES_A_RUN} AS place"
                sources[kind].append(f"SELECT * REPLACE ({moved}) FROM read_parquet('{path}')")
            for row in () if kept else _rows_of(recording, parts, failed_only):
                (batch := batches[type(row)]).append((number, row))
                if len(batch) == _BATCH_ROWS:
                    self._insert_batch(type(row), batches.pop(type(row)))
            self.runs.append(recording.info)
            self.lacks_records |= recording.lacks_records()
        for kind, batch in batches.items():
            self._insert_batch(kind, batch)
        for kind, name in ((kind, PARTS[kind]) for kind in parts):
            read = f"SELECT *, rowid + run_number::BIGINT * {_PLACES_A_RUN} AS place FROM read_{name}"
            union = " UNION ALL BY NAME ".join(f"({each})" for each in (_no_rows(kind), read, *sources[kind]))
            self.connection.execute(f"CREATE VIEW {name} AS {union}")

    def _insert_batch(self, kind: type, batch: list[tuple[int, Any]]) -> None:
        numbers, rows = zip(*batch, strict=True)
        types = {"run_number": "INTEGER", **_column_types(kind)}
        self._insert(f"read_{PARTS[kind]}", types, (numbers, *zip(*rows, strict=True)))

    def _insert(self, name: str, types: dict[str, str], columns: Iterable[tuple[Any, ...]]) -> None:
        """Pass each column as one JSON list, which is the quickest way in without Arrow."""
        pairs = zip(types, columns, strict=True)
        filled = {
            each: cells for each, cells in pairs if cells[0] is not None or cells.count(None) < len(cells)
        }
        for column in filled.keys() - self._filled[name]:
            self.connection.execute(f'ALTER TABLE {name} ADD "{column}" {types[column]}')
            self._filled[name].add(column)
        lists = (
            f"""unnest(from_json(lists[{n}], '["{types[each]}"]'))""" for n, each in enumerate(filled, 1)
        )
        # The outer unnest keeps the planner from parsing the lists itself, which takes three times as long.
        source = f"SELECT {', '.join(lists)} FROM (SELECT unnest([?]) AS lists)"
        self.connection.execute(
            f"INSERT INTO {name} ({quoted(filled)}) {source}", [[*map(_json, filled.values())]]
        )


@contextmanager
def task_table(
    recordings: Iterable[Recording], *parts: type, failed_only: bool = False
) -> Iterator[TaskTable]:
    """Open these ``PARTS`` of the runs. With ``failed_only``, only failed tasks are read, which is quick."""
    import duckdb  # It takes longer to load than `why` takes to run.

    with ExitStack() as files:
        spill, scratch = "", os.environ.get("TMPDIR") or "/tmp"
        with suppress(OSError):  # Only a very large run needs it.
            spill = files.enter_context(tempfile.TemporaryDirectory(prefix="otel-wf-", dir=scratch))
        threads = {"async_threads": 0} if int(duckdb.__version__.partition(".")[0]) >= 2 else {}
        try:
            with duckdb.connect(config={**_SETTINGS, **threads, "temp_directory": spill}) as connection:
                (table := TaskTable(connection))._read(recordings, parts, failed_only, files)
                yield table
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


def _rows_of(recording: Recording, parts: Collection[type], failed_only: bool) -> Iterator[tuple[Any, ...]]:
    for span in recording.task_spans(failed_only=failed_only):
        if TaskRecord in parts:
            yield TaskRecord.of(span)
        if Charge in parts and span.type == kinds.TASK:
            yield charge_of(span)
    for span in recording.spans(kinds.JOB) if Charge in parts or Wait in parts else ():
        if Charge in parts and span.end_ns is not None:
            yield charge_of(span)
        for link in span.links if Wait in parts else ():
            if link.type in (kinds.DEPENDS_ON, kinds.RETRY_OF):
                yield Wait(span.span_id, link.span_id)
    if SampledCommand in parts:
        yield from sampled_commands(recording.spans(kinds.SUBPROCESS))


def _column_types(kind: type) -> dict[str, str]:
    return {name: _TYPES[each] for name, each in field_types(kind).items()}


def _no_rows(kind: type) -> str:
    columns = (f'NULL::{sql} AS "{name}"' for name, sql in _column_types(kind).items())
    return f"SELECT {', '.join(columns)} WHERE false"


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
