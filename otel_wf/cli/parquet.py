"""Writes the rows of ``otel-wf tasks`` as Parquet."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as arrow
from pyarrow import parquet

from otel_wf.analysis.task_query import Row, is_numeric
from otel_wf.base.text import valid_unicode
from otel_wf.recording.files import share_like
from otel_wf.recording.folder import RunFolder

_ROWS_A_GROUP = 20_000
_WHOLE_NUMBERS, _FLAGS = ("attempt", "oom_kills", "exit_code"), ("usage_partial", "internal")
_TIME = arrow.timestamp("us", tz="UTC")


def write_parquet(rows: Iterable[Row], columns: Sequence[str], path: str, run: RunFolder) -> None:
    """The file is as private as the recording."""
    schema, waiting = arrow.schema([(name, _type_of(name)) for name in columns]), iter(rows)
    with open(path, "wb", opener=partial(os.open, mode=0o600)) as file:
        share_like(file.fileno(), run.path)
        with parquet.ParquetWriter(file, schema, compression="zstd") as writer:
            while group := list(islice(waiting, _ROWS_A_GROUP)):
                arrays = [_array([row[field.name] for row in group], field.type) for field in schema]
                writer.write_table(arrow.table(arrays, schema=schema))


def _type_of(column: str) -> Any:
    if column == "start_time":
        return _TIME
    if column.endswith("_bytes") or column in _WHOLE_NUMBERS:
        return arrow.int64()
    return arrow.float64() if is_numeric(column) else arrow.bool_() if column in _FLAGS else arrow.string()


def _array(cells: list[Any], kind: Any) -> Any:
    if kind == _TIME:
        cells = [None if seconds is None else round(seconds * 10**6) for seconds in cells]
    elif kind == arrow.string():
        cells = [text and valid_unicode(text) for text in cells]
    return arrow.array(cells, kind)
