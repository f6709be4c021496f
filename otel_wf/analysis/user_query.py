"""Runs a user's own SELECT over the views ``tasks`` and ``runs``, and lets it read or change nothing else."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import duckdb

from otel_wf.analysis.run_list import RunRow
from otel_wf.analysis.task_table import TaskTable, quoted
from otel_wf.base.errors import UserError
from otel_wf.base.text import valid_unicode
from otel_wf.recording.records import COLUMNS

_VIEWS = f"""
    ATTACH ':memory:' AS shown;
    CREATE VIEW shown.runs AS
        SELECT id AS run, * EXCLUDE (run_number, place) REPLACE (parameters::JSON AS parameters)
        FROM memory.listed_runs;
    CREATE VIEW shown.tasks AS SELECT run, {quoted(COLUMNS)} FROM memory.tasks
        JOIN (SELECT place AS run_number, id AS run FROM memory.listed_runs) USING (run_number);
    USE shown;
    SET enable_external_access = false;
    SET lock_configuration = true;
"""
_NUMBERS = ("tinyint", "smallint", "integer", "bigint", "hugeint", "ubigint", "float", "double", "decimal")


def answer(
    table: TaskTable, runs: Iterable[RunRow], query: str
) -> tuple[list[str], list[str], Iterator[list[Any]]]:
    """Return the names of the answer's columns, those that hold numbers, and its rows as JSON values."""
    table.load("listed_runs", RunRow, runs)
    connection = table.connection
    connection.execute("SET allowed_paths = ?", [table.kept_paths]).execute(_VIEWS)
    with _explained():
        statements = connection.extract_statements(query := valid_unicode(query))
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise UserError("give one SELECT statement. The views cannot be changed.")
        # As a subquery, its columns get names that differ.
        connection.sql(query).create_view("answer")
        columns = connection.execute("SELECT column_name, column_type FROM (DESCRIBE answer)").fetchall()
        cells = ", ".join(f"#{number}" for number in range(1, len(columns) + 1))
        connection.execute(f"SELECT json_array({cells}) FROM answer")

    def rows() -> Iterator[list[Any]]:
        with _explained():
            while batch := connection.fetchmany(1000):
                yield from (json.loads(row, parse_constant=lambda _: None) for (row,) in batch)

    numeric = [name for name, kind in columns if kind.lower().startswith(_NUMBERS)]
    return [name for name, _ in columns], numeric, rows()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except duckdb.PermissionException:
        raise UserError(
            "a query reads only the views tasks and runs. To join them with files of your own, "
            "export with `otel-wf tasks --parquet`."
        ) from None
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error as error:
        said = str(error).partition("\n\nLINE 1: SELECT json_array")[0]  # That line is ours.
        raise UserError(f"{said}\n`otel-wf sql 'describe tasks'` lists the columns.") from None
