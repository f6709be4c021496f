import pytest

import otel_wf
from otel_wf.recording.usage import Request
from otel_wf.schedulers import scheduler_named
from otel_wf.schedulers.routes import Demand, Rule, accelerators_in, first_match
from tests.support.synthetic import synthetic_run


def rule(**fields):
    return Rule(**{"name": "r", "line": 1, "partition": "p", **fields})


def asking(accelerators=None, **amounts):
    return Demand("any", request=Request(accelerators=accelerators, **amounts))


@pytest.mark.parametrize(
    ("conditions", "job", "expected"),
    [
        ({"steps": ["align*"]}, Demand("mapping.align_reads"), True),
        ({"steps": ["align*"]}, Demand("realign"), False),
        ({"hints": ["*"]}, Demand("step"), False),
        ({"accelerators": ["A100*"]}, asking("gpu:a100-80gb:2"), True),
        ({"accelerators": ["fpga"]}, asking("gpu:fpga:1"), True),
        ({"accelerators": ["gpu"]}, asking("gpu:fpga:1"), False),
        ({"accelerators": ["gpu"]}, asking("gpu:0"), False),
        ({"min_walltime_s": 60}, Demand("step"), False),
        ({"min_walltime_s": 60}, asking(walltime_s=60), True),
        ({"min_disk_bytes": 10, "min_cores": 2}, asking(cores=1, disk_bytes=10), False),
        ({"min_disk_bytes": 10, "min_cores": 2}, asking(cores=2, disk_bytes=10), True),
    ],
)
def test_all_of_a_rules_conditions_must_hold(conditions, job, expected):
    assert rule(**conditions).matches(job) is expected


def test_the_first_rule_that_holds_wins():
    rules = [rule(name="a", steps=["x"]), rule(name="b", min_cores=2), rule(name="c", min_cores=1)]
    assert first_match(rules, asking(cores=4)).name == "b"
    assert first_match(rules, asking(cores=0.5)) is None


@pytest.mark.parametrize(
    ("options", "args", "expected"),
    [
        (
            ["-p", "a", "-pb", "--partition=c", "-q", "qos"],
            [],
            ["-q", "qos", "--partition=p", "--gres=fpga:2"],
        ),
        (["--gres", "tmp:9G", "--gres=gpu:1"], [], ["--partition=p", "--gres=tmp:9G,gpu:1,fpga:2"]),
        (["--gres=gpu:1"], ["--gres=u250:2", "-N1"], ["--partition=p", "--gres=gpu:1,u250:2", "-N1"]),
        (["--gres=gpu:1"], ["--gres=gpu:a100:1,fpga:1"], ["--partition=p", "--gres=gpu:a100:1,fpga:1"]),
    ],
)
def test_a_slurm_line_ends_with_one_partition_and_one_gres(options, args, expected):
    devices = accelerators_in("gpu:1,fpga:2")
    assert (
        scheduler_named("slurm").routed(options, rule(accelerators=["fpga"], args=args), devices) == expected
    )


def test_a_hint_needs_a_job_and_a_name():
    from toil.job import Job

    with pytest.raises(TypeError, match="takes a Toil job"):
        otel_wf.hint("fast-io", Job())
    with pytest.raises(ValueError, match="a hint is a name"):
        otel_wf.hint(Job(), " ")


RULES = """
route = [
    {min_memory = "30G", partition = "bigmem"},
    {name = "late", step = "joint*", partition = "long"},
]
"""


def test_routes_shows_what_each_rule_takes_and_why_one_takes_nothing(workspace):
    run = synthetic_run(workspace.path / ".otel-wf", 40)
    arguments = ("routes", workspace.write("routes.toml", RULES), "--batch-system=none")
    rows = workspace.json(*arguments)
    large = [task for task in run.attempts if task.request.memory_bytes >= 30 * 10**9]
    assert sum(row["tasks"] for row in rows if row["partition"] == "bigmem") == len(large) > 0
    (late,) = (row for row in rows if row["route"] == "late")
    assert (late["tasks"], late["shadowed_by"]) == (0, ["route 1: min_memory=30G"])
    assert "trim_reads" in [row["step"] for row in rows if row["route"] is None]
    assert "(all taken by route 1: min_memory=30G)" in workspace.cli(*arguments).stdout


def test_routes_checks_a_file_without_a_run(workspace):
    rows = workspace.json("routes", workspace.write("routes.toml", RULES), "--batch-system=none")
    assert [(row["partition"], row["tasks"]) for row in rows] == [("bigmem", None), ("long", None)]
    said = workspace.cli("routes", workspace.write("bad.toml", "[[route]]\nstpe = 'a'"), status=1).stderr
    assert 'line 2: route 1: unknown key "stpe". Did you mean "step"?' in said
    assert "Traceback" not in said


def test_wrong_rules_stop_a_local_run_but_not_toils_other_commands(workspace):
    workspace.toil("def root(job): pass", "--clean=never")
    workspace.env["OTEL_WF_ROUTES"] = workspace.write("bad.toml", "[[route]]")
    assert "has no partition" in workspace.toil("def root(job): pass", store="other", status="fail").stderr
    workspace.run("toil", "clean", workspace.path / "store")
    assert not (workspace.path / "store").exists()
