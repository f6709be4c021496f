"""What must hold on every real scheduler. Each function takes a workspace and Toil's options for it."""

import re
import shlex
import time

import psutil

from otel_wf.conventions import attributes as attr
from tests.support import live
from tests.support.live import UNTIL_RELEASED, running

WAIT = f"def wait(): subprocess.check_call({UNTIL_RELEASED!r}, shell=True)\n"
SIZED = """
def work(job):
    if os.path.exists(os.environ["GREEDY"]):
        subprocess.check_call([sys.executable, "-c", "import time; data = b'x' * (1500 << 20); time.sleep(8)"])
    time.sleep(3)
def root(job): job.addChildJobFn(work, memory="4Gi", cores=0.5)
"""


def status_when(workspace, condition, what):
    """Look at ``status`` with pauses, since these schedulers take many seconds for anything."""
    return live.status_when(workspace, lambda now: condition(now) or time.sleep(2), what)


def tasks_by_step(workspace):
    return {task.text(attr.STEP): task for task in workspace.recording().task_spans()}


def failures_by_step(workspace):
    return {group["step"]: group for group in workspace.json("why")}


def running_job(workspace, step):
    """Wait until a step's command runs, and return its row of ``status``."""

    def rows(now):
        return [row for row in now["running"] if row["step"] == step and row["command"] and row["batch_id"]]

    return rows(status_when(workspace, rows, f"{step} to run"))[0]


def waiting_job(workspace, step, words):
    """Wait until a step is queued for a reason that has these words, and return its row of ``status``."""

    def rows(now):
        return [row for row in now["queued"] if row["step"] == step and words in (row["why"] or "")]

    return rows(status_when(workspace, rows, f"{step} to wait for {words}"))[0]


def assert_orphans_are_named_and_removed(workspace, options, program):
    command = workspace.toil_command(WAIT + "def root(job): wait()", *options)
    with running(workspace, *command, status=None) as leader:
        job_id = running_job(workspace, "root")["batch_id"]
        kill_leader(leader)
        (orphan,) = status_when(workspace, lambda now: now["orphans"], "the orphan")["orphans"]
        assert (orphan["batch_id"], orphan["status"]) == (job_id, "running")
        assert orphan["cancel"].startswith(program) and orphan["cancel"] in workspace.cli("status").stdout
        workspace.run(*shlex.split(orphan["cancel"]))
        status_when(workspace, lambda now: not now["orphans"], "the orphan to close")
        assert [row["cause"] for row in workspace.json("tasks")] == ["cancelled"]


def kill_leader(process):
    """Kill the leader itself, which the rig's own programs stand above."""
    next(
        each for each in psutil.Process(process.pid).children(recursive=True) if "python" in each.name()
    ).kill()
    process.wait()


def assert_sizing_lowers_and_makes_good(workspace, options):
    """Run one step three times: as declared, lowered, and outgrowing its reservation."""
    greedy = workspace.path / "greedy"
    workspace.env.update(OTEL_WF_SIZING="auto", GREEDY=greedy)
    said = [
        line for line in workspace.toil(SIZED, *options).stderr.splitlines() if line.startswith("otel-wf")
    ]
    assert all(re.match("otel-wf: (?:run .* succeeded|sizing|next)", line) for line in said), said
    assert "reserved less for 1 job" in workspace.toil(SIZED, *options).stderr
    lowered = tasks_by_step(workspace)["work"]
    assert lowered.integer(attr.RESERVED_MEMORY) <= lowered.integer(attr.ALLOCATED_MEMORY) < 1500 << 20
    greedy.touch()
    workspace.toil(SIZED, *options)
    rows = workspace.json("tasks", "--step", "work")
    assert [(row["status"], row["cause"]) for row in rows] == [
        ("failed", "out_of_memory"),
        ("succeeded", None),
    ]


def held_by(workspace, step):
    """Return the cores and the bytes that ``cost`` charges a step's one task for."""
    (row,) = (row for row in workspace.json("cost") if row["step"] == step)
    hours = tasks_by_step(workspace)[step].duration_s / 3600
    return row["allocated_core_hours"] / hours, row["allocated_gb_hours"] * 1e9 / hours
