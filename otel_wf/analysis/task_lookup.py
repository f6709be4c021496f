"""Finds tasks by any word that a user has for them."""

from collections import defaultdict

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
    found: dict[int, list[Span]] = defaultdict(list)
    for span in recording.task_spans(words=[word.partition(" (")[0].encode(errors="backslashreplace")]):
        names = (  # The most exact first.
            (span.span_id, span.text(attr.JOB_SPAN_ID), span.text(attr.INCIDENT_ID)),
            (span.text(attr.BATCH_JOB_ID),),
            (span.text(attr.TASK_NAME), title_of(span), span.text(attr.JOB_ID)),
            (span.text(attr.LABEL),),
            (span.text(attr.STEP),),
            (span.span_id[: max(len(word), _SHORTEST_PREFIX)],),
        )
        if (rank := next((rank for rank, alike in enumerate(names) if word in alike), None)) is not None:
            found[rank].append(span)
    return found[min(found, default=0)]
