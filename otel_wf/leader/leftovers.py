"""Folds the journals that no living leader tracks: late ones, a dead leader's, and those of leaderless runs.

Each is checked against the recording first, so folding one twice adds nothing.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace

from otel_wf.analysis.causes import diagnosed
from otel_wf.conventions import attributes as attr
from otel_wf.conventions import causes
from otel_wf.conventions import spans as kinds
from otel_wf.leader import clock
from otel_wf.leader.open_spans import LEADER
from otel_wf.leader.salvage import Salvage
from otel_wf.leader.settle import Execution, SaveIncident, close_execution, settle
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.journal_state import JournalState, owner_of
from otel_wf.recording.leader_state import read_leader_states
from otel_wf.recording.reader import Recording, worker_is_alive
from otel_wf.recording.span import Span
from otel_wf.recording.writer import CORRECTIONS, RecordingWriter
from otel_wf.settings import SavePolicy


def stopped(span: Span, end_ns: int, reason: str) -> Span:
    """A job, service or run that was still open when its leader stopped."""
    if span.end_ns is not None:
        return span
    span = span.with_attributes({attr.JOB_EXIT_REASON: reason, attr.CLOSED_BY: "leader"}).ended(
        end_ns, reason
    )
    if span.type == kinds.RUN:
        facts = {attr.CAUSE: causes.KILLED, attr.PIPELINE_RESULT: "error"}
        return replace(span.with_attributes(facts), error="the leader died")
    return diagnosed(span) if span.type == kinds.SERVICE else span


def fold_leftovers(writer: RecordingWriter, salvage: Salvage, names: Iterable[str]) -> list[Span]:
    """Fold those of the named journals whose writers have ended. Returns the spans that are new."""
    folder = writer.folder
    journals = [JournalState(folder.journals / name).read() for name in sorted(names)]
    leaders, abandoned = _dead_leaders(folder, [j for j in journals if owner_of(j.path.name) == LEADER])
    by_job: dict[str, list[JournalState]] = {}
    for journal in journals:
        if owner_of(journal.path.name) != LEADER:
            by_job.setdefault(owner_of(journal.path.name), []).append(journal)
    # Read again once the worker is known to be gone: it may have written more, or folded its own journal.
    gone = (journal for group in by_job.values() for journal in group if not worker_is_alive(journal))
    ended = {journal for journal in gone if journal.read().path.exists()}
    busy = {job_id for job_id, group in by_job.items() if not ended.issuperset(group)}
    if not ended and not abandoned:
        return []
    recording = Recording(folder)
    ids = {span.span_id for j in ended for span in (*j.finals.values(), *j.drafts())}
    recorded = {span.span_id: span for span in recording.recorded({*ids, *by_job, *abandoned})}

    def save_once(task: Span, command: Span | None, worker: JournalState) -> list[Span]:
        return [] if task.span_id in recorded else salvage.save_for_killed(task, command, worker)

    spans: list[Span] = []
    folded: list[JournalState] = []
    for job_id in {*by_job, *abandoned}:
        job = recorded.get(job_id) or abandoned.get(job_id)
        group = [journal for journal in by_job.get(job_id, ()) if journal in ended]
        if job is not None and job.type == kinds.JOB:
            if job_id in busy or (job_id in recorded and not group):
                continue
            for journal in group:
                salvage.collect_relayed(journal)
            spans += _settled(job, group, save_once)
        else:
            spans += [job] if job and job_id not in recorded else []
            spans += [span for journal in group for span in _without_job(journal, save_once)]
        folded += group
    # Queue spans and a killed worker's export are made here, so their IDs were not known before.
    recorded.update(
        {s.span_id: s for s in recording.recorded({s.span_id for s in spans} - recorded.keys() - ids)}
    )
    new = [span for span in spans if span.span_id not in recorded]
    writer.add_curves({task_id: curve for journal in folded for task_id, curve in journal.curves.items()})
    writer.add_spans(new)
    writer.add_spans(
        (s for s in spans if s.span_id in recorded and _corrects(s, recorded[s.span_id])), CORRECTIONS
    )
    for journal in (*folded, *([] if busy & abandoned.keys() else leaders)):
        journal.path.unlink(missing_ok=True)
    return new


def close_vanished_tasks(folder: RunFolder, policy: SavePolicy) -> None:
    """A run with no leader has nobody else to notice that a task's process is gone."""
    if not read_leader_states(folder) and os.access(folder.path, os.W_OK):
        fold_leftovers(RecordingWriter(folder), Salvage(folder, policy, None), folder.journal_names())


def _dead_leaders(
    folder: RunFolder, journals: list[JournalState]
) -> tuple[list[JournalState], dict[str, Span]]:
    states = read_leader_states(folder)
    dead, spans = [], {}
    for journal in journals:
        state = states.get(journal.path.name.split(".")[1])
        if state is None or state.dead or state.status != kinds.RUNNING:
            dead.append(journal)
            end_ns = max(journal.last_ns, state.beat_ns if state else 0)
            spans.update(
                {span.span_id: stopped(span, end_ns, kinds.LEADER_DIED) for span in journal.drafts()}
            )
    return dead, spans


def _settled(job: Span, group: list[JournalState], save_incident: SaveIncident) -> list[Span]:
    for journal in group:
        if attr.CLOSED_BY in job.attributes:  # The worker outlived its leader, and knows better.
            job = replace(job, end_ns=max(job.end_ns or 0, journal.last_ns))
            if journal.complete and journal.job_facts.get(attr.JOB_EXIT_CODE) == 0:
                kept = {k: v for k, v in job.attributes.items() if k != attr.CAUSE and "failure" not in k}
                job = replace(job, attributes=kept, error=None).without(attr.JOB_EXIT_REASON)
    return settle(
        job, [Execution(journal, clock.offset_ns(job, journal)) for journal in group], save_incident
    )


def _without_job(journal: JournalState, save_incident: SaveIncident) -> list[Span]:
    """With no scheduler's word on it, a worker that is gone without a goodbye was killed."""
    facts = {**journal.job_facts, attr.CLOSED_BY: "sender", attr.JOB_EXIT_REASON: kinds.VANISHED}
    stand_in = Span("", "", None, "", journal.last_ns, journal.last_ns, facts, error=causes.UNKNOWN)
    return close_execution(stand_in, Execution(journal, 0), save_incident, requeued=False)


def _corrects(span: Span, recorded: Span) -> bool:
    if span.type == kinds.JOB:
        return span.failed != recorded.failed or span.flag(attr.JOB_STANDS_IN) != recorded.flag(
            attr.JOB_STANDS_IN
        )
    return attr.CLOSED_BY in recorded.attributes and attr.CLOSED_BY not in span.attributes
