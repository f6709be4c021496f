"""Folds the journals that no living leader tracks: late ones, a dead leader's, and a leaderless run's."""

from collections.abc import Iterable

from otel_wf.incidents.keeper import IncidentKeeper
from otel_wf.leader.worker_logs import with_kept_log
from otel_wf.recording.resolve.runs import resolve
from otel_wf.recording.run_facts import gather
from otel_wf.recording.span import Span
from otel_wf.recording.writer import RecordingWriter


def fold_strays(
    writer: RecordingWriter, keeper: IncidentKeeper, names: Iterable[str], *, alone: bool
) -> list[Span]:
    """Returns the spans that it has recorded. Unless it is ``alone``, other writers may be doing the same."""
    names = sorted(names)
    while True:
        number = writer.next_closing()  # Before the facts, so that it is taken if they have gone stale.
        facts = gather(writer.folder, names)
        resolutions = list(resolve(facts))
        final = [each for each in resolutions if each.is_final]
        journals = [journal for each in final for journal in each.journals]
        for journal in journals:
            keeper.collect_relayed(journal)
        new = []
        for each in final:
            new += with_kept_log(writer.folder, keeper.with_saved(each.new, each.unsaved), each.journals)
        if alone:
            writer.add_spans(new)
        if alone or not new or writer.add_closing(number, new):
            break
    corrections = [span for each in final for span in each.corrections]
    writer.add_curves({task_id: curve for journal in journals for task_id, curve in journal.curves.items()})
    writer.add_outputs(each for journal in journals for each in journal.outputs().values())
    writer.add_corrections(corrections)
    for span in (*new, *corrections):
        keeper.note_recorded(span)
    unsettled = {span.span_id for each in resolutions if not each.is_final for span in each.new}
    for leader in facts.leaders:
        if not leader.is_alive and unsettled.isdisjoint(span.span_id for span in leader.journal.drafts()):
            journals.append(leader.journal)
    for journal in journals:
        journal.remove()
    return new
