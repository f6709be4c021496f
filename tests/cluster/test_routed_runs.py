"""Where jobs land on real Slurm, by sacct's account, and what their spans say of it."""

import os
from types import SimpleNamespace

import pytest

from otel_wf.conventions import attributes as attr
from tests.support.slurm import SLURM, accounting
from tests.support.workspace import QUICK, wait_for

WORKFLOW = """\
cwlVersion: v1.2
class: Workflow
$namespaces: {otelwf: "urn:otel-wf#"}
inputs: {}
outputs: {hosts: {type: File, outputSource: sort/out}}
steps:
  align: {run: host.cwl, in: {}, out: [out]}
  call:
    run: host.cwl
    hints: {"otelwf:Route": {hint: fpga-nodes}}
    in: {before: align/out}
    out: [out]
  sort:
    run: host.cwl
    hints: {"otelwf:Route": {hint: fpga-nodes}}
    in: {before: call/out}
    out: [out]
"""
TOOL = """\
cwlVersion: v1.2
class: CommandLineTool
baseCommand: [sh, -c, 'cat "$@" /proc/sys/kernel/hostname', sh]
inputs: {before: {type: "File?", inputBinding: {}}}
outputs: {out: stdout}
stdout: hosts.txt
"""
INPUTS = """\
cwltool:overrides:
  flow.cwl#sort:
    hints:
      otelwf:Route: {hint: fast-io}
"""
ROUTES = """\
[[route]]
step = "align*"
partition = "bigmem"
args = ["--comment=a b; touch $HOME/x"]

[[route]]
hint = "fpga-nodes"
partition = "gpu"

[[route]]
name = "scratch"
hint = "fast-io"
partition = "isolated"

[[route]]
accelerator = "fpga"
partition = "gpu"

[[route]]
min_memory = "1G"
partition = "bigmem"
"""
CWL = ("toil-cwl-runner", "--no-container", "--no-cwl-default-ram", *QUICK)


def routed_workspace(slurm):
    workspace = slurm.workspace()
    workspace.env["OTEL_WF_ROUTES"] = workspace.write("routes.toml", ROUTES)
    return workspace


@pytest.fixture(scope="module")
def cwl(slurm):
    workspace = routed_workspace(slurm)
    for name, text in {"flow.cwl": WORKFLOW, "host.cwl": TOOL, "inputs.yml": INPUTS}.items():
        workspace.write(name, text)
    options = (*SLURM, "--defaultMemory=600M", "--jobStore=store", "--slurmArgs=--partition=short")
    workspace.run(*CWL, *options, "flow.cwl", "inputs.yml")
    tasks = {span.text(attr.STEP): span for span in workspace.spans("task") if not span.flag(attr.INTERNAL)}
    columns = ("Partition", "NodeList", "State", "Submit", "Start", "Comment")
    return SimpleNamespace(workspace=workspace, tasks=tasks, rows=accounting(workspace, *columns))


def test_three_cwl_steps_land_on_three_partitions(cwl):
    rows = {step: cwl.rows[task.text(attr.BATCH_JOB_ID)] for step, task in cwl.tasks.items()}
    assert {step: row["Partition"] for step, row in rows.items()} == {
        "align": "bigmem",
        "call": "gpu",
        "sort": "isolated",
    }
    assert (cwl.workspace.path / "hosts.txt").read_text().split() == ["node2", "node3", "node4"]
    assert rows["align"]["Comment"] == "a b; touch $HOME/x"


def test_spans_name_the_rule_and_the_hint(cwl):
    assert {step: (t.text(attr.BATCH_ROUTE), t.text(attr.REQUEST_HINT)) for step, t in cwl.tasks.items()} == {
        "align": ("route 1: step=align*", None),
        "call": ("route 2: hint=fpga-nodes", "fpga-nodes"),
        "sort": ("scratch", "fast-io"),
    }


