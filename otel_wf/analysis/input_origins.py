"""Follows a failure's empty and truncated inputs back to the tasks that made them."""

import os
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.diagnosis.failure import Failure
from otel_wf.recording.otlp_json import attribute_mark
from otel_wf.recording.reader import Recording
from otel_wf.recording.records import title_of
from otel_wf.recording.span import Span, file_key

_MOST_INPUTS = 3


class InputOrigins:
    """Of the failures in ``examples``. ``hidden`` are the run's hidden crashes."""

    def __init__(self, recording: Recording, examples: Sequence[Span], hidden: Sequence[Span]) -> None:
        self._hidden = {span.text(attr.TASK_ID): span for span in hidden}
        inputs = [(span, name) for span in examples for name, _ in _bad_inputs(span)]
        marks = {file_key(name).encode() for _, name in inputs}
        marks.update(attribute_mark(attr.TASK_NAME, n) for pair in inputs if (n := _makers_name(*pair)))
        marks.update([attribute_mark(attr.TASK_OUTPUTS_EMPTY)] if inputs else [])
        found = recording.spans(kinds.TASK, marks=marks) if marks else ()
        self._tasks = sorted((span for span in found if not span.failed), key=lambda span: -span.start_ns)

    def evidence(self, span: Span) -> Iterator[str]:
        for name, fault in _bad_inputs(span):
            shown = name if os.path.isabs(name) else os.path.basename(unquote(name))
            maker = self._maker(span, name)
            origin = f"; the task {title_of(maker)} wrote it" if maker else ""
            if maker and (crash := self._hidden.get(maker.span_id)):
                failure = Failure.of(crash.attributes)
                origin += f", and there {failure.program or 'a stage'} was killed by {failure.signal}"
            yield f"The input {shown} is {fault}{origin}."

    def _maker(self, failed: Span, name: str) -> Span | None:
        maker, key = _makers_name(failed, name), file_key(name)
        for task in self._tasks:
            is_named = maker is not None and task.text(attr.TASK_NAME) == maker
            if (
                is_named
                or key in task.texts(attr.TASK_OUTPUT_KEYS)
                or name in task.texts(attr.TASK_OUTPUTS_EMPTY)
            ):
                return task
        return None


def _bad_inputs(span: Span) -> list[tuple[str, str]]:
    kinds_of = ((attr.TRUNCATED_INPUTS, "truncated"), (attr.EMPTY_INPUTS, "empty"))
    return [(name, fault) for key, fault in kinds_of for name in span.texts(key)][:_MOST_INPUTS]


def _makers_name(failed: Span, name: str) -> str | None:
    """Where the engine has said which task that is."""
    return dict(each.rpartition("\t")[::2] for each in failed.texts(attr.INPUT_MAKERS)).get(name)
