"""Frames against Parquet, for a run's tasks written as they end: one at a time, or many."""

import io
import sys
import time
from pathlib import Path

import pyarrow
from pyarrow import parquet

from benchmarks.measure import as_users_run_it, show
from otel_wf.recording.format_2 import spans_frame
from otel_wf.recording.selection import Selection
from otel_wf.recording.stored import spans_in


def stored_form(folder: str, rounds: int) -> None:
    workspace = as_users_run_it(folder)
    workspace.run(
        sys.executable,
        "-m",
        "benchmarks.generated_run",
        2000,
        env={"PYTHONPATH": Path(__file__).parent.parent},
    )
    tasks = workspace.spans("task")
    for size in (1, 500):
        parts = [tasks[first : first + size] for first in range(0, len(tasks), size)]
        (path := workspace.path / "spans-1-routine.rec").write_bytes(b"".join(map(spans_frame, parts)))
        files = list(map(_as_parquet, parts))
        began_s = time.process_time()
        assert len(list(spans_in(path, Selection()))) == len(tasks)
        frames_s = time.process_time() - began_s
        assert sum(len(parquet.read_table(io.BytesIO(file)).to_pylist()) for file in files) == len(tasks)
        parquet_s = time.process_time() - began_s - frames_s
        show(f"Parquet / frames, {size} a write: bytes", sum(map(len, files)) / path.stat().st_size, "")
        show(f"Parquet / frames, {size} a write: CPU to read", parquet_s / frames_s, "")


def _as_parquet(spans: list) -> bytes:
    rows = [
        {**span.attributes, "trace": span.trace_id, "start": span.start_ns, "end": span.end_ns}
        for span in spans
    ]
    parquet.write_table(pyarrow.Table.from_pylist(rows), file := io.BytesIO(), compression="zstd")
    return file.getvalue()
