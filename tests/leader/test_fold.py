"""Journals that are late, torn, doubled or on a wrong clock."""

import errno
import os
import time
from collections import Counter

import pytest

from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr
from otel_wf.leader.jobs import SPAN_BUDGET
from otel_wf.recording.resolve import runs
from tests.support.leader import run_jobs, start_session, worker_lines, write_journal
from tests.support.trees import assert_whole
from tests.support.workspace import wait_for


@pytest.fixture
def session(workspace):
    return start_session(workspace.path)


def remote_job(session):
    return session.jobs.issue("job align", {attr.STEP: "align", attr.BATCH_JOB_ID: "7"}, on_other_host=True)


def finish(session, job, status=0):
    session.jobs.finish(job.span_id, time.time_ns(), {attr.JOB_EXIT_CODE: status}, failed=status != 0)


def rows(workspace):
    return [(task.status, task.usage.cpu_s, task.batch_id) for task in workspace.recording().tasks()]


@pytest.mark.parametrize("visible", [0, 3])
def test_a_journal_that_shows_up_after_the_run_is_not_taken_for_a_killed_worker(
    workspace, session, receiver, visible
):
    job = remote_job(session)
    lines = worker_lines(job)
    write_journal(session, job, lines[:visible])
    finish(session, job)
    session.finish(None)
    assert not any(span.failed for span in workspace.spans())
    write_journal(session, job, lines[visible:])
    assert rows(workspace) == [("succeeded", 2.5, "7")]
    workspace.cli("send", "--endpoint", receiver.url)
    assert rows(workspace) == [("succeeded", 2.5, "7")]
    assert_whole(workspace.recording())
    assert len(receiver.spans) == len(workspace.spans()) == 6


def test_a_failed_jobs_spans_are_closed_only_after_the_grace_period(workspace, session, monkeypatch):
    job = remote_job(session)
    write_journal(session, job, worker_lines(job)[:3])
    finish(session, job, 137)
    run_jobs(session, 1)
    wait_for(
        lambda: any(s.type == "job" for s in workspace.recording().recorded()), "a later job to be folded"
    )
    assert not list(workspace.recording().recorded([job.span_id]))
    monkeypatch.setattr(runs, "GRACE_S", 0)
    wait_for(lambda: list(workspace.recording().recorded([job.span_id])), "the grace period to end")
    session.finish(None)
    closed = [span for span in workspace.spans("task", "subprocess") if span.failed]
    assert [(span.text(attr.CAUSE), span.text(attr.SIGNAL)) for span in closed] == [("killed", "SIGKILL")] * 2


def test_a_late_end_corrects_the_recording_but_is_not_sent_twice(workspace, session, receiver):
    job = remote_job(session)
    lines = worker_lines(job)
    write_journal(session, job, lines[:3])
    finish(session, job, 1)
    session.finish(RuntimeError())
    write_journal(session, job, lines)
    for _ in range(2):
        assert ("succeeded", 2.5, "7") in rows(workspace)
        workspace.cli("send", "--endpoint", receiver.url)
    assert sorted(status for status, _, _ in rows(workspace)) == ["failed", "succeeded"]
    assert set(Counter(receiver.span_ids).values()) == {1}


def test_folding_a_journal_twice_adds_nothing(workspace, session, receiver):
    job = remote_job(session)
    write_journal(session, job, lines := worker_lines(job))
    finish(session, job)
    session.finish(None)
    before = workspace.spans()
    write_journal(session, job, lines)
    assert workspace.spans() == before
    workspace.cli("send", "--endpoint", receiver.url)
    assert workspace.spans() == before
    assert_whole(workspace.recording())


@pytest.mark.parametrize("damage", ["torn", "garbled"])
def test_a_damaged_journal_loses_only_its_damaged_lines(workspace, session, damage):
    job = session.jobs.issue("job align", {})
    lines = worker_lines(job)
    lines[4:] = (
        [lines[4][:40]] if damage == "torn" else [lines[4].replace(b"2.5", b"9.5"), b"\xff\0junk\n", lines[5]]
    )
    write_journal(session, job, lines)
    finish(session, job)
    session.finish(None)
    assert_whole(workspace.recording())
    (task,) = workspace.recording().tasks()
    assert (task.status, task.usage.cpu_s) == ("succeeded", None) and "did not arrive" in task.usage.note


@pytest.mark.parametrize("minutes", [-7, 7])
def test_a_wrong_clock_is_corrected(workspace, session, minutes):
    run_jobs(session, 1, clock_ns=minutes * 60 * NS_PER_S)
    session.finish(None)
    (job,), (task,), (command,) = (workspace.spans(kind) for kind in ("job", "task", "subprocess"))
    assert job.start_ns <= task.start_ns == command.start_ns <= job.end_ns
    assert task.end_ns - task.start_ns == 2000
    assert task.number(attr.CLOCK_OFFSET) == pytest.approx(-minutes * 60, abs=30)


def test_a_large_run_splits_into_linked_traces_and_leaves_few_files(workspace, session):
    run_jobs(session, 1200)
    session.finish(None)
    assert_whole(workspace.recording())
    sizes = Counter(span.trace_id for span in workspace.spans())
    assert SPAN_BUDGET / 2 < sizes.pop(session.run.trace_id) <= SPAN_BUDGET + 2
    assert set(sizes.values()) == {4}
    assert len(list(session.folder.path.rglob("*"))) < 10


def test_a_disk_that_fills_in_mid_write_and_recovers_doubles_no_span(workspace, session, monkeypatch):
    write, room = os.write, [100]

    def filling(descriptor, data):
        if not os.readlink(f"/proc/self/fd/{descriptor}").endswith("routine.rec"):
            return write(descriptor, data)
        if room:
            return write(descriptor, data[: room.pop()])
        monkeypatch.undo()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "write", filling)
    run_jobs(session, 20)
    session.finish(None)
    assert not room and os.write is write
    assert_whole(workspace.recording())
    assert len(workspace.spans()) == 82
