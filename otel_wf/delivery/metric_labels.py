"""Keeps label values short, printable and few."""

import hashlib
from functools import lru_cache

from otel_wf.base.text import for_terminal, one_line
from otel_wf.conventions import attributes as attr, metrics
from otel_wf.diagnosis.failure import rerun_command
from otel_wf.recording.span import Span

# With the limits on series, this keeps a request under gRPC's usual 4 MiB.
MAX_LABEL_BYTES = 100
MAX_REPLAY_CHARACTERS = 300


@lru_cache(maxsize=1024)
def label(text: str | None) -> str:
    """Make a label's value: one line of valid UTF-8. Long names that differ only at the end stay apart."""
    if not text:
        return metrics.NONE
    encoded = for_terminal(text).replace("\n", "\\n").replace("\t", "\\t").encode()
    if len(encoded) <= MAX_LABEL_BYTES:
        return encoded.decode()
    ending = "..." + hashlib.sha256(encoded).hexdigest()[:8]
    return encoded[: MAX_LABEL_BYTES - len(ending)].decode(errors="ignore") + ending


class Vocabulary:
    """The first ``limit`` values of a label keep their names."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._names: set[str] = set()

    def name(self, text: str | None) -> str:
        name = label(text)
        if len(self._names) < self._limit:
            self._names.add(name)
        return name if name in self._names else metrics.OTHER

    def early_name(self, text: str | None) -> str | None:
        """Name work that has not ended, or give None if its name must wait until then.

        A restart replays only what has ended, and has to arrive at the same names. So the last half of
        the places go in the order of ending.
        """
        undecided = self._limit // 2 <= len(self._names) < self._limit and label(text) not in self._names
        return None if undecided else self.name(text)


def replay_label(span: Span, sends_text: bool) -> str:
    """Give the replay command: with its path if that fits, or else as it works in the run's folder."""
    incident, replay = span.text(attr.INCIDENT_ID), span.text(attr.INCIDENT_REPLAY) or ""
    if incident and not (sends_text and replay and one_line(replay, MAX_REPLAY_CHARACTERS) == replay):
        return str(rerun_command(label(incident)))
    return replay
