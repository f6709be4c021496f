"""Answers that the rigs cannot be made to give, in the form of those that they do give."""

import json
import sys
import time
from pathlib import Path

import pytest

from otel_wf.conventions import outcomes
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.rules import diagnose
from otel_wf.schedulers import grid_engine, htcondor, kubernetes, scheduler_named
from otel_wf.schedulers.commands import Answer
from otel_wf.schedulers.routes_file import check_rules, parse_rules
from otel_wf.schedulers.toml_tables import BadFile
from tests.support.boxes import LIBRARIES, installed

RULE = "=" * 62


def qacct(failed, status, *, job=7, minutes=1, category="NONE", maxvmem="10.000MB"):
    return (
        f"{RULE}\nqname        all.q   \nhostname     n1\njobnumber    {job}     \n"
        "qsub_time    Thu Dec 31 10:00:00 2026\nstart_time   Thu Dec 31 10:00:00 2026\n"
        f"end_time     Thu Dec 31 10:{minutes:02}:00 2026\nslots        2\nfailed       {failed}\n"
        f"exit_status  {status}   (Killed)\ncpu          1.5s\nmaxvmem      {maxvmem}\ncategory     {category}\n"
    )


LIMIT, SIGNAL = "37  : qmaster enforced h_rt, h_cpu, or h_vmem limit", "100 : assumedly after job"


