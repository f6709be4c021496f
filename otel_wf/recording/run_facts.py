"""Gathers what ``resolve`` needs, from a run's folder and this host's processes."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence

from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, journal_only, spans as kinds
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.incident_links import export_span_id
from otel_wf.recording.journal_state import LEADER, JournalState, owner_of
from otel_wf.recording.leader_state import is_alive, read_leader_states
from otel_wf.recording.resolve.runs import LeaderFacts, RunFacts
from otel_wf.recording.span import Attributes, Span, derived_span_id
from otel_wf.recording.stored import recorded_spans

_SLACK_NS = 600 * NS_PER_S
# Given a dead leader's jobs and when it was last seen, it returns the scheduler's attributes by span ID.
AskAboutJobs = Callable[[Sequence[Span], int], Mapping[str, Attributes]]


def gather(
    folder: RunFolder, journal_names: Iterable[str], ask: AskAboutJobs | None, *, quickly: bool = False
) -> RunFacts:
    """Read all that ``resolve`` needs. The recording comes last, since a folded journal is removed.

    ``quickly`` trusts the hosts' clocks to tell how far back to look, which a writer must not.
    """
    engine = folder.info().engine
    journals = [JournalState(folder.journals / name, engine).read() for name in journal_names]
    states, leaders, workers = read_leader_states(folder) if journals else {}, [], {}
    for journal in journals:
        is_leaders = owner_of(journal.path.name) == LEADER
        state = states.get(journal.path.name.split(".")[1]) if is_leaders else None
        alive = state is not None and state.is_alive if is_leaders else _worker_is_alive(journal)
        if not alive:
            journal.read()  # It may have written more before it went.
        if is_leaders:
            last_seen_ns = max(journal.last_ns, state.beat_ns if state else 0)
            status = state.status if state else kinds.RUNNING
            leaders.append(LeaderFacts(journal.drafts(), alive, status, last_seen_ns, journal))
        else:
            workers[journal] = alive
    drafts = [span.span_id for journal in journals for span in journal.drafts()]
    jobs = {*drafts, *(owner_of(journal.path.name) for journal in workers)}
    finals = (span_id for journal in journals for span_id in journal.finals)
    ids = {*jobs, *finals, *map(derived_span_id, jobs), *map(export_span_id, drafts)}
    since_ns = _recorded_since_ns(leaders, workers) if quickly else 0
    recorded = recorded_spans(folder, ids, since_ns) if ids else ()
    known = {span.span_id: span for span in recorded}
    said: dict[str, Attributes] = {}
    for leader in leaders:
        if ask and not leader.is_alive:
            left = [span for span in leader.drafts if span.type == kinds.JOB and span.span_id not in known]
            said.update(ask(left, leader.last_seen_ns))
    return RunFacts(leaders, workers, known, scheduled=said)


def _recorded_since_ns(leaders: Sequence[LeaderFacts], workers: Iterable[JournalState]) -> int:
    """Give the earliest time at which a span of these journals can have been recorded."""
    tracked = {span.span_id for each in leaders if each.is_alive for span in each.drafts}
    others = [each.journal for each in leaders if each.journal and not each.is_alive]
    others += (each for each in workers if owner_of(each.path.name) not in tracked)
    began_ns = (min(each.started_ns, each.written_ns) for each in others if each.started_ns)
    return max(0, min(began_ns, default=time.time_ns()) - _SLACK_NS)


def _worker_is_alive(journal: JournalState) -> bool:
    said = journal.job_facts.get
    host, pid, pids = str(said(attr.HOST)), said(attr.PID), str(said(journal_only.PID_NAMESPACE) or "")
    return not journal.complete and is_alive(
        host, pid if isinstance(pid, int) else None, pids, journal.last_ns
    )
