"""States that the test cluster cannot reach, from text in Slurm's format."""

import re
import time

import pytest

from otel_wf.conventions import attributes as attr
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.failure import Failure
from otel_wf.diagnosis.rules import reconsidered
from otel_wf.leader.batch_log import batch_log_facts
from otel_wf.leader.scheduler_watch import pause_s
from otel_wf.recording.reader import Recording
from otel_wf.recording.resolve.failures import diagnosed
from otel_wf.recording.span import Span
from otel_wf.schedulers.commands import Answer
from otel_wf.schedulers.slurm import SCHEDULER, Slurm
from otel_wf.schedulers.slurm_jobs import accelerators_in, merged, parse_sacct, parse_squeue
from otel_wf.worker.scheduler_environment import scheduler_facts
from tests.support.leader import start_session


def status(state, exit="0:0", step="CANCELLED", elapsed_s=100):
    return parse_sacct(
        f"7|7|{state}|long|n1|1000|1005|{elapsed_s // 60}:{elapsed_s % 60:02}|01:00:00|cpu=1,gres/gpu:a100=2,gres/gpu=2|{exit}||00:01.500\n"
        f"7.batch|7.batch|{step}||n1|1005|1005|01:40||cpu=1|{exit}|1.50G|00:01.500\n"
    )["7"]


def failed(kind, ended, **facts):
    attributes = {attr.SPAN_TYPE: kind, attr.BATCH_JOB_ID: "7", attr.REQUEST_MEMORY: 2**31}
    return Span(
        "t",
        "s",
        None,
        "a",
        0,
        1,
        {**attributes, attr.ENGINE: "toil", **SCHEDULER.interpreted(ended).attributes(), **facts},
        error="failed",
    )


@pytest.mark.parametrize(
    ("ended", "facts", "cause"),
    [
        (status("OUT_OF_MEMORY", "0:125"), {}, "out_of_memory"),
        (status("FAILED", "1:0", step="OUT_OF_MEMORY"), {}, "out_of_memory"),
        (status("TIMEOUT"), {}, "time_limit"),
        (status("FAILED", "0:2", elapsed_s=3550), {attr.SIGNAL: "SIGINT"}, "time_limit"),
        (status("FAILED", "0:2"), {attr.SIGNAL: "SIGINT"}, "killed"),
        (status("FAILED", "0:9"), {attr.SIGNAL: "SIGKILL"}, "killed"),
        (status("PREEMPTED"), {}, "cancelled"),
        (status("BOOT_FAIL"), {}, "node_lost"),
        (status("NODE_FAIL"), {attr.BATCH_REJECTION: "Socket timed out"}, "node_lost"),
        (status("FAILED", "1:0"), {attr.BATCH_STDERR_PATH: "/tmp/a", attr.BATCH_LOG_FOUND: False}, "unknown"),
    ],
)
def test_a_cause_needs_its_evidence(ended, facts, cause):
    assert diagnosed(failed("job", ended, **facts)).text(attr.CAUSE) == cause


@pytest.mark.parametrize("state", ["OUT_OF_MEMORY", "TIMEOUT", "NODE_FAIL", "CANCELLED by 0"])
def test_a_workers_crash_stands_and_its_unexplained_kill_gives_way(state):
    def cause(own):
        return reconsidered(Failure(own), Facts.of(failed("task", status(state)).attributes)).cause

    assert cause("crash") == "crash"
    assert cause("killed") != "killed"


def test_a_typed_device_counts_once():
    ended = status("COMPLETED")
    assert (ended.accelerators, ended.peak_memory_bytes) == ("gpu:a100:2", 1.5 * 2**30)
    assert accelerators_in("cpu=8,gres/gpu=1,gres/gpumem=40960,gres/gpuutil=97") == "gpu:1"
    assert (ended.queue_s, ended.elapsed_s, ended.time_limit_s) == (5, 100, 3600)


