import signal

import pytest

from otel_wf.base.units import MIB
from otel_wf.engines.standalone.slurm_job import slurm_job_in
from otel_wf.recording.usage import Request
from tests.support.jaeger import running_jaeger
from tests.support.workspace import wait_for

CALLS = 16
IN_PARALLEL = f"seq {CALLS} | xargs -P 8 -I @ otel-wf exec --run batch --name shard --label @ -- test @ != 5"


def test_parallel_calls_join_one_run_and_leave_no_file_each(workspace):
    workspace.run("sh", "-c", IN_PARALLEL, status=123)
    tasks = workspace.json("tasks", "batch")
    assert sorted(task["name"] for task in tasks) == sorted(f"shard.{n + 1}" for n in range(CALLS))
    assert [task["name"] for task in tasks if task["status"] != "succeeded"] == ["shard.5"]
    assert [(run["id"], run["status"]) for run in workspace.json("runs")] == [("batch", "failed")]
    recording = workspace.recording()
    assert not list(recording.folder.journals.iterdir())
    assert len([path for path in recording.folder.path.iterdir() if path.is_file()]) == 5


def test_a_follower_gives_jaeger_each_task_as_one_whole_trace(workspace):
    with running_jaeger(workspace.path) as jaeger:
        env = {
            "OTEL_WF_ENDPOINT": f"http://127.0.0.1:{jaeger.http_port}",
            "TOIL_OTEL_ENDPOINT": None,
            "TRACEPARENT": f"00-{'ab' * 16}-{'cd' * 8}-01",
        }
        assert "otel-wf send batch --follow" in workspace.cli("exec", "--run=batch", "true", env=env).stderr
        with workspace.start("otel-wf", "send", "batch", "--follow", env=env) as follower:
            try:
                assert workspace.run("sh", "-c", IN_PARALLEL, status=123, env=env).stderr == ""
                spans = workspace.spans()
                traces = {span.trace_id for span in spans}
                wait_for(lambda: sum(len(jaeger.trace(trace)) for trace in traces) == len(spans), "the spans")
            finally:
                follower.send_signal(signal.SIGINT)
            assert f"Sent {len(spans)} spans" in follower.stdout.read()
        assert len(traces) == CALLS + 1
        for arrived in map(jaeger.trace, traces):
            parents = {r["spanID"] for s in arrived for r in s["references"] if r["refType"] == "CHILD_OF"}
            assert parents == {s["spanID"] for s in arrived if s["tags"]["wf.span.type"] == "task"}
    assert {link.span_id for span in workspace.spans("task") for link in span.links} >= {"cd" * 8}


def test_a_slurm_array_is_one_run_with_slurms_facts(slurm):
    workspace = slurm.workspace()
    script = """\
        #!/bin/sh
        otel-wf exec --name align -- sh -c 'test $SLURM_ARRAY_TASK_ID != 3 || { echo bad read >&2; exit 9; }'
    """
    submit = ("sbatch", "--parsable", "--array=1-4", "--mem=150", "--cpus-per-task=1", "--job-name=cohort")
    array = workspace.run(*submit, workspace.write("array.sh", script)).stdout.strip()
    wait_for(lambda: not workspace.run("squeue", "--noheader").stdout, "the array's end")
    [run] = workspace.json("runs")
    assert (run["id"], run["workflow"]) == (f"slurm-{array}", "cohort")
    tasks = workspace.json("tasks")
    assert sorted(task["name"] for task in tasks) == ["align.1", "align.2", "align.3", "align.4"]
    assert len({task["batch_id"] for task in tasks}) == 4
    assert all(task["partition"] for task in tasks)
    assert {(task["requested_cores"], task["requested_memory_bytes"]) for task in tasks} == {(1, 150 * MIB)}
    [failure] = workspace.json("why")
    assert failure["exit_code"] == 9
    assert "bad read" in " ".join(failure["evidence"])


@pytest.mark.parametrize(
    ("variables", "request_"),
    [
        ({"MEM_PER_CPU": "100", "CPUS_ON_NODE": "4"}, Request(4, 400 * MIB)),
        ({"MEM_PER_NODE": "0"}, Request()),
        ({"JOB_START_TIME": "1000", "JOB_END_TIME": "4600"}, Request(walltime_s=3600)),
    ],
)
def test_the_request_is_read_from_slurms_variables(variables, request_):
    environment = {f"SLURM_{name}": value for name, value in {"JOB_ID": "7", **variables}.items()}
    assert slurm_job_in(environment).request == request_
