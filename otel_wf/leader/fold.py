"""Moves what ``resolve`` calls final from journals into the recording. Every writer of a run does it here."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from otel_wf.base.guard import guard
from otel_wf.base.settings import SavePolicy
from otel_wf.conventions import attributes as attr
from otel_wf.recording.journal import Output
from otel_wf.recording.journal_state import JournalState
from otel_wf.recording.resolve.runs import RunFacts, resolve
from otel_wf.recording.span import Span
from otel_wf.recording.usage import CurvePoint
from otel_wf.recording.writer import RecordingWriter

if TYPE_CHECKING:
    from otel_wf.recording.store import Store
    from otel_wf.worker.keeper import IncidentKeeper


class Fold:
    """Gathers spans in ``add`` and records them in ``write``. What a full disk refuses is kept for later."""

    def __init__(
        self,
        writer: RecordingWriter,
        policy: SavePolicy,
        store: Store | None = None,
        on_recorded: Callable[[Span], None] = lambda span: None,
    ) -> None:
        self.writer, self._policy, self._store, self._on_recorded = writer, policy, store, on_recorded
        self.discard()

    @cached_property
    def keeper(self) -> IncidentKeeper:
        from otel_wf.worker.keeper import IncidentKeeper  # A command that passes under `exec` needs none.

        return IncidentKeeper(self.writer.folder, self._policy, self._store)

    @property
    def is_empty(self) -> bool:
        return not (self.spans or self._journals)

    def discard(self) -> None:
        """Forget what has not been written. Its journals stay where they are."""
        self.spans: list[Span] = []
        self._corrections: list[Span] = []
        self._curves: dict[str, list[CurvePoint]] = {}
        self._outputs: list[Output] = []
        self._journals: list[JournalState] = []

    def add(self, facts: RunFacts) -> bool:
        """Gather all that these facts make final, and return whether there was any."""
        resolutions = list(resolve(facts, final_only=True))
        for each in resolutions:
            for journal in each.journals:
                if journal.relayed:
                    self.keeper.collect_relayed(journal)
                self._curves.update(journal.curves)
                self._outputs += journal.outputs().values()
                self._journals.append(journal)
            spans = self.keeper.with_saved(each.new, each.unsaved) if each.unsaved else each.new
            if each.log is not None:
                from otel_wf.leader.batch_log import with_kept_log

                spans = with_kept_log(self.writer.folder, spans, each.log)
            self.spans += spans
            self._corrections += each.corrections
        return bool(resolutions)

    def write(self) -> None:
        """Record what was gathered, and then remove its journals. Raises ``CannotRecord``."""
        written: list[Span] = []
        try:
            self.writer.add_spans(self.spans, written)
        finally:
            self._note_written(written)
        self.writer.add_corrections(self._corrections)
        self._explain_incidents(self._corrections)
        self._corrections = []
        self.writer.add_curves(self._curves)
        self._curves = {}
        self.writer.add_outputs(self._outputs)
        with guard("removing folded journals"):
            for journal in self._journals:
                journal.remove()
        self.discard()

    def take_strays(self, names: Iterable[str], *, alone: bool) -> None:
        """Fold the journals that no living leader follows: late ones, a dead leader's, and killed tasks'.

        Unless this writer is ``alone``, others may be doing the same, and only one records each span.
        """
        from otel_wf.recording.run_facts import gather
        from otel_wf.schedulers.orphans import ask_about_orphans

        names = sorted(names)
        while True:
            number = self.writer.next_closing()  # Before the facts, so that it is taken if they go stale.
            self.discard()
            self.add(facts := gather(self.writer.folder, names, ask_about_orphans))
            if alone or not self.spans or self.writer.add_closing(number, self.spans):
                break
        closed = {*facts.recorded, *(span.span_id for span in self.spans)}
        for leader in facts.leaders:
            if leader.journal and not leader.is_alive and closed.issuperset(s.span_id for s in leader.drafts):
                self._journals.append(leader.journal)
        self._note_written([] if alone else self.spans)
        self.write()

    def _note_written(self, spans: list[Span]) -> None:
        written = set(map(id, spans))
        self.spans = [span for span in self.spans if id(span) not in written]
        self._explain_incidents(spans)
        for span in spans:
            self._on_recorded(span)

    def _explain_incidents(self, spans: list[Span]) -> None:
        for span in spans:
            if attr.INCIDENT_ID in span.attributes or attr.CLOSED_BY in span.attributes:
                self.keeper.note_recorded(span)
