"""Keeps a run's task table beside it: python -m otel_wf.analysis.table_keeper FOLDER."""

import gc
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from otel_wf.analysis.kept_table import KIND, SUFFIX, kept_path, open_kept, recording_checksum
from otel_wf.analysis.task_table import PARTS, task_table
from otel_wf.recording.files import replace_file
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.reader import Recording


def write_table(folder: RunFolder) -> None:
    """Renew the run's kept table if it is stale. A damaged run gets none, so that readers meet the damage."""
    with ExitStack() as files:
        if open_kept(folder, PARTS, files) or (seed := recording_checksum(folder)) is None:
            return
    for path in folder.files(KIND, SUFFIX):
        path.unlink(missing_ok=True)
    with task_table([Recording(folder)], *PARTS) as table:
        if table.lacks_records or recording_checksum(folder) != seed:
            return
        for part in PARTS:
            with tempfile.TemporaryFile() as file:
                table.write_parquet(f"FROM {part}", file)
                path = kept_path(folder, part, file, seed)
                file.seek(0)
                replace_file(path, file.read())


if __name__ == "__main__":
    os.nice(10)
    gc.set_threshold(100_000)
    write_table(RunFolder(Path(sys.argv[1])))
