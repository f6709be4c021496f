"""Each way in which a job dies on a cluster, provoked on real Slurm."""

import re
from types import SimpleNamespace

import pytest

from otel_wf.conventions import attributes as attr
from tests.support.slurm import SLURM, accounting
from tests.support.workspace import wait_for

FLOW = """
def mark(name):
    with open(os.path.join({here!r}, name), "a") as file:
        file.write(os.environ["SLURM_JOB_ID"] + "\\n")
    return len(open(file.name).readlines())

def crashes(job):
    subprocess.run(["sh", "-c", "kill -SEGV $$"], check=True)

def eats(job):
    time.sleep(2)
    food = b"x" * 500_000_000
    time.sleep(300)

def dawdles(job):
    mark("dawdles")
    time.sleep(300)

def follows(job):
    mark("follows")
    subprocess.run(["tail", "-f", job.fileStore.getLocalTempFile()], check=True)

def stay_once(job, name):
    if mark(name) == 1:
        time.sleep(300)

def is_cancelled(job): stay_once(job, "is_cancelled")
def loses_node(job): stay_once(job, "loses_node")
def moves_on(job): stay_once(job, "moves_on")
def is_requeued(job): stay_once(job, "is_requeued")
def has_no_log(job): pass
def has_no_path(job): pass
def is_held(job): pass

def root(job):
    for step in (loses_node, moves_on, is_requeued, is_cancelled, dawdles, follows, eats, crashes, has_no_log,
                 has_no_path, is_held):
        job.addChildJobFn(step)
"""
ROUTES = """
route = [
    {step = "loses_node", partition = "gpu"},
    {step = "moves_on", partition = "gpu", args = ["--requeue", "--time=30"]},
    {step = "is_requeued", partition = "short", args = ["--requeue"]},
    {step = "has_no_log", partition = "isolated"},
    {step = "has_no_path", partition = "short", args = ["--export=NONE"]},
    {step = "is_held", partition = "short", args = ["--time=2:00:00"]},
]
"""


def causes_in(workspace):
    return {group["step"]: group for group in workspace.json("why")}


def told(group):
    return " ".join((*group["evidence"], group["advice"]))


@pytest.fixture(scope="module")
def run(slurm):
    workspace, logs = slurm.workspace(), slurm.unshared_folder()
    workspace.env["OTEL_WF_ROUTES"] = workspace.write("routes.toml", ROUTES)
    command = workspace.toil_command(FLOW.format(here=str(workspace.path)), *SLURM, f"--batchLogsDir={logs}")
    log = workspace.path / "leader.log"

    def job_of(step):
        mark = workspace.path / step
        return wait_for(lambda: mark.exists() and mark.read_text().split(), f"{step} to start")[0]

    def start_soon(job):
        """Slurm would wait two minutes. With no wait at all, the node refuses the credential as revoked."""
        wait_for(lambda: "PD" in workspace.run("squeue", "-hj", job, "-o%t").stdout, "the requeue")
        workspace.run("scontrol", "update", f"JobId={job}", "StartTime=now+3", "Partition=short")

    with log.open("w") as output, workspace.start(*command, stderr=output) as leader:
        try:
            # Slurm warns a job of one minute at any moment of its first 30 s, even before its tool has begun.
            limited = job_of("dawdles"), job_of("follows")
            wait_for(lambda: "tail" in [span.name for span in workspace.spans("subprocess")], "the tool")
            for job in limited:
                workspace.run("scontrol", "update", f"JobId={job}", "TimeLimit=1")
            workspace.run("scancel", job_of("is_cancelled"))
            workspace.run("scontrol", "requeue", job_of("is_requeued"))
            start_soon(job_of("is_requeued"))
            job_of("loses_node"), job_of("moves_on")
            slurm.rig("crash-node", "node3")
            start_soon(job_of("moves_on"))
            held = wait_for(lambda: re.search(r"will not start job (\d+)", log.read_text()), "the warning")
            workspace.run("scancel", held[1])
            assert leader.wait(300) != 0
        finally:
            leader.kill()
    jobs = {span.text(attr.STEP): span for span in workspace.spans("job") if not span.flag(attr.JOB_CLEANUP)}
    return SimpleNamespace(
        workspace=workspace, logs=logs, said=log.read_text(), why=causes_in(workspace), jobs=jobs
    )


def test_each_failure_is_named_in_why_and_on_its_span(run):
    expected = {
        "crashes": "crash",
        "eats": "out_of_memory",
        "dawdles": "time_limit",
        "follows": "time_limit",
        "is_cancelled": "cancelled",
        "is_held": "cancelled",
        "loses_node": "node_lost",
        "has_no_log": "log_dir_missing",
        "has_no_path": "worker_not_started",
    }
    assert {step: run.why[step]["cause"] for step in expected} == expected
    assert {step: job.text(attr.CAUSE) for step, job in run.jobs.items() if job.failed} == expected


