"""States that the test cluster cannot reach, from text in Slurm's format."""

import pytest

from otel_wf.conventions import attributes as attr
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.failure import Failure
from otel_wf.diagnosis.rules import reconsidered
from otel_wf.leader.batch_log import batch_log_facts
from otel_wf.leader.scheduler_watch import pause_s
from otel_wf.recording.resolve.failures import diagnosed
from otel_wf.recording.span import Span
from otel_wf.schedulers.slurm import SCHEDULER
from otel_wf.schedulers.slurm_jobs import accelerators_in, merged, parse_sacct, parse_squeue
from otel_wf.worker.scheduler_environment import scheduler_facts


def status(state, exit="0:0", step="CANCELLED", elapsed_s=100):
    return parse_sacct(
        f"7|{state}|long|n1|1000|1005|{1005 + elapsed_s}|01:00:00|cpu=1,gres/gpu:a100=2,gres/gpu=2|{exit}||00:01.500\n"
        f"7.batch|{step}||n1|1005|1005|1105||cpu=1|{exit}|1.50G|00:01.500\n"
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
    waiting = parse_squeue("5|PENDING|a,b||1000|9000|12600|UNLIMITED|gres/gpu=1|Priority|0|0|\n")["5"]
    assert SCHEDULER.interpreted(waiting).attributes() == {
        attr.BATCH_OUTCOME: "queued",
        attr.BATCH_STATE: "PENDING",
        attr.BATCH_PENDING_REASON: "Priority",
        attr.BATCH_PENDING_MEANING: "jobs of higher priority come first",
    }


def test_the_controller_fills_in_what_accounting_has_not_heard_yet():
    live = parse_squeue("5|CANCELLED|bigmem||1000|1001|1001|5:00|cpu=1|JobHeldUser|0|0|")["5"]
    early = parse_sacct("5|CANCELLED by 0||None assigned|1000|None|1001|||0:0||")["5"]
    both = merged(live, early)
    assert (both.partition, both.reason, both.cancelled_by) == ("bigmem", "JobHeldUser", "root")
    assert merged(live, status("RUNNING")).state == "CANCELLED"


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
    assert parse_squeue(f"7|FAILED|long|n1|1|2|3|1:00|cpu=1|None|{printed}|0|")["7"].exit == exit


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
