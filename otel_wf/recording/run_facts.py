"""Gathers what ``resolve`` needs, from a run's folder and this host's processes."""

from collections.abc import Collection, Iterable, Iterator

from otel_wf.conventions import attributes as attr, journal_only, spans as kinds
from otel_wf.recording import otlp_decoding, otlp_json
from otel_wf.recording.files import whole_lines
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.incident_links import export_span_id
from otel_wf.recording.journal_state import LEADER, JournalState, owner_of
from otel_wf.recording.leader_state import is_alive, read_leader_states
from otel_wf.recording.resolve.runs import LeaderFacts, RunFacts
from otel_wf.recording.span import Span, derived_span_id
from otel_wf.recording.writer import SPANS


def gather(folder: RunFolder, journal_names: Iterable[str]) -> RunFacts:
    """The recording is read last, since a journal is removed only after it has been folded."""
    journals = [JournalState(folder.journals / name).read() for name in journal_names]
    states, leaders, workers = read_leader_states(folder) if journals else {}, [], {}
    for journal in journals:
        is_leaders = owner_of(journal.path.name) == LEADER
        state = states.get(journal.path.name.split(".")[1]) if is_leaders else None
        alive = state is not None and state.is_alive if is_leaders else _worker_is_alive(journal)
        if not alive:
            journal.read()  # It may have written more before it went.
        if is_leaders:
            last_seen_ns = max(journal.last_ns, state.beat_ns if state else 0)
            leaders.append(
                LeaderFacts(journal, alive, state.status if state else kinds.RUNNING, last_seen_ns)
            )
        else:
            workers[journal] = alive
    drafts = [span.span_id for journal in journals for span in journal.drafts()]
    jobs = {*drafts, *(owner_of(journal.path.name) for journal in workers)}
    finals = (span_id for journal in journals for span_id in journal.finals)
    ids = {*jobs, *finals, *map(derived_span_id, jobs), *map(export_span_id, drafts)}
    return RunFacts(
        leaders, workers, {span.span_id: span for span in (recorded_spans(folder, ids) if ids else ())}
    )


def recorded_spans(folder: RunFolder, span_ids: Collection[str] | None = None) -> Iterator[Span]:
    """As first written, which is how they are sent. All, or those with these IDs."""
    for path in folder.files(SPANS):
        for line in whole_lines(path):
            wanted = span_ids is None or otlp_json.span_id_of(line) in span_ids
            if wanted and (span := otlp_decoding.decode_line(line)):
                yield span


def _worker_is_alive(journal: JournalState) -> bool:
    host, pid, pids = (
        journal.job_facts.get(name) for name in (attr.HOST, attr.PID, journal_only.PID_NAMESPACE)
    )
    return not journal.complete and is_alive(
        str(host), pid if isinstance(pid, int) else None, str(pids or ""), journal.last_ns
    )