def test_a_pending_job_has_no_start_partition_or_devices_yet():
    waiting = parse_squeue("5|5|PENDING|a,b||1000|9000|0:00|UNLIMITED|gres/gpu=1|Priority|0|0|\n")["5"]
    assert SCHEDULER.interpreted(waiting).attributes() == {
        attr.BATCH_OUTCOME: "queued",
        attr.BATCH_STATE: "PENDING",
        attr.BATCH_PENDING_REASON: "Priority",
        attr.BATCH_PENDING_MEANING: "jobs of higher priority come first",
    }


def test_the_controller_fills_in_what_accounting_has_not_heard_yet():
    live = parse_squeue("5|5|CANCELLED|bigmem||1000|1001|0:00|5:00|cpu=1|JobHeldUser|0|0|")["5"]
    early = parse_sacct("5|5|CANCELLED by 0||None assigned|1000|None|00:00:00|||0:0||")["5"]
    both = merged(live, early)
    assert (both.partition, both.reason, both.cancelled_by) == ("bigmem", "JobHeldUser", "root")
    assert merged(live, status("RUNNING")).state == "CANCELLED"


def answering(monkeypatch, answer):
    """A Slurm whose programs print answer(argv)."""
    monkeypatch.setattr("otel_wf.schedulers.slurm.ask", lambda argv, timeout_s: Answer(answer(argv), ""))
    return Slurm()


def test_an_older_job_with_the_same_id_is_not_taken_for_ours(monkeypatch, tmp_path):
    old = "7|7|TIMEOUT|gpu|g9|1000|1010|2-00:00:00|2-00:00:00|cpu=64|0:0||\n"
    ours = "7|7|COMPLETING|cpu|n1|900000|900001|0:05|5:00|cpu=1|None|0|0|\n"
    slurm = answering(monkeypatch, lambda argv: old if argv[0] == "sacct" else ours)
    assert slurm.statuses(["7"], 1)["7"].partition == "cpu"

    session = start_session(tmp_path, OTEL_WF_POLL_INTERVAL="60")
    job = session.jobs.issue("a", {})
    session.follow(job.span_id, answering(monkeypatch, lambda argv: old if argv[0] == "sacct" else ""), "7")
    session.jobs.finish(job.span_id, time.time_ns(), {}, failed=False)
    session.finish(None)
    (recorded,) = Recording(session.folder).spans("job")
    assert (recorded.text(attr.BATCH_JOB_ID), recorded.text(attr.BATCH_PARTITION)) == ("7", None)


def test_a_requeued_job_that_passed_waits_for_accounting_to_name_the_lost_node(monkeypatch, tmp_path):
    now_s = int(time.time())
    lost = f"7|7|NODE_FAIL|cpu|n1|{now_s - 9}|{now_s - 9}|00:05|05:00|cpu=1|0:0||\n"
    passed = f"7|7|COMPLETED|cpu|n2|{now_s}|{now_s}|00:01|05:00|cpu=1"
    accounts = iter((lost, f"{lost}{passed}|0:0||\n"))
    monkeypatch.setattr("otel_wf.leader.scheduler_watch._QUICKEST_S", 0.01)
    slurm = answering(
        monkeypatch, lambda argv: next(accounts) if argv[0] == "sacct" else f"{passed}|None|0|1|"
    )
    session = start_session(tmp_path)
    job = session.jobs.issue("a", {})
    session.follow(job.span_id, slurm, "7")
    session.jobs.finish(job.span_id, time.time_ns(), {}, failed=False)
    session.finish(None)
    (recorded,) = Recording(session.folder).spans("job")
    assert list(recorded.texts(attr.LOST_NODES)) == ["n1"]


def test_a_federations_revoked_copy_gives_way_to_the_sibling_that_runs_the_job(monkeypatch):
    def answer(argv):
        state = "RUNNING|far|f1" if "--federation" in argv else "REVOKED|near|"
        return f"7|7|{state}|1000|1001|0:05|5:00|cpu=1|None|0|0|\n"

    status = answering(monkeypatch, answer).statuses([], 1)["7"]
    assert (status.outcome, status.node) == ("running", "f1")