def test_job_and_task_spans_agree_with_sacct(cwl):
    jobs = [span for span in cwl.workspace.spans("job") if attr.BATCH_JOB_ID in span.attributes]
    assert {job.text(attr.BATCH_JOB_ID) for job in jobs} == set(cwl.rows)
    for span in (*jobs, *cwl.tasks.values()):
        row = cwl.rows[span.text(attr.BATCH_JOB_ID)]
        assert (
            span.text(attr.BATCH_PARTITION) == span.text(attr.BATCH_PARTITION_REQUESTED) == row["Partition"]
        )
        assert (span.text(attr.BATCH_NODE), span.text(attr.BATCH_STATE)) == (row["NodeList"], row["State"])
        assert span.number(attr.BATCH_QUEUE_DURATION) == int(row["Start"]) - int(row["Submit"])
        assert os.path.isfile(span.text(attr.BATCH_STDOUT_PATH))
        assert os.path.isfile(span.text(attr.BATCH_STDERR_PATH))
    assert all(task.text(attr.WORKER_LOG_PATH).endswith("worker_log.txt") for task in cwl.tasks.values())


def test_routes_explains_the_run_as_it_went(cwl):
    rows = [row for row in cwl.workspace.json("routes", "routes.toml") if row["step"]]
    assert [(row["step"], row["partition"], row["ran_on"]) for row in rows] == [
        ("align", "bigmem", ["bigmem"]),
        ("call", "gpu", ["gpu"]),
        ("sort", "isolated", ["isolated"]),
    ]


def test_a_cwl_workflow_with_hints_runs_without_otel_wf(cwl):
    off = {"TOIL_OTEL_ENDPOINT": None, "OTEL_WF_ROUTES": None}
    cwl.workspace.run("cwltool", "--no-container", "--outdir=plain", "flow.cwl", "inputs.yml", env=off)
    assert len((cwl.workspace.path / "plain/hosts.txt").read_text().split()) == 3


@pytest.fixture(scope="module")
def unrecorded(slurm):
    """Chains that Toil would run in one worker each, with no endpoint and none of the leader's variables."""
    flow = """
    import otel_wf
    from toil.job import PromisedRequirement

    def note(name):
        with open({places!r}, "a") as file:
            print(name, os.environ["SLURM_JOB_PARTITION"], os.environ["SLURM_JOB_ID"], file=file)

    def step(job, name): note(name)
    def size(job): return 100_000_000

    def flaky(job):
        note("first" if job.memory < 10**9 else "retry")
        assert job.memory > 10**9

    def root(job):
        def add(parent, name, **asks):
            return parent.addChildJobFn(step, name, **{{"memory": "300M", **asks}})

        hinted = otel_wf.hint(add(add(job, "plain"), "hinted"), "fast-io")
        add(otel_wf.hint(add(hinted, "same"), "fast-io"), "back")
        one = add(job, "fpga1", accelerators="fpga:1")
        add(one, "fpga2", accelerators=[{{"kind": "fpga", "count": 2}}, "gpu:1"])
        job.addChildJobFn(flaky, memory="300M")
        sized = job.addChildJobFn(size, memory="300M")
        promised = PromisedRequirement(lambda n: 3 * n, sized.rv())
        otel_wf.hint(add(sized, "promised", memory=promised), "fast-io")
    """
    workspace = routed_workspace(slurm)
    options = (*SLURM, "--slurmArgs=--export=NONE", "--defaultMemory=2G", "--retryCount=1")
    flow = flow.format(places=str(workspace.path / "places"))
    workspace.toil(flow, *options, env={"TOIL_OTEL_ENDPOINT": None, "TOIL_CHECK_ENV": "True"})
    lines = [line.split() for line in (workspace.path / "places").read_text().splitlines()]
    rows = accounting(workspace, "Partition", "AllocTRES")
    assert not (workspace.path / ".otel-wf").exists()
    return {name: rows[job] for name, _, job in lines}


