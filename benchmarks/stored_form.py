"""Frames against Parquet, for a run's tasks written as they end: one at a time, or many."""

import json
import sys
import time
from pathlib import Path

import duckdb

from benchmarks.measure import as_users_run_it, show
from otel_wf.recording.selection import Selection
from otel_wf.recording.stored import spans_in
from otel_wf.recording.writer import spans_frame


def stored_form(folder: str, rounds: int) -> None:
    workspace = as_users_run_it(folder)
    workspace.run(
        sys.executable,
        "-m",
        "benchmarks.generated_run",
        2000,
        env={"PYTHONPATH": Path(__file__).parent.parent},
    )
    tasks, database = workspace.spans("task"), duckdb.connect(config={"threads": 1})
    for size in (1, 500):
        parts = [tasks[first : first + size] for first in range(0, len(tasks), size)]
        (path := workspace.path / "spans-1-routine.rec").write_bytes(b"".join(map(spans_frame, parts)))
        files = [_as_parquet(database, part, workspace.path / f"{n}.parquet") for n, part in enumerate(parts)]
        began_s = time.process_time()
        assert len(list(spans_in(path, Selection()))) == len(tasks)
        frames_s = time.process_time() - began_s
        assert sum(len(database.read_parquet(str(file)).fetchall()) for file in files) == len(tasks)
        parquet_s = time.process_time() - began_s - frames_s
        parquet_bytes = sum(file.stat().st_size for file in files)
        show(f"Parquet / frames, {size} a write: bytes", parquet_bytes / path.stat().st_size, "")
        show(f"Parquet / frames, {size} a write: CPU to read", parquet_s / frames_s, "")


def _as_parquet(database: duckdb.DuckDBPyConnection, spans: list, path: Path) -> Path:
    rows = [
        {**span.attributes, "trace": span.trace_id, "start": span.start_ns, "end": span.end_ns}
        for span in spans
    ]
    path.with_suffix(".json").write_text(json.dumps(rows))
    database.read_json(str(path.with_suffix(".json"))).write_parquet(str(path), compression="zstd")
    return path
