"""A run's files of spans and curves, in whichever format each is."""

from collections.abc import Collection, Iterator
from pathlib import Path

from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import spans as kinds
from otel_wf.recording import format_1, format_2, frames
from otel_wf.recording.folder import CURVES, FRAMES_SUFFIX, ROUTINE, SPANS, RunFolder
from otel_wf.recording.frames import Damaged
from otel_wf.recording.selection import Selection, StoredSpan
from otel_wf.recording.span import Span
from otel_wf.recording.usage import CurvePoint


def ignore_damage(path: Path, offset: int) -> None:
    """Pass over damage, for a caller that has no way to report it."""


def is_routine(path: Path) -> bool:
    return path.stem.endswith(f"-{ROUTINE}")


def span_files(folder: RunFolder, wanted: Selection = Selection()) -> list[Path]:  # noqa: B008
    """List a run's spans files, first those that may hold a notable span."""
    paths = sorted(folder.records(SPANS), key=is_routine)
    return [path for path in paths if not (wanted.notable_only and is_routine(path))]


def spans_bytes(folder: RunFolder) -> int:
    """Add up the sizes of a run's spans files."""
    return sum(path.stat().st_size for path in span_files(folder))


def read_spans(
    path: Path, wanted: Selection, offset: int = 0, damaged: Damaged = ignore_damage
) -> Iterator[StoredSpan]:
    read = format_2.read_spans if path.suffix == FRAMES_SUFFIX else format_1.read_spans
    return read(path, wanted, offset, damaged)


def spans_in(
    path: Path, wanted: Selection, offset: int = 0, damaged: Damaged = ignore_damage
) -> Iterator[Span]:
    found = (span for _, _, span in read_spans(path, wanted, offset, damaged) if span is not None)
    return found if is_routine(path) else filter(wanted.has, found)


def recorded_spans(
    folder: RunFolder, span_ids: Collection[str] | None = None, since_ns: int = 0
) -> Iterator[Span]:
    """Read spans as first written and sent. Routine ones from before ``since_ns`` may be left out."""
    for path in span_files(folder):
        older = (f.end for f in frames.backwards(path) if f.written_s * NS_PER_S < since_ns)
        offset = next(older, 0) if since_ns and is_routine(path) else 0
        yield from spans_in(path, Selection(ids=span_ids), offset)


def outermost_tasks(path: Path) -> Iterator[Span]:
    """Read the tasks in a routine file's first and last frames."""
    tasks, last = Selection([kinds.TASK]), next((f for f in frames.backwards(path) if f.counted), None)
    for _, _, span in read_spans(path, tasks):
        if span is None:
            break
        yield span
    yield from spans_in(path, tasks, last.start) if last and last.start else ()


def succeeded_task_ids(path: Path, damaged: Damaged) -> Iterator[str]:
    if path.suffix != FRAMES_SUFFIX:
        return format_1.succeeded_task_ids(path, damaged)
    return (span.span_id for span in spans_in(path, Selection([kinds.TASK]), 0, damaged) if not span.failed)


def curves(
    folder: RunFolder, task_ids: Collection[str] | None, damaged: Damaged
) -> dict[str, list[CurvePoint]]:
    found: dict[str, list[CurvePoint]] = {}
    for path in folder.records(CURVES):
        read = format_2.read_curves if path.suffix == FRAMES_SUFFIX else format_1.read_curves
        found.update(read(path, task_ids, damaged))
    return found
