import pytest

from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.usage import Request, Usage
from tests.support.synthetic import handmade_run, task_span

TABLE = """\
step,label,partition,status,duration_s,cpu_s,queue_s,peak_memory_bytes,requested_cores,requested_memory_bytes,requested_accelerators,gpu_percent
align,A,short,succeeded,3600,7200,1800,4G,4,8G,,
align,B,short,failed,1800,900,1800,8G,4,8G,,
call,A,gpu,succeeded,7200,,,,1,2G,gpu:a100:2,50
"""


@pytest.fixture
def run(workspace):
    return workspace.json("import", workspace.write("t.csv", TABLE))[0]["id"]


def test_hours_by_step_and_sample(workspace, run):
    align, call = workspace.json("cost", run, run)
    assert [align[f"{side}_core_hours"] for side in ("allocated", "used", "failed")] == [6, 2.25, 2]
    assert (align["allocated_gb_hours"], align["used_gb_hours"], align["queue_hours"]) == (12, 8, 1)
    assert (call["used_core_hours"], call["allocated_gpu_hours"], call["used_gpu_hours"]) == (None, 4, 1)
    assert call["partial"] and not align["partial"] and "COST" not in workspace.cli("cost").stdout
    assert [
        (row["sample"], row["allocated_core_hours"]) for row in workspace.json("cost", "--by", "sample")
    ] == [("A", 6), ("B", 2)]


def test_prices_by_partition_and_no_money_where_one_is_missing(workspace, run):
    text = 'currency = "€"\r\n[partition.short]\r\ncore_hour = 0.5\r\ngb_hour = 0.25\r\n'
    (prices := workspace.path / "prices.toml").write_bytes(text.encode("utf-16"))
    assert [(row["cost"], row["failed_cost"]) for row in workspace.json("cost", "--prices", prices)] == [
        (6, 2),
        (None, None),
    ]
    assert "No price for the partition gpu" in workspace.cli("cost", "--prices", prices).stderr
    prices.write_text(text + "[default]\ngpu_hour = 2\n")
    assert workspace.cli("cost", env={"OTEL_WF_PRICES": prices}).stdout.splitlines()[3].endswith("14.00")


def test_one_task_of_unknown_size_makes_the_cost_a_lower_bound(workspace):
    workspace.cli("import", workspace.write("t.csv", "step,duration_s,requested_cores\na,3600,2\nb,3600,\n"))
    prices = workspace.write("p.toml", '[default]\ncore_hour = "1.5"')
    assert [row["cost"] for row in workspace.json("cost", "--prices", prices)] == [3, None]
    assert workspace.cli("cost", "--prices", prices).stdout.splitlines()[3].endswith("≥ 3.00")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[default]\ncore_hours = 1", "core_hours"),
        ("[default]\ncore_hour = -1", ">= 0"),
        ("", "no prices"),
        ("a b", "line 1"),
    ],
)
def test_bad_prices_are_refused(workspace, run, text, said):
    assert said in workspace.cli("cost", "--prices", workspace.write("p.toml", text), status=1).stderr


def test_nextflows_cached_tasks_cost_nothing_and_its_accelerators_count(workspace):
    trace = (
        "name\tstatus\trealtime\tcpus\taccelerator\taccelerator_type\n"
        "ALIGN (a)\tCACHED\t10h\t8\t1\t-\nCALL (a)\tCOMPLETED\t10h\t1\t4\tnvidia-a100\n"
    )
    workspace.cli("import", "-", input=trace)
    (row,) = workspace.json("cost")
    assert (row["step"], row["allocated_core_hours"], row["allocated_gpu_hours"]) == ("CALL", 10, 40)


def test_a_failed_task_with_no_run_time_has_unknown_hours(workspace):
    trace = (
        "name\tstatus\trealtime\tcpus\nA (1)\tCOMPLETED\t1h\t2\nA (2)\tFAILED\t-\t2\nA (3)\tFAILED\t0\t2\n"
    )
    prices = workspace.write("p.toml", "[default]\ncore_hour = 1")
    workspace.cli("import", "-", input=trace)
    (row,) = workspace.json("cost", "--prices", prices)
    assert (row["allocated_core_hours"], row["failed_core_hours"], row["failed_cost"]) == (2, None, None)
    workspace.cli("import", "-", input=trace + "A (4)\tFAILED\t30m\t2\n")
    assert "Failed attempts cost ≥ 1.00" in workspace.cli("cost", "--prices", prices).stdout


def test_the_memory_of_the_engines_overhead_is_not_known_to_be_unused(workspace):
    job = {
        attr.SPAN_TYPE: kinds.JOB,
        attr.QUEUE_DURATION: 0.0,
        attr.JOB_TASKS: 1,
        attr.JOB_TASKS_DURATION: 3600.0,
    }
    asked = Request(1, 10**9)
    task = task_span("a", 0, 3600, request=asked, usage=Usage(cpu_s=1, peak_memory_bytes=10**9))
    handmade_run(workspace.path / ".otel-wf", task, task_span("job", 0, 7200, request=asked, more=job))
    hours = [(row["allocated_gb_hours"], row["used_gb_hours"]) for row in workspace.json("cost")]
    assert hours == [(1, 1), (1, None)]


@pytest.mark.parametrize(("node", "hours"), [(None, 0), ("n1", None)])
def test_a_job_that_failed_unheard_has_held_nothing_only_if_it_had_no_node(workspace, node, hours):
    job = task_span("job", request=Request(1), error="killed", more={attr.SPAN_TYPE: kinds.JOB})
    handmade_run(workspace.path / ".otel-wf", job.with_attributes({attr.BATCH_NODE: node}))
    assert workspace.json("cost")[0]["failed_core_hours"] == hours