@pytest.mark.parametrize(
    ("record", "outcome"),
    [
        (qacct(LIMIT, 137, category="-l h_vmem=1G"), outcomes.TIME_LIMIT),  # The queue's own h_rt.
        (qacct(LIMIT, 137), outcomes.STOPPED),  # It may be any of the three.
        (qacct(LIMIT, 137, category="-l h_rt=2:0,h_vmem=1G", maxvmem="2.001GB"), outcomes.OUT_OF_MEMORY),
        (qacct(SIGNAL, 137, category="-l h_rt=120,h_vmem=1G", maxvmem="1.500GB"), outcomes.CANCELLED),
        (qacct(SIGNAL, 137, category="-l h_rt=:1:"), outcomes.TIME_LIMIT),
        (qacct(SIGNAL, 138, category="-l s_rt=60"), outcomes.TIME_LIMIT),
        (qacct(SIGNAL, 139), outcomes.FAILED),
        (qacct("26  : opening input/output file", 0), outcomes.LOG_NOT_OPENED),
        (qacct("8   : in prolog", 0), outcomes.STOPPED),
        (qacct("25  : rescheduling", 0) + qacct(0, 0) + qacct(SIGNAL, 137, job=77), outcomes.COMPLETED),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_grid_engines_codes(record, outcome):
    assert grid_engine.parse_qacct(record, ["7"])["7"].outcome == outcome


def held(code, subcode, reason, rss_kib=1000):
    hold = {"LastHoldReason": reason, "LastHoldReasonCode": code, "LastHoldReasonSubCode": subcode}
    usage = {"LastRemoteHost": "slot1@n1", "RequestMemory": 100, "ResidentSetSize_RAW": rss_kib}
    return {"JobStatus": 3, "LastJobStatus": 5, "RemoveReason": "x (by user me)", **hold, **usage}


POLICY = "The system macro SYSTEM_PERIODIC_HOLD expression 'MemoryUsage > 9 || Age > 9' evaluated to TRUE"


@pytest.mark.parametrize(
    ("ad", "outcome"),
    [
        (held(34, 0, "Job has gone over cgroup memory limit of 128 megabytes."), outcomes.OUT_OF_MEMORY),
        (held(21, 104, "disk usage exceeded request_disk"), outcomes.OUT_OF_DISK),
        (held(26, 0, POLICY), outcomes.STOPPED),
        (held(26, 0, POLICY, rss_kib=200_000), outcomes.OUT_OF_MEMORY),
        (held(1, 0, "via condor_hold (by user me)"), outcomes.CANCELLED),
        ({"JobStatus": 3, "LastJobStatus": 2, "RemoveReason": "SYSTEM_PERIODIC_REMOVE"}, outcomes.STOPPED),
        ({**held(34, 0, "an earlier hold"), "LastJobStatus": 4, "ExitCode": 0}, outcomes.COMPLETED),
    ],
)
def test_htcondors_holds(ad, outcome):
    assert htcondor.status_of(ad).outcome == outcome


def test_a_secret_in_a_holds_reason_is_hidden():
    reason = "Failed to execute '/bin/sh' with arguments -c 'tool --password=hunter2hunter2'"
    assert "hunter2" not in htcondor.status_of(held(6, 2, reason)).reason


def pod(exit_code=137, ended="Error", deleted=None, disruption=None, **status):
    end = {"exitCode": exit_code, "reason": ended, "finishedAt": "2026-01-01T10:05:00Z"}
    container = {"name": "c", "image": "i", "imageID": "", "ready": False, "restartCount": 0}
    state = {"terminated": {**end, "startedAt": "2026-01-01T10:00:00Z"}}
    conditions = [{"type": "DisruptionTarget", "status": "True", "reason": disruption}] if disruption else []
    body = {
        "metadata": {"name": "j-1", "labels": {"job-name": "j"}, "deletionTimestamp": deleted},
        "spec": {
            "nodeName": "n1",
            "containers": [{"name": "c", "resources": {"requests": {"nvidia.com/gpu": "2"}}}],
        },
        "status": {
            "phase": "Failed",
            "conditions": conditions,
            "containerStatuses": [{**container, "state": state}],
            **status,
        },
    }
    from kubernetes.client import ApiClient

    return ApiClient().deserialize(type("Response", (), {"data": json.dumps(body)}), "V1Pod")


@pytest.mark.parametrize(
    ("how", "outcome"),
    [
        ({"exit_code": 1, "deleted": "2026-01-01T10:05:03Z"}, outcomes.FAILED),  # The engine's clean-up.
        ({"deleted": "2026-01-01T10:04:30Z"}, outcomes.CANCELLED),
        ({"exit_code": 0, "ended": "OOMKilled"}, outcomes.COMPLETED),  # The job went on without a child.
        (
            {"reason": "Evicted", "message": "The node was low on resource: ephemeral-storage."},
            outcomes.EVICTED,
        ),
        ({"disruption": "PreemptionByScheduler"}, outcomes.PREEMPTED),
        ({"disruption": "DeletionByTaintManager"}, outcomes.NODE_LOST),
        ({"reason": "DeadlineExceeded"}, outcomes.TIME_LIMIT),
        ({"exit_code": 128, "ended": "StartError"}, outcomes.STOPPED),
    ],
)
def test_a_pods_end(monkeypatch, how, outcome):
    monkeypatch.setattr(sys, "path", [*sys.path, str(installed(LIBRARIES))])
    status = kubernetes.status_of(pod(**how))
    assert (status.outcome, status.elapsed_s, status.accelerators) == (outcome, 300, "gpu:2")


@pytest.mark.parametrize(
    ("module", "programs"), [(grid_engine, ["qstat", "qacct"]), (htcondor, ["condor_q", "condor_history"])]
)
def test_a_thousand_ended_jobs_take_two_questions(monkeypatch, module, programs):
    asked = []
    monkeypatch.setattr(module, "ask", lambda argv, timeout_s: asked.append(argv[0]) or Answer("", ""))
    module.SCHEDULER.statuses(dict.fromkeys(map(str, range(1000)), time.time_ns()), 5)
    assert asked == programs


@pytest.mark.parametrize(
    ("module", "answer"),
    [
        (grid_engine, "virtual_free vf MEMORY <= YES NO 0 0\nslots s INT <= YES YES 1 1000\n"),
        (htcondor, "\n"),
    ],
)
def test_nothing_is_lowered_where_a_request_reserves_no_memory(monkeypatch, module, answer):
    for said in (Answer(answer, ""), Answer(None, "no answer")):
        monkeypatch.setattr(module, "ask", lambda argv, said=said: said)
        assert module.SCHEDULER.why_memory_is_unenforced()


@pytest.mark.parametrize(
    ("system", "line", "cause"),
    [
        ("lsf", "TERM_OWNER: job killed by owner.", "cancelled"),
        ("lsf", "TERM_PREEMPT: job killed after preemption.", "cancelled"),
        ("lsf", "TERM_CPULIMIT: job killed after reaching LSF CPU usage limit.", "time_limit"),
        ("lsf", "TERM_ZOMBIE: job exited while LSF is not available.", "node_lost"),
        ("torque", "=>> PBS: job killed: cput job total 7300 secs exceeded limit 7200", "time_limit"),
    ],
)
def test_a_verdict_in_the_log_is_the_cause(system, line, cause):
    said = scheduler_named(system).verdict_in(line)
    failure = diagnose(Facts.of({"wf.span.type": "job", "wf.batch.system": system, **said}))
    assert failure.cause == cause and line in " ".join(failure.evidence)


def rules(text):
    return parse_rules(f"[[route]]\n{text}".encode(), Path("r.toml"))


@pytest.mark.parametrize(
    "typed", ['"disk=ssd, a.org/b = c"', '["disk=ssd", "a.org/b=c"]', '{disk = "ssd", "a.org/b" = "c"}']
)
def test_a_node_selector_is_text_a_list_or_a_table(typed):
    assert rules(f"node_selector = {typed}")[0].partition == "disk=ssd,a.org/b=c"


@pytest.mark.parametrize(
    ("system", "text", "problem"),
    [
        ("kubernetes", 'partition = "big"', "kubernetes takes node_selector, not partition"),
        ("slurm", 'requirements = "HasGPU"', "slurm takes partition, not requirements"),
        ("kubernetes", 'node_selector = "disk!=ssd"', "is not a node selector"),
        ("kubernetes", "node_selector = {gpu = true}", "is not a node selector"),
        ("kubernetes", 'node_selector = "a=b"\nargs = ["--qos=x"]', "the only argument is"),
        ("htcondor", 'requirements = "true"\nargs = ["-spool"]', '"-append"'),
        ("slurm", 'partition = "a"\nnode_selector = "a=b"', "Keep only one"),
    ],
)
def test_a_rule_must_be_in_its_schedulers_terms(system, text, problem):
    with pytest.raises(BadFile, match=problem):
        check_rules(rules(text), Path("r.toml"), scheduler_named(system))


def test_lsf_takes_several_queues_as_one_argument():
    assert scheduler_named("lsf").routed([], rules('partition = "a,b"')[0]) == ["-q", "a b"]
