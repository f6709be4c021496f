"""A reader shows what a writer would record, whenever either looks, and only writers write."""

import os
import random
import shutil
import socket
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from otel_wf.analysis.failures import root_failures
from otel_wf.base.settings import SavePolicy, read_settings
from otel_wf.base.units import GIB, NS_PER_S
from otel_wf.conventions import attributes as attr, journal_only
from otel_wf.leader.fold import Fold
from otel_wf.leader.job_follower import JobFollower
from otel_wf.leader.jobs import Jobs
from otel_wf.recording import journal
from otel_wf.recording.files import append
from otel_wf.recording.folder import RunInfo, create_run
from otel_wf.recording.leader_state import LeaderState, write_leader_state
from otel_wf.recording.reader import Recording
from otel_wf.recording.span import Span, new_span_id, new_trace_id
from otel_wf.recording.writer import RecordingWriter
from tests.support.leader import start_session

NO_PROCESS = 2**22 + 1
FATES = (
    *("queued", "passes", "handles", "hides", "exits", "crashes", "raises"),
    *("out_of_memory", "killed", "requeued"),
)
# The job's own code ran a shell that passed, though it reported a stage's crash.
HIDDEN_CRASH = {
    attr.EXIT_CODE: 0,
    attr.COMMAND_ARGS: ("bash", "-c", "tool x | cat"),
    journal_only.STATUS_MEANS: journal_only.JOB_DECIDES,
    journal_only.STAGE_ENDS: ("-11 tool",),
    journal_only.LOST_STAGES: ("tool",),
}


def worker_records(job, fate, now_ns):
    facts = {attr.SPAN_TYPE: "task", attr.STEP: fate, attr.JOB_SPAN_ID: job.span_id, attr.REQUEST_MEMORY: GIB}
    task = Span(job.trace_id, new_span_id(), job.span_id, fate, now_ns, attributes=facts)
    task = task.with_attributes({attr.TASK_ID: task.span_id})
    command = task.child(
        "subprocess", "tool", now_ns, {attr.COMMAND_ARGS: ("tool", "x"), attr.PROGRAM: "tool"}
    )
    yield journal.Hello({attr.HOST: socket.gethostname(), attr.PID: NO_PROCESS})
    yield from (journal.Draft(task), journal.Draft(command))
    yield journal.UsageSoFar(task.span_id, {attr.RSS_PEAK: GIB if fate == "out_of_memory" else 1000})
    if fate in ("out_of_memory", "killed"):
        return
    ending = {"crashes": {attr.SIGNAL: "SIGSEGV"}, "exits": {attr.EXIT_CODE: 2}, "hides": HIDDEN_CRASH}.get(
        fate
    )
    ending = {attr.EXIT_CODE: 1, attr.HANDLED: True} if fate == "handles" else ending
    command = command.with_attributes(ending or {attr.EXIT_CODE: 0}).ended(now_ns + 10, ending and "failed")
    yield from (journal.Draft(command), journal.Final(command))
    fails = fate in ("exits", "crashes", "raises")
    raised = {attr.EXCEPTION_TYPE: "Error", journal_only.RAISED_FOR: command.span_id if ending else None}
    yield journal.Final(
        task.with_attributes(raised if fails else {}).ended(now_ns + 20, "Error" if fails else None)
    )
    yield journal.Goodbye(7, {attr.JOB_EXIT_CODE: int(fails)})


def job_writes(run, leader, fate, dice):
    """In order: each a journal's name and a line."""
    job = run.child(
        "job", fate, run.start_ns + 5, {attr.STEP: fate, attr.BATCH_JOB_ID: dice.choice(["7", None])}
    )
    yield leader, journal.encode(journal.Draft(job), job.start_ns)
    if fate == "queued":
        return
    for number, each in enumerate(("killed", "passes") if fate == "requeued" else (fate,)):
        now_ns = job.start_ns + 100 * (number + 1)
        for record in worker_records(job, each, now_ns):
            yield f"{job.span_id}.{number}.journal", journal.encode(record, now_ns + 50)
    code = {"exits": 1, "crashes": 1, "raises": 1, "out_of_memory": 137, "killed": 137}.get(fate, 0)
    job = job.with_attributes({attr.JOB_EXIT_CODE: code}).ended(
        job.start_ns + 1000, "failed" if code else None
    )
    yield leader, journal.encode(journal.Draft(job), job.end_ns)


def begin(folder, start, pid=NO_PROCESS, **state):
    now_ns = time.time_ns() - (1000 - start) * NS_PER_S
    run = Span(
        new_trace_id(),
        new_span_id(),
        None,
        "run",
        now_ns,
        attributes={attr.SPAN_TYPE: "run", attr.ENGINE: "test"},
    )
    writer = f"{now_ns:016x}-0000"
    write_leader_state(
        folder,
        writer,
        LeaderState(*run.ref, now_ns, time.time_ns(), host=socket.gethostname(), pid=pid, **state),
    )
    return run, writer