def test_failed_jobs_agree_with_sacct(run):
    rows = accounting(run.workspace, "State", "ExitCode", "NodeList")
    for job in run.jobs.values():
        row = rows[job.text(attr.BATCH_JOB_ID)]
        assert job.text(attr.BATCH_STATE) == row["State"].split()[0]
        assert job.text(attr.BATCH_EXIT) == row["ExitCode"]
        assert (job.text(attr.BATCH_NODE) or "None assigned") == row["NodeList"]


def test_a_missing_log_folder_names_the_path_the_node_and_the_flag(run):
    assert "No log file is present" in run.said
    for words in (str(run.logs), "node4", "--batchLogsDir"):
        assert words in told(run.why["has_no_log"])
    assert "otel-wf: has_no_log: log_dir_missing" in run.said


def test_out_of_memory_gives_the_request_the_reading_and_what_to_ask_for(run):
    reading = re.search(r"reading: (\d+) MiB of 191 MiB requested.*Ask for ", told(run.why["eats"]))
    assert int(reading[1]) >= 191  # Slurm's own reading, which may be over by less than it is rounded.


def test_the_limit_the_canceller_and_the_lost_node_are_named(run):
    assert "time limit of 1m 00s" in told(run.why["dawdles"])
    assert "cancelled by root." in told(run.why["is_cancelled"])
    assert "lost node3" in told(run.why["loses_node"])
    assert "_toil_worker: not found" in told(run.why["has_no_path"])


def test_a_job_that_can_never_start_keeps_its_pending_reason_and_has_no_queue_time(run):
    job = run.jobs["is_held"]
    assert job.text(attr.BATCH_PENDING_REASON) == "PartitionTimeLimit"
    assert attr.BATCH_QUEUE_DURATION not in job.attributes
    assert "before it had started" in told(run.why["is_held"])


@pytest.mark.parametrize(("step", "cause"), [("moves_on", "node_lost"), ("is_requeued", "cancelled")])
def test_a_silent_requeue_shows_though_the_job_succeeded(run, step, cause):
    assert not run.jobs[step].failed
    assert run.jobs[step].integer(attr.BATCH_REQUEUES) == 1
    assert run.jobs[step].text(attr.BATCH_PARTITION) == "short"
    assert "requeued" in told(run.why[step])
    assert (run.why[step]["cause"], run.why[step]["recovered"]) == (cause, 1)


def test_a_job_store_that_the_node_lacks_is_named(slurm):
    workspace, unshared = slurm.workspace(), slurm.unshared_folder()
    options = (*SLURM, "--slurmPartition=isolated", f"--batchLogsDir={workspace.path}")
    done = workspace.toil("def root(job): pass", *options, store=unshared / "store", status="fail")
    group = causes_in(workspace)["root"]
    assert group["cause"] == "worker_not_started"
    assert f"node4 could not open the job store file:{unshared}/store" in told(group)
    assert "--jobStore" in done.stderr.partition("otel-wf: root: worker_not_started")[2]


def test_a_refusal_is_told_at_once_and_jobs_stopped_with_the_run_are_no_fault_of_the_cluster(slurm):
    flow = """
    def bystander(job): time.sleep(300)
    def greedy(job): pass
    def parent(job): job.addChildJobFn(greedy, memory="900G")
    def root(job):
        job.addChildJobFn(bystander)
        job.addChildJobFn(parent)
    """
    workspace = slurm.workspace()
    said = workspace.toil(flow, *SLURM, "--statePollingTimeout=4", status="fail").stderr
    assert said.index("otel-wf: warning: submit_rejected: greedy") < said.index("Errored operation submitJob")
    assert said.count("warning: submit_rejected") == 1 < said.count("Errored operation submitJob")
    why = causes_in(workspace)
    assert why["greedy"]["cause"] == "submit_rejected"
    assert "Memory specification can not be satisfied" in told(why["greedy"])
    assert why["bystander"]["evidence"] == ["The run was stopped before this job had finished."]


def test_a_tool_that_runs_at_the_time_limit_is_named_and_replays(run):
    entry = run.why["follows"]
    assert entry["program"] == "tail" and entry["commands"] == [f"otel-wf replay {entry['incident']}"]
    (command,) = [span for span in run.workspace.spans("subprocess") if span.name == "tail"]
    assert (command.text(attr.CAUSE), command.flag(attr.HANDLED)) == ("time_limit", False)
    assert "tail -f /" in run.workspace.cli("replay", entry["incident"], "--no-run").stderr


def test_a_leader_in_a_slurm_job_keeps_the_figures_of_the_workers_beside_it(slurm):
    workspace = slurm.workspace()
    body = "def root(job): subprocess.run('head -c 50M /dev/zero | gzip > /dev/null', shell=True)"
    line = " ".join(map(str, workspace.toil_command(body)))
    workspace.run("sbatch", "--wait", "--partition=short", "--mem=500M", "--wrap", line)
    (task,) = workspace.json("tasks")
    assert task["cpu_s"] > 0.1 and task["read_bytes"] > 10**8 and task["peak_memory_bytes"] > 10**7
    assert (task["batch_id"], task["cgroup_peak_bytes"], task["usage_note"]) == (None, None, None)
