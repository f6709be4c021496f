"""Tells what kind of file is being imported, and hands it to its reader."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, cast

from otel_wf.base.engine import engines, load
from otel_wf.base.errors import UserError
from otel_wf.base.text import counted, one_line
from otel_wf.base.units import MIB
from otel_wf.importing.cells import Cells
from otel_wf.importing.imported import ImportedRun, TableKind
from otel_wf.importing.own_table import OWN_TABLE
from otel_wf.importing.sacct import SACCT, with_separators
from otel_wf.importing.snakemake_benchmarks import BENCHMARK, as_table, is_benchmark, read_benchmarks
from otel_wf.importing.source import READS, read_text, refuse_unless_table
from otel_wf.importing.table import Table, read_table

_OF_ENGINES: list[TableKind] = [load(engine.table) for engine in engines().values() if engine.table]
_KINDS = (OWN_TABLE, SACCT, *_OF_ENGINES)
_COLUMNS = set(BENCHMARK.columns).union(*(kind.layout.columns for kind in _KINDS))
_MOST_FILES = 200_000


def read_run(file: BinaryIO, decimal_mark: str | None = None, name: str = "") -> ImportedRun:
    text = read_text(file)
    for importer in filter(None, (engine.importer for engine in engines().values())):
        if run := load(importer)(Path(name), text):
            return cast(ImportedRun, run)
    table = _table(text)
    if not any(table.rows()):
        raise UserError("it has a header but no tasks.")
    if is_benchmark(table):
        return read_benchmarks({Path(name): table}, Path(name).absolute().parent, decimal_mark)
    kind, notes = _kind_of(set(table.columns)), list[str]()
    return ImportedRun(kind.engine, kind.tasks(Cells(table, kind.layout, decimal_mark), notes), notes)


def _kind_of(columns: set[str]) -> TableKind:
    """Choose a table's kind by the columns that mark one, or else by which knows the most of them."""
    marked = (kind for kind in (*_OF_ENGINES, *_KINDS) if kind.mark <= columns)
    scores = [(len(columns & set(kind.layout.columns)), bool(kind.needs & columns)) for kind in _KINDS]
    if not (kind := next(marked, _KINDS[scores.index(max(scores))])).needs & columns:
        raise UserError(kind.refusal)
    return kind


def launch_log_in(folder: Path) -> Path | None:
    """Find the log that an engine has left in the folder where it was started."""
    logs = (folder / engine.launch_log for engine in engines().values() if engine.launch_log)
    return next(filter(os.path.isfile, logs), None)


def read_files(places: Sequence[Path], decimal_mark: str | None = None) -> ImportedRun:
    """Read Snakemake's benchmarks among these files and folders."""
    paths = dict.fromkeys(path for place in places for path in _files_in(place))
    if len(paths) > _MOST_FILES:
        raise UserError(f"there are more than the limit of {_MOST_FILES:,} files. Import them in parts.")
    top = Path(os.path.commonpath([place.absolute() for place in places]))
    tables = {path: table for path in paths if (table := _benchmark_in(path))}
    if not tables:
        raise UserError(f"none of the files is a Snakemake benchmark, and others are read singly. {READS}")
    run = read_benchmarks(tables, top, decimal_mark)
    if others := [str(path) for path in paths if path not in tables]:
        run.notes.append(f"Left out {counted(len(others), 'other file')}, such as {one_line(others[0])}.")
    return run


def _table(text: str) -> Table:
    refuse_unless_table(text := as_table(text))
    return read_table(with_separators(text), _COLUMNS)


def _benchmark_in(path: Path) -> Table | None:
    if path.stat().st_size <= MIB:
        with path.open("rb") as file, suppress(UserError):
            table = _table(read_text(file))
            return table if is_benchmark(table) and list(table.rows()) else None
    return None


def _files_in(place: Path) -> Iterator[Path]:
    if not place.is_dir():
        yield place
    for count, (folder, inner, names) in enumerate(os.walk(place)):
        inner[:] = sorted(name for name in inner if not name.startswith(".") and count <= _MOST_FILES)
        paths = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(Path.is_file, paths)