def generated(folder, dice):
    """The writes of one or two starts whose leaders are dead, with their jobs interleaved."""
    writes = []
    for start in range(dice.randint(1, 2)):
        run, writer = begin(folder, start)
        leader = f"leader.{writer}.journal"
        writes.append((leader, journal.encode(journal.Draft(run), run.start_ns)))
        jobs = [list(job_writes(run, leader, dice.choice(FATES), dice)) for _ in range(2)]
        while jobs := [job for job in jobs if job]:
            writes.append(dice.choice(jobs).pop(0))
    return writes


def new_run(path):
    return create_run(path / ".otel-wf", RunInfo("run", "flow", "test"))


def fold(folder):
    recorded = []
    Fold(RecordingWriter(folder), SavePolicy(), None, recorded.append).take_strays(
        folder.journal_names(), alone=False
    )
    return recorded


def answers(folder):
    """All but what only saving an incident can tell."""
    recording = Recording(folder)
    spans = {span.span_id: span._replace(attributes={}) for span in recording.spans()}
    facts = {
        (span.span_id, name): tuple(value) if isinstance(value, list) else value
        for span in recording.spans()
        for name, value in span.without(attr.EXPORT_FILES, attr.EXPORT_SIZE).attributes.items()
    }
    failures = sorted((group.step, group.failure.headline, group.count) for group in root_failures(recording))
    return spans, facts, failures, recording.succeeded_tasks()


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.path.rglob("*")}


@pytest.mark.parametrize("seed", range(12))
def test_reading_equals_folding_and_then_reading_at_every_prefix(tmp_path, seed):
    dice = random.Random(seed)
    start = new_run(tmp_path / "start")
    writes = generated(start, dice)
    for count in range(len(writes) + 1):
        shutil.copytree(start.path, tmp_path / str(count) / ".otel-wf/run")
        folder = new_run(tmp_path / str(count))
        earlier_fold = dice.randrange(
            2 * len(writes)
        )  # As by a restart, or a `send` that is followed by more.
        for number, (name, line) in enumerate(writes[:count]):
            is_torn = number == count - 1 and dice.random() < 0.5
            append(folder.journals / name, line[: dice.randrange(len(line))] if is_torn else line)
            if number == earlier_fold:
                fold(folder)
        before = files_in(folder)
        read = answers(folder)
        assert files_in(folder) == before
        fold(folder)
        assert answers(folder) == read
        assert all(span.end_ns for span in read[0].values())
        assert set(Counter(span.span_id for span in Recording(folder).recorded()).values()) <= {1}
        assert fold(folder) == []


@pytest.mark.parametrize("fate", FATES[1:])
def test_a_live_leader_records_what_readers_showed(tmp_path, fate):
    folder = new_run(tmp_path)
    run, writer = begin(folder, 0, os.getpid())
    jobs = Jobs(folder, writer, run, read_settings({}))
    leaders = JobFollower(Fold(RecordingWriter(folder), SavePolicy()), jobs, 300)
    for name, line in job_writes(run, None, fate, random.Random(0)):
        if name:
            append(folder.journals / name, line)
            leaders.step()
        else:
            jobs.put(job := journal.decode(line)[1].span.without(attr.BATCH_JOB_ID))
    read = answers(folder)
    jobs.finished[job.span_id] = 0
    leaders.step()
    assert folder.journal_names() == [jobs.path.name]
    assert answers(folder) == read
    assert Recording(folder).tasks()[-1].suspect == (fate == "hides")


def left_by_a_dead_leader(path, fate):
    folder = new_run(path)
    run, writer = begin(folder, 0)
    for name, line in job_writes(run, f"leader.{writer}.journal", fate, random.Random(0)):
        append(folder.journals / name, line)
    return folder


def test_a_dead_leaders_job_has_one_cause_before_and_after_send(workspace, receiver):
    folder = left_by_a_dead_leader(workspace.path, "out_of_memory")
    for is_folded in (False, True):
        before = files_in(folder)
        (why,), (incident,) = workspace.json("why"), workspace.json("incidents")
        for each in (why, incident, workspace.json("status")[0]["failed"][0]):
            assert (each["cause"], each["program"], each["signal"]) == ("out_of_memory", "tool", "SIGKILL")
        assert why["incident"] == incident["id"]
        workspace.cli("report")
        workspace.cli("pack", incident["id"])
        assert "tool x" in workspace.cli("replay", incident["id"], "--no-run").stderr
        assert files_in(folder) == before
        assert (folder.incidents / incident["id"]).exists() == is_folded
        workspace.cli("send", "--endpoint", receiver.url)


def test_racing_writers_close_a_run_once(tmp_path):
    for attempt in range(10):
        folder = left_by_a_dead_leader(tmp_path / str(attempt), "killed")
        expected = Counter(span.span_id for span in Recording(folder).spans())
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(fold, [folder] * 4))
        assert Counter(span.span_id for span in Recording(folder).recorded()) == expected
        assert not folder.journal_names()


def test_a_leader_in_another_pid_namespace_is_alive(workspace):
    alone = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*alone, "true"]).returncode:
        pytest.skip("needs user namespaces")
    session = start_session(workspace.path)
    session.jobs.issue("job align", {})
    workspace.prefix = alone
    (status,) = workspace.json("status")
    assert (status["status"], status["leader"]["dead"], status["counts"]["queued"]) == ("running", False, 1)
    session.finish(None)
