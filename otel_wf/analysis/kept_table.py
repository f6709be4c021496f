"""The Parquet files that save a large, finished run's readers from making its task table again.

A file's name holds a checksum of the recording and of the file, so a stale or damaged one is not found.
"""

import subprocess
import sys
import zlib
from collections.abc import Collection
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from otel_wf.base.units import MIB
from otel_wf.recording import stored
from otel_wf.recording.folder import CORRECTIONS, RunFolder
from otel_wf.recording.records import TaskRecord
from otel_wf.version import __version__

KIND, SUFFIX = "table", ".parquet"
LEAST_BYTES = 4 * MIB  # Of spans: 10,000 tasks or more. Fewer are read in the time that DuckDB takes to load.


def keep_table(folder: RunFolder, patience_s: float | None = None) -> None:
    """Have another process keep the table of a run that has ended, if the run is large enough to gain.

    After ``patience_s`` that process is left to finish alone. If it fails, readers only take longer.
    """
    with suppress(OSError, subprocess.TimeoutExpired):
        if stored.spans_bytes(folder) >= LEAST_BYTES:
            words = [sys.executable, "-m", "otel_wf.analysis.table_keeper", str(folder.path.absolute())]
            null = subprocess.DEVNULL
            keeper = subprocess.Popen(
                words, stdin=null, stdout=null, stderr=null, cwd="/", start_new_session=True
            )
            keeper.wait(patience_s)


def open_kept(folder: RunFolder, parts: Collection[str], files: ExitStack) -> dict[str, IO[bytes]]:
    """Open these parts of a run's kept table. The result is empty unless all are current and whole."""
    found: dict[str, IO[bytes]] = {}
    with suppress(OSError):
        if folder.files(KIND, SUFFIX) and (seed := recording_checksum(folder)) is not None:
            for part in parts:
                for path in folder.files(f"{KIND}-{part}", SUFFIX):
                    if path == kept_path(folder, part, file := files.enter_context(path.open("rb")), seed):
                        found[part] = file
    return found if len(found) == len(parts) else {}


def recording_checksum(folder: RunFolder) -> int | None:
    """Sum up all that a table is made from. A run that still has journals has no checksum, and no table."""
    if folder.journal_names():
        return None
    checksum = zlib.crc32(" ".join([__version__, *TaskRecord._fields]).encode())
    for path in (*stored.span_files(folder), *folder.records(CORRECTIONS)):
        with path.open("rb") as file:
            checksum = _checksum(file, checksum)
    return checksum


def kept_path(folder: RunFolder, part: str, file: IO[bytes], seed: int) -> Path:
    return folder.file(KIND, f"{part}-{_checksum(file, seed):08x}", SUFFIX)


def _checksum(file: IO[bytes], checksum: int) -> int:
    file.seek(0)
    while block := file.read(MIB):
        checksum = zlib.crc32(block, checksum)
    return checksum
