"""Finds tasks by any word that a user has for them."""

from collections.abc import Iterable

from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import title_of
from otel_wf.recording.span import Span

_SHORTEST_PREFIX = 6


def tasks_named(recording: Recording, word: str) -> list[Span]:
    """Find the tasks that a word names most exactly. A running task's ID needs no search."""
    for span in recording.open_spans():
        if span.span_id == word and span.type == kinds.TASK:
            return [span]
    closest = None
    found: list[Span] = []
    hint = word.partition(" (")[0].encode(errors="backslashreplace")
    for span in recording.task_spans(words=[hint]):
        rank = next((rank for rank, fits in enumerate(_fits(span, word)) if fits), None)
        if rank is not None and (closest is None or rank <= closest):
            closest, found = rank, found if rank == closest else []
            found.append(span)
    return found


def _fits(span: Span, word: str) -> Iterable[bool]:
    yield word in (span.span_id, span.text(attr.JOB_SPAN_ID), span.text(attr.INCIDENT_ID))
    yield word == span.text(attr.BATCH_JOB_ID)
    yield word in (span.text(attr.TASK_NAME), title_of(span), span.text(attr.JOB_ID))
    yield word == span.text(attr.LABEL)
    yield word == span.text(attr.STEP)
    yield len(word) >= _SHORTEST_PREFIX and span.span_id.startswith(word)
