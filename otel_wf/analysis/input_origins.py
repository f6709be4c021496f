"""Follows a failure's bad inputs back to the tasks that made them, or to where they were fetched."""

import os
from collections.abc import Collection, Sequence
from urllib.parse import unquote

from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.diagnosis.failure import Failure
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import title_of
from otel_wf.recording.span import Span, file_key

_MOST_INPUTS = 3
_CLUES = (
    attr.TASK_OUTPUT_KEYS,
    attr.TASK_OUTPUTS_EMPTY,
    attr.TASK_OUTPUTS_CUT,
)  # To what a task has written.


def input_origins(recording: Recording, failures: Sequence[Span]) -> list[list[str]]:
    """Give each failure a sentence on each of its bad inputs. The run is read once for them all."""
    words = {word for span in failures for name, _ in _bad_inputs(span) for word in _words_for(span, name)}
    if not words:
        return [[] for _ in failures]
    found = recording.spans(kinds.TASK, words=[os.fsencode(word) for word in words])
    makers = sorted((s for s in found if not s.failed and _has_any(s, words)), key=lambda s: -s.start_ns)
    hidden = {span.text(attr.TASK_ID): Failure.of(span.attributes) for span in recording.hidden_crashes()}
    given = recording.invocation().inputs or {}

    def origin(failed: Span, name: str) -> str:
        if maker := next((task for task in makers if _has_any(task, _words_for(failed, name))), None):
            crash = hidden.get(maker.span_id)
            there = f", and there {crash.program or 'a stage'} was killed by {crash.signal}" if crash else ""
            return f"; the task {title_of(maker)} wrote it{there}"
        if earlier := _pairs(failed, attr.INPUT_MAKERS).get(name):
            return f"; it is an output of {earlier}, from before this run"
        if name in given:
            is_wrong = name in _pairs(failed, attr.WRONG_INPUTS)
            return "; it was given to the run, and no task wrote it" if is_wrong else ""
        sources = [place for place in given if unquote(place).partition("?")[0].endswith(f"/{_shown(name)}")]
        return f"; it came from {sources[0]}" if len(sources) == 1 else ""

    return [
        [f"The input {_shown(name)} is {fault}{origin(span, name)}." for name, fault in _bad_inputs(span)]
        for span in failures
    ]


def _bad_inputs(span: Span) -> list[tuple[str, str]]:
    kinds_of = ((attr.TRUNCATED_INPUTS, "truncated"), (attr.EMPTY_INPUTS, "empty"))
    others = ((name, fault) for key, fault in kinds_of for name in span.texts(key))
    return [*_pairs(span, attr.WRONG_INPUTS).items(), *others][:_MOST_INPUTS]


def _words_for(failed: Span, name: str) -> list[str]:
    """List what may mark the maker of an input. Some engines say which task that is."""
    return list(filter(None, (name, file_key(name), _pairs(failed, attr.INPUT_MAKERS).get(name))))


def _has_any(task: Span, words: Collection[str]) -> bool:
    return task.name in words or any(clue in words for key in _CLUES for clue in task.texts(key))


def _shown(name: str) -> str:
    return name if os.path.isabs(name) else os.path.basename(unquote(name))


def _pairs(span: Span, key: str) -> dict[str, str]:
    return dict(each.rpartition("\t")[::2] for each in span.texts(key))
