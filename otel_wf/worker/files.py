"""The files that a task takes in and puts out."""

import os
import time
from collections.abc import Iterator

from otel_wf.base.units import MIB, NS_PER_S
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording import journal
from otel_wf.recording.span import Span, Value, file_key, known
from otel_wf.worker.worker import Worker

READ, WRITE = "read", "write"
# Smaller and quicker transfers are only summed on the task.
_SPAN_FROM_BYTES = MIB
_SPAN_FROM_NS = NS_PER_S // 2
_MOST_SPANS = 100
_MOST_NAMES = 50
_MAY_BE_CUT = (".bam", ".bcf", ".gz", ".bgz", ".sam", ".vcf", ".fastq", ".fq")


class TaskFiles:
    def __init__(self, task: Span, worker: Worker) -> None:
        self.reads: list[journal.FileRead] = []
        self.stored_as: dict[str, str] = {}  # The IDs of the files read, by their resolved local path.
        self.store_folder: str | None = None  # Where those IDs are paths in a folder.
        self.staged: list[str] = []
        self.staged_empty: list[str] = []
        self.staged_links: dict[str, str] = {}
        self.makers: dict[str, str] = {}  # The tasks that wrote its inputs, where the engine says.
        # False where the engine does not say what a task's inputs are: then their size is unknown, not 0.
        self.engine_reports_inputs = False
        self._task = task
        self._worker = worker
        self._input_sizes: dict[str, int | None] = {}
        self._written: list[str] = []
        self._written_keys: list[str] = []
        self._written_empty: list[str] = []
        self._written_cut: list[str] = []
        self._counts = {READ: 0, WRITE: 0}
        self._sizes = {READ: 0, WRITE: 0}
        self._staging_ns = 0
        self._spans = 0

    @property
    def input_bytes(self) -> int | None:
        sizes = list(self._input_sizes.values())
        if None in sizes or not (sizes or self.engine_reports_inputs):
            return None
        return sum(filter(None, sizes))

    @property
    def staging_s(self) -> float | None:
        return self._staging_ns / NS_PER_S if self.engine_reports_inputs else None

    def transferred(
        self,
        direction: str,
        file_id: str,
        path: str | None,
        size_bytes: int | None,
        start_ns: int,
        *,
        streamed: bool = False,
        error: BaseException | None = None,
    ) -> None:
        end_ns = time.time_ns()
        if not streamed:  # While a stream is open, the task is computing too.
            self._staging_ns += end_ns - start_ns
        if error is None:
            self._counts[direction] += 1
            self._sizes[direction] += size_bytes or 0
            if direction == READ:
                self._note_read(file_id, path, size_bytes)
            else:
                self._written.append(path or file_id)
                self._written_keys += [file_key(file_id)] if len(self._written_keys) < _MOST_NAMES else []
                if size_bytes == 0:
                    self._written_empty.append(file_id)
                elif path and path.endswith(_MAY_BE_CUT) and os.path.isfile(path):
                    from otel_wf.worker.outputs import ends_too_early

                    self._written_cut += [file_id] if ends_too_early(path) else []
        notable = (size_bytes or 0) >= _SPAN_FROM_BYTES or end_ns - start_ns >= _SPAN_FROM_NS or error
        if notable and self._spans < _MOST_SPANS:
            self._spans += 1
            shown = self._worker.redactor.text(file_id)
            details: dict[str, Value | None] = {
                attr.TRANSFER_DIRECTION: direction,
                attr.TRANSFER_SIZE: size_bytes,
            }
            details[attr.TRANSFER_FILE] = shown
            span = self._task.child(kinds.TRANSFER, f"{direction} file", start_ns, details)
            self._worker.write(journal.Final(span.ended(end_ns, type(error).__name__ if error else None)))

    def note_staged(self, path: str) -> None:
        """Note a file or folder that the engine has put in place for the task."""
        self.staged.append(path)
        for file in _files_in(path):
            real = os.path.realpath(file)
            if real not in self.stored_as and os.path.isfile(real):
                self._input_sizes[real] = size_bytes = os.path.getsize(real)
                self.staged_empty += [] if size_bytes else [file]
            if file == path and os.path.islink(path) and os.path.isfile(real):
                self.staged_links[path] = real

    def accessed(self) -> list[str]:
        reads = [f"read {r.file_id}" + (f" as {r.path}" if r.path else "") for r in self.reads[-_MOST_NAMES:]]
        return reads + [f"wrote {name}" for name in self._written[-_MOST_NAMES:]]

    def attributes(self) -> dict[str, Value]:
        if not self.engine_reports_inputs:
            return {}
        return known(
            {
                attr.TRANSFER_READS: self._counts[READ],
                attr.TRANSFER_READ_SIZE: self._sizes[READ],
                attr.TRANSFER_WRITES: self._counts[WRITE],
                attr.TRANSFER_WRITE_SIZE: self._sizes[WRITE],
                attr.TASK_OUTPUT_KEYS: self._written_keys or None,
                attr.TASK_OUTPUTS_EMPTY: self._written_empty[:_MOST_NAMES] or None,
                attr.TASK_OUTPUTS_CUT: self._written_cut[:_MOST_NAMES] or None,
                attr.OUTPUT_SIZE: self._sizes[WRITE] if self._counts[WRITE] else None,
            }
        )

    def _note_read(self, file_id: str, path: str | None, size_bytes: int | None) -> None:
        self._input_sizes[file_id] = size_bytes
        mtime_ns = None
        if path is not None and os.path.exists(path):
            self.stored_as[os.path.realpath(path)] = file_id
            mtime_ns = os.stat(path).st_mtime_ns
        self.reads.append(journal.FileRead(self._task.span_id, file_id, path, size_bytes, mtime_ns))
        self._worker.write(self.reads[-1])


def _files_in(path: str) -> Iterator[str]:
    yield path
    for folder, _, names in os.walk(path):
        yield from (os.path.join(folder, name) for name in names)
