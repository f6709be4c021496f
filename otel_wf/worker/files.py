"""The files that a task takes in and puts out."""

import os
import time

from otel_wf.base.quiet_files import open_quietly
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
_IN_LINES = (".sam", ".vcf", ".fastq", ".fq")
_MAY_BE_CUT = (".bam", ".bcf", ".gz", ".bgz", *_IN_LINES)
_BGZF_START, _BGZF_END = b"\x1f\x8b\x08\x04", b"BC\x02\x00\x1b\x00\x03\x00" + bytes(8)


class TaskFiles:
    def __init__(self, task: Span, worker: Worker) -> None:
        self.reads: list[journal.FileRead] = []
        self.stored_as: dict[str, str] = {}  # The IDs of the files read, by their resolved local path.
        self.store_folder: str | None = None  # Where those IDs are paths in a folder.
        self.staged: list[str] = []
        self.staged_empty: list[str] = []
        self.staged_links: dict[str, str] = {}
        self.makers: dict[str, str] = {}  # The tasks that wrote its inputs, where the engine says.
        self.outputs: list[tuple[str, int | None, bool]] = []  # Name, size, and whether it ends too early.
        # False where the engine does not say what a task's inputs are: then their size is unknown, not 0.
        self.engine_reports_inputs = False
        self._task = task
        self._worker = worker
        self._input_sizes: dict[str, int | None] = {}
        self._written: list[str] = []
        self._staging_ns = 0
        self._spans = 0

    def usage(self) -> dict[str, Value]:
        """Give the size of the inputs and the time that staging took, as far as they are known."""
        sizes, is_told = list(self._input_sizes.values()), self.engine_reports_inputs
        input_bytes = sum(filter(None, sizes)) if None not in sizes and (sizes or is_told) else None
        staging_s = self._staging_ns / NS_PER_S if is_told else None
        return known({attr.INPUT_SIZE: input_bytes, attr.STAGING_TIME: staging_s})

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
        if error is None and direction == READ:
            self._note_read(file_id, path, size_bytes)
        elif error is None:
            is_cut = path and path.endswith(_MAY_BE_CUT) and os.path.isfile(path) and ends_too_early(path)
            self.outputs.append((file_id, size_bytes, bool(is_cut)))
            self._written.append(path or file_id)
        notable = (size_bytes or 0) >= _SPAN_FROM_BYTES or end_ns - start_ns >= _SPAN_FROM_NS or error
        if notable and self._spans < _MOST_SPANS:
            self._spans += 1
            name = self._worker.redactor.text(file_id)
            facts = {
                attr.TRANSFER_DIRECTION: direction,
                attr.TRANSFER_SIZE: size_bytes,
                attr.TRANSFER_FILE: name,
            }
            span = self._task.child(kinds.TRANSFER, f"{direction} file", start_ns, facts)
            self._worker.write(journal.Final(span.ended(end_ns, type(error).__name__ if error else None)))

    def note_staged(self, path: str) -> None:
        """Note a file or folder that the engine has put in place for the task."""
        self.staged.append(path)
        inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
        for file in (path, *inside):
            real = os.path.realpath(file)
            if real not in self.stored_as and os.path.isfile(real):
                self._input_sizes[real] = size_bytes = os.path.getsize(real)
                self.staged_empty += [] if size_bytes else [file]
            if file == path and os.path.islink(path) and os.path.isfile(real):
                self.staged_links[path] = real

    def accessed(self) -> list[str]:
        reads = [f"read {r.file_id}" + (f" as {r.path}" if r.path else "") for r in self.reads[-_MOST_NAMES:]]
        return reads + [f"wrote {name}" for name in self._written[-_MOST_NAMES:]]

    def attributes(self) -> dict[str, Value | None]:
        written_bytes = sum(size_bytes or 0 for _, size_bytes, _ in self.outputs)
        empty = [name for name, size_bytes, _ in self.outputs if size_bytes == 0][:_MOST_NAMES]
        cut = [name for name, _, is_cut in self.outputs if is_cut][:_MOST_NAMES]
        if not self.engine_reports_inputs:  # These are paths. The store's IDs must match their readers'.
            empty, cut = ([self._worker.redactor.text(path) for path in paths] for paths in (empty, cut))
        facts: dict[str, Value | None] = {
            attr.OUTPUT_SIZE: written_bytes if self.outputs else None,
            attr.TASK_OUTPUTS_EMPTY: empty or None,
            attr.TASK_OUTPUTS_CUT: cut or None,
        }
        transfers: dict[str, Value | None] = {
            attr.TRANSFER_READS: len(self.reads),
            attr.TRANSFER_READ_SIZE: sum(read.size_bytes or 0 for read in self.reads),
            attr.TRANSFER_WRITES: len(self.outputs),
            attr.TRANSFER_WRITE_SIZE: written_bytes,
            attr.TASK_OUTPUT_KEYS: [file_key(name) for name, _, _ in self.outputs[:_MOST_NAMES]] or None,
        }
        return facts | transfers if self.engine_reports_inputs else facts

    def _note_read(self, file_id: str, path: str | None, size_bytes: int | None) -> None:
        self._input_sizes[file_id] = size_bytes
        mtime_ns = None
        if path is not None and os.path.exists(path):
            self.stored_as[os.path.realpath(path)] = file_id
            mtime_ns = os.stat(path).st_mtime_ns
        self.reads.append(journal.FileRead(self._task.span_id, file_id, path, size_bytes, mtime_ns))
        self._worker.write(self.reads[-1])


def ends_too_early(path: str) -> bool:
    """True for BGZF without its last block, and for reads or variants whose last line is unfinished."""
    with open_quietly(path) as file:
        start = file.read(16)
        file.seek(max(0, file.seek(0, os.SEEK_END) - len(_BGZF_END)))
        end = file.read()
    if start.startswith(_BGZF_START) and start[12:14] == b"BC":
        return end != _BGZF_END
    return path.endswith(_IN_LINES) and end[-1:] not in (b"", b"\n") and not start.startswith(_BGZF_START[:2])