def test_chaining_goes_on_within_a_route_and_never_across(unrecorded):
    partitions = [unrecorded[name]["Partition"] for name in ("plain", "hinted", "same", "back")]
    assert partitions == ["short", "isolated", "isolated", "short"]
    assert unrecorded["hinted"]["JobIDRaw"] == unrecorded["same"]["JobIDRaw"]


def test_an_fpga_request_becomes_the_partition_and_its_gres(unrecorded):
    def devices(name):
        return [entry for entry in unrecorded[name]["AllocTRES"].split(",") if entry.startswith("gres")]

    assert (devices("fpga1"), devices("fpga2")) == (["gres/fpga=1"], ["gres/fpga=2", "gres/gpu=1"])


def test_a_retry_with_more_memory_is_routed_anew(unrecorded):
    assert (unrecorded["first"]["Partition"], unrecorded["retry"]["Partition"]) == ("short", "bigmem")


def test_a_hint_reaches_a_job_with_a_promised_request(unrecorded):
    assert unrecorded["promised"]["Partition"] == "isolated"


def test_a_wdl_hint_routes_its_task(slurm):
    """The job is held and then cancelled, so that no container image is needed."""
    workspace = slurm.workspace()
    wdl = """\
    version 1.0
    workflow flow { call scan { input: where = "fast" } }
    task scan {
      input { String where }
      command { true }
      runtime { route_hint: where + "-io" }
    }
    """
    routes = '[[route]]\nhint = "fast-io"\npartition = "bigmem"\nargs = ["--hold"]'
    workspace.env["OTEL_WF_ROUTES"] = workspace.write("routes.toml", routes)
    options = (*QUICK, *SLURM, "--defaultMemory=600M", "--jobStore=store", "--logLevel=warning")
    with workspace.start("toil-wdl-runner", workspace.write("flow.wdl", wdl), *options) as leader:
        try:
            held = ("squeue", "-h", "--partition=bigmem", "--states=PENDING", "-o%i")
            workspace.run("scancel", wait_for(lambda: workspace.run(*held).stdout.strip(), "the task's job"))
            leader.communicate(timeout=120)
        finally:
            leader.kill()
    (task,) = [task for task in workspace.json("tasks") if task["step"] == "scan"]
    assert (task["partition"], task["cause"]) == ("bigmem", "cancelled")


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        (
            'partition = "bigmen"',
            'line 1: route 1: any job: there is no partition "bigmen". Did you mean "bigmem"?',
        ),
        ('partition = "gpu"\nargs = ["--constrant=nvme"]', "the scheduler refuses --constrant=nvme"),
        ('partition = "gpu"\nmin_memory = "lots"', "line 3: route 1: min_memory: 'lots' is not a size"),
    ],
)
def test_a_wrong_file_stops_the_run_before_it_has_a_job_store(slurm, rule, complaint):
    workspace = slurm.workspace()
    workspace.env["OTEL_WF_ROUTES"] = workspace.write("routes.toml", f"[[route]]\n{rule}")
    said = workspace.toil("def root(job): pass", *SLURM, status="fail").stderr
    assert complaint in said
    assert "Traceback" not in said
    assert not (workspace.path / "store").exists()
    assert not accounting(workspace)


def test_a_restart_follows_the_corrected_rules(slurm):
    workspace = slurm.workspace()
    flow = 'def root(job): assert os.environ["SLURM_JOB_PARTITION"] == "bigmem"'
    for partition, options, status in (("gpu", (), "fail"), ("bigmem", ("--restart",), 0)):
        routes = workspace.write("routes.toml", f'[[route]]\npartition = "{partition}"')
        workspace.toil(flow, *SLURM, *options, env={"OTEL_WF_ROUTES": routes}, status=status)
    assert [task["partition"] for task in workspace.json("tasks")] == ["gpu", "bigmem"]