@pytest.mark.parametrize(
    ("answer", "read"),
    [
        ("77", ("77", None)),
        ("77_3", ("77_3", None)),
        ("77;far", ("77", "far")),
        ("Submitted batch job 77 on cluster far", ("77", "far")),
    ],
)
def test_what_sbatch_prints_names_the_job_and_its_cluster(answer, read):
    assert re.fullmatch(SCHEDULER.job_id_in_answer, answer).groups() == read


@pytest.mark.parametrize(("peak_bytes", "may_swap"), [(2**31, True), (2**30, False)])
def test_a_job_that_timed_out_at_its_memory_limit_may_have_swapped(peak_bytes, may_swap):
    span = diagnosed(failed("job", status("TIMEOUT"), **{attr.RSS_PEAK: peak_bytes}))
    assert (span.text(attr.CAUSE), "more memory" in span.text(attr.ADVICE)) == ("time_limit", may_swap)


@pytest.mark.parametrize(
    ("node_mib", "advice"),
    [
        (64000, "Ask for 4.0 GiB;"),
        (3000, "Ask for 3000 MiB, which is all"),
        (2048, "No node has more memory."),
    ],
)
def test_the_advice_after_a_kill_stops_at_the_largest_node(node_mib, advice):
    span = failed("job", status("OUT_OF_MEMORY"), **{attr.LARGEST_NODE: node_mib * 2**20})
    assert diagnosed(span).text(attr.ADVICE).startswith(advice)


def test_a_long_run_or_a_slow_controller_is_asked_less_often():
    assert [pause_s(1, 0), pause_s(86400, 0), pause_s(1, 3), pause_s(1, 60)] == [2, 30, 60, 120]


def test_a_gpu_list_from_the_users_shell_is_not_an_assignment():
    environment = {"SLURM_JOB_ID": "7", "CUDA_VISIBLE_DEVICES": "0"}
    assert attr.BATCH_ACCELERATORS not in scheduler_facts(environment)
    assert scheduler_facts({**environment, "SLURM_JOB_GPUS": "2,3"})[attr.BATCH_ACCELERATORS] == "gpu:2"


@pytest.mark.parametrize(
    ("printed", "exit"), [("53", "0:53"), ("0:53", "0:53"), ("768", "3:0"), ("3:0", "3:0")]
)
def test_squeues_exit_code_is_read_as_any_version_prints_it(printed, exit):
    assert parse_squeue(f"7|7|FAILED|long|n1|1|2|0:01|1:00|cpu=1|None|{printed}|0|")["7"].exit == exit


def test_page_cache_in_slurms_peak_makes_no_kill_one_for_memory():
    facts = {attr.SIGNAL: "SIGKILL", attr.REQUEST_MEMORY: 2**30}
    assert diagnosed(failed("job", status("FAILED", "0:9"), **facts)).text(attr.CAUSE) == "out_of_memory"
    assert (
        diagnosed(failed("job", status("FAILED", "0:9"), **facts, **{attr.OOM_KILLS: 0})).text(attr.CAUSE)
        == "killed"
    )


def test_lsfs_verdict_is_found_in_stdout_beside_a_stderr(tmp_path):
    (tmp_path / "err").write_text("User defined signal 2\n")
    (tmp_path / "out").write_text(
        "TERM_RUNLIMIT: job killed after reaching LSF run time limit.\n" + "usage\n" * 23
    )
    paths = {attr.BATCH_STDERR_PATH: str(tmp_path / "err"), attr.BATCH_STDOUT_PATH: str(tmp_path / "out")}
    job = Span(
        "t", "s", None, "a", 0, 1, {attr.SPAN_TYPE: "job", attr.BATCH_SYSTEM: "lsf", **paths}, error="failed"
    )
    assert diagnosed(job.with_attributes(batch_log_facts(job))).text(attr.CAUSE) == "time_limit"
