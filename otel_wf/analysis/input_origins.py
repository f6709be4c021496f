"""Follows a failure's bad inputs back to the tasks that made them, or to where they were fetched."""

import os
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.diagnosis.failure import Failure
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import title_of
from otel_wf.recording.span import Span, file_key

_MOST_INPUTS = 3


class InputOrigins:
    """Of the failures in ``examples``."""

    def __init__(self, recording: Recording, examples: Sequence[Span]) -> None:
        self._recording = recording
        inputs = [(span, name) for span in examples for name, _ in _bad_inputs(span)]
        words = {
            text for pair in inputs for text in (file_key(pair[1]), pair[1], _makers_name(*pair)) if text
        }
        found = recording.spans(kinds.TASK, words=[os.fsencode(word) for word in words]) if words else ()
        makers = (span for span in found if not span.failed and not words.isdisjoint(_clues(span)))
        self._tasks = sorted(makers, key=lambda span: -span.start_ns)
        ids = {task.span_id for task in self._tasks}
        hidden = recording.hidden_crashes() if ids else ()
        self._hidden = {task_id: span for span in hidden if (task_id := span.text(attr.TASK_ID)) in ids}

    def evidence(self, span: Span) -> Iterator[str]:
        for name, fault in _bad_inputs(span):
            shown = name if os.path.isabs(name) else os.path.basename(unquote(name))
            maker = self._maker(span, name)
            origin = f"; the task {title_of(maker)} wrote it" if maker else self._source(span, name, shown)
            if maker and (crash := self._hidden.get(maker.span_id)):
                failure = Failure.of(crash.attributes)
                origin += f", and there {failure.program or 'a stage'} was killed by {failure.signal}"
            yield f"The input {shown} is {fault}{origin}."

    def _source(self, failed: Span, name: str, shown: str) -> str:
        """Say where an input came from that no task of this run is known to have written."""
        if maker := _makers_name(failed, name):
            return f"; it is an output of {maker}, from before this run"
        given = self._recording.invocation().inputs or {}
        if name in given:
            return "; it was given to the run, and no task wrote it" if name in _wrong_inputs(failed) else ""
        sources = [place for place in given if unquote(place).partition("?")[0].endswith(f"/{shown}")]
        return f"; it came from {sources[0]}" if len(sources) == 1 else ""

    def _maker(self, failed: Span, name: str) -> Span | None:
        words = {_makers_name(failed, name), file_key(name), name}
        return next((task for task in self._tasks if not words.isdisjoint(_clues(task))), None)


def _clues(task: Span) -> tuple[str, ...]:
    return (
        task.name,
        *task.texts(attr.TASK_OUTPUT_KEYS),
        *task.texts(attr.TASK_OUTPUTS_EMPTY),
        *task.texts(attr.TASK_OUTPUTS_CUT),
    )


def _bad_inputs(span: Span) -> list[tuple[str, str]]:
    kinds_of = ((attr.TRUNCATED_INPUTS, "truncated"), (attr.EMPTY_INPUTS, "empty"))
    others = ((name, fault) for key, fault in kinds_of for name in span.texts(key))
    return [*_wrong_inputs(span).items(), *others][:_MOST_INPUTS]


def _wrong_inputs(span: Span) -> dict[str, str]:
    return dict(each.rpartition("\t")[::2] for each in span.texts(attr.WRONG_INPUTS))


def _makers_name(failed: Span, name: str) -> str | None:
    """Where the engine has said which task that is."""
    return dict(each.rpartition("\t")[::2] for each in failed.texts(attr.INPUT_MAKERS)).get(name)
