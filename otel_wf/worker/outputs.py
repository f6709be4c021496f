"""Notes how large a task's outputs are, and which of them are empty or end too early."""

import os
from collections.abc import Iterable, Iterator

from otel_wf.base.quiet_files import open_quietly
from otel_wf.conventions import attributes as attr
from otel_wf.recording.span import Value
from otel_wf.worker.watchdog import Step

_MOST_NAMES = 50
_BGZF_START, _BGZF_END = b"\x1f\x8b\x08\x04", b"BC\x02\x00\x1b\x00\x03\x00" + bytes(8)
_IN_LINES = (".sam", ".vcf", ".fastq", ".fq")


def ends_too_early(path: str) -> bool:
    """True for BGZF without its last block, and for reads or variants whose last line is unfinished."""
    with open_quietly(path) as file:
        start = file.read(16)
        file.seek(max(0, file.seek(0, os.SEEK_END) - len(_BGZF_END)))
        end = file.read()
    if start.startswith(_BGZF_START) and start[12:14] == b"BC":
        return end != _BGZF_END
    return path.endswith(_IN_LINES) and end[-1:] not in (b"", b"\n") and not start.startswith(_BGZF_START[:2])


def output_facts(paths: Iterable[str], step: Step) -> dict[str, Value | None]:
    sizes = dict(_sizes(paths, step))
    cut = [path for path in list(sizes)[:_MOST_NAMES] if ends_too_early(path)]
    return {
        attr.OUTPUT_SIZE: sum(sizes.values()) if sizes else None,
        attr.TASK_OUTPUTS_EMPTY: [path for path in sizes if not sizes[path]][:_MOST_NAMES] or None,
        attr.TASK_OUTPUTS_CUT: cut or None,
    }


def _sizes(paths: Iterable[str], step: Step) -> Iterator[tuple[str, int]]:
    for path in paths:
        step()
        if os.path.isfile(path):
            yield path, os.path.getsize(path)
