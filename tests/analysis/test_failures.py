"""How a run's failures are grouped."""

import random

from otel_wf.analysis.failures import root_failures
from otel_wf.conventions import attributes as attr
from tests.support.synthetic import handmade_run, task_span


def failed(name, end_s, cause, more):
    return task_span(name, 0, end_s, error=cause, more={attr.STEP: "call", attr.CAUSE: cause, **more})


def test_a_group_names_its_earliest_tasks_in_whatever_order_they_were_recorded(tmp_path):
    spans = [
        failed(f"call{n}", 100 + n, "crash", {attr.INCIDENT_ID: f"i{n}"} if n >= 3 else {}) for n in range(60)
    ]
    spans.append(retry := failed("call1", 500, "crash", {}))
    random.Random(0).shuffle(spans)
    (group,) = root_failures(handmade_run(tmp_path, *spans))
    assert [task.name for task in group.tasks] == [f"call{n}" for n in range(10)]
    assert (group.count, group.failure.incident, group.latest_ns) == (61, "i3", retry.end_ns)


def test_a_cancelled_job_that_has_since_passed_is_not_to_be_run_again(tmp_path):
    cancelled = failed("call", 10, "cancelled", {attr.JOB_ID: "job", attr.ADVICE: "Run it again."})
    passed = task_span("call", 20, 30, more={attr.JOB_ID: "job", attr.RETRIED: True})
    runs = (
        handmade_run(tmp_path, cancelled, run_id="a"),
        handmade_run(tmp_path, cancelled, passed, run_id="b"),
    )
    assert [root_failures(run)[0].failure.advice for run in runs] == ["Run it again.", ""]


def test_what_ended_the_run_comes_before_a_job_that_was_retried_and_then_ignored(tmp_path):
    retried = failed("qc", 10, "exit_status", {attr.JOB_ID: "qc"})
    ignored = failed("qc", 20, "killed", {attr.JOB_ID: "qc", attr.HANDLED: True})
    fatal = failed("call", 30, "crash", {attr.JOB_ID: "call"})
    groups = root_failures(handmade_run(tmp_path, retried, ignored, fatal))
    assert [group.failure.cause for group in groups] == ["crash", "exit_status", "killed"]
    assert [group.ignored for group in groups] == [0, 1, 1]


def test_a_tasks_work_folder_is_named_once(tmp_path):
    folder = {attr.WORKING_DIRECTORY: "/work/ab/12"}
    said = failed("b", 20, "killed", {**folder, attr.EVIDENCE: ("/work/ab/12 is gone.",)})
    groups = root_failures(handmade_run(tmp_path, failed("a", 10, "crash", folder), said))
    assert [g.failure.evidence for g in groups] == [
        ("Its work folder is /work/ab/12",),
        ("/work/ab/12 is gone.",),
    ]


def test_a_task_with_a_hidden_crash_is_suspect_though_release_0_1_did_not_mark_it(tmp_path):
    unmarked, sound = (task_span(name, 0, 10) for name in "ab")
    facts = {attr.HIDDEN: True, attr.TASK_ID: unmarked.span_id}
    command = unmarked.child("subprocess", "bash", 0, facts).ended(5, "crash")
    tasks = handmade_run(tmp_path, unmarked, sound, command).tasks()
    assert {task.name: task.suspect for task in tasks} == {"a": True, "b": False}
