"""Toil on a real Kubernetes node, held beside all that the API said of each pod."""

import contextlib
import json
from datetime import datetime

import psutil
import pytest

from otel_wf.base.units import MIB, NS_PER_S
from otel_wf.conventions import attributes as attr
from tests.support import schedulers
from tests.support.boxes import on_kubernetes
from tests.support.live import running
from tests.support.schedulers import (
    WAIT,
    failures_by_step,
    running_job,
    status_when,
    tasks_by_step,
    waiting_job,
)

pytestmark = pytest.mark.long
ROUTES = """
[[route]]
step = "picky"
node_selector = "disk=ssd"
args = ["--toleration=dedicated=genomics:NoSchedule"]
"""
FLOW = """
def picky(job): time.sleep(1)
def greedy(job): data = b"x" * (900 << 20)
def filling(job): subprocess.check_call("head -c 600M /dev/zero > /tmp/large; sleep 200", shell=True)
def deleted(job): wait()
def drained(job): wait()
def last(job):
    while not os.path.exists(os.environ["RELEASE"] + ".last"): time.sleep(0.5)
def root(job):
    for each in (picky, greedy, filling, deleted, drained, last): job.addChildJobFn(each, cores=0.3)
"""


def seconds(text):
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()


def pod_of(workspace, step):
    selector = f"job-name={running_job(workspace, step)['batch_id']}"
    return workspace.run("kubectl", "get", "pod", "-l", selector, "-o", "jsonpath={..metadata.name}").stdout


@contextlib.contextmanager
def history(workspace):
    """Give a mapping that holds, once the block has ended, the last form of each pod by its Job's name."""
    pods, path = {}, workspace.path / "pods.json"
    with path.open("w") as file:
        watch = workspace.start(
            "kubectl",
            "get",
            "--raw",
            "/api/v1/namespaces/default/pods?watch=1&resourceVersion=0",
            stdout=file,
        )
    yield pods
    for process in psutil.Process(watch.pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    watch.communicate()
    for line in path.read_text().split("\n")[:-1]:
        pod = json.loads(line)["object"]
        assert pod["kind"] == "Pod", pod
        pods[pod["metadata"]["labels"]["job-name"]] = pod


@pytest.fixture(scope="module")
def run(kubernetes):
    workspace = kubernetes.workspace()
    workspace.env["OTEL_WF_ROUTES"] = workspace.write("routes.toml", ROUTES)
    command = workspace.toil_command(WAIT + FLOW, *on_kubernetes(workspace))
    with history(workspace) as workspace.pods, running(workspace, *command, status=1) as leader:
        waiting_job(workspace, "picky", "Unschedulable: 0/1 nodes are available: 1 node(s) didn't match")
        workspace.run(
            "kubectl", "delete", "pod", "--wait=false", "--grace-period=12", pod_of(workspace, "deleted")
        )
        name = pod_of(workspace, "drained")
        eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
        workspace.run(
            "kubectl",
            "create",
            "--raw",
            f"/api/v1/namespaces/default/pods/{name}/eviction",
            "-f-",
            input=eviction,
        )
        workspace.run("kubectl", "label", "node", "node1", "disk=ssd")
        status_when(workspace, lambda now: now["counts"]["failed"] == 4, "four failures")
        (workspace.path / "release.last").touch()
        leader.wait()
    return workspace


def test_each_end_has_its_cause(run):
    found = {
        step: (group["cause"], group["count"], " ".join(group["evidence"]))
        for step, group in failures_by_step(run).items()
    }
    expected = {
        "greedy": ("out_of_memory", "OOMKilled"),
        "filling": ("disk_full", "ephemeral local storage"),
        "deleted": ("cancelled", "its pod was deleted"),
        "drained": ("cancelled", "evicted from node1"),
    }
    assert found.keys() == expected.keys()
    for step, (cause, words) in expected.items():
        assert found[step][:2] == (cause, 1) and words in found[step][2], found[step]


def test_names_and_times_are_those_of_the_api(run):
    tasks = tasks_by_step(run)
    assert len(tasks) == 7
    for step, task in tasks.items():
        pod = run.pods[task.text("k8s.job.name")]
        names = [task.text(f"k8s.{kind}.name") for kind in ("pod", "namespace", "node")]
        assert names == [pod["metadata"]["name"], "default", "node1"] and task.text(attr.HOST) == "node1"
        end = pod["status"]["containerStatuses"][0]["state"]["terminated"]
        start_s, end_s = seconds(end["startedAt"]), seconds(end["finishedAt"])
        assert task.number(attr.BATCH_QUEUE_DURATION) == start_s - seconds(
            pod["metadata"]["creationTimestamp"]
        )
        if step in ("deleted", "drained"):  # They vanish between two looks.
            assert task.number(attr.BATCH_ELAPSED) == pytest.approx(end_s - start_s, abs=10)
            assert task.end_ns / NS_PER_S == pytest.approx(end_s, abs=10)
        else:
            assert task.number(attr.BATCH_ELAPSED) == end_s - start_s


def test_a_route_gives_the_node_selector_and_tolerations(run):
    spec = run.pods[tasks_by_step(run)["picky"].text(attr.BATCH_JOB_ID)]["spec"]
    assert spec["nodeSelector"] == {"disk": "ssd"}
    assert {"key": "dedicated", "operator": "Equal", "value": "genomics", "effect": "NoSchedule"} in spec[
        "tolerations"
    ]


def test_cost_counts_the_memory_that_toil_adds_to_each_pod(run):
    assert schedulers.held_by(run, "picky") == pytest.approx((0.3, 200e6 + 512 * MIB), rel=0.01)


def test_a_pod_that_is_deleted_at_once_keeps_its_duration_with_no_shared_recording(kubernetes, tmp_path):
    workspace = kubernetes.workspace()
    workspace.env["OTEL_WF_DIR"] = tmp_path
    body = "def root(job):\n open(os.environ['RELEASE'] + '.began', 'w').close(); time.sleep(200)"
    with running(workspace, *workspace.toil_command(body, *on_kubernetes(workspace)), status=1):
        status_when(
            workspace, lambda now: now["running"] and now["running"][0]["duration_s"] > 15, "15 s of work"
        )
        workspace.run("kubectl", "delete", "pod", "--all", "--force", "--grace-period=0")
    (row,) = workspace.json("tasks")
    assert (row["cause"], row["host"]) == ("cancelled", "node1") and row["duration_s"] > 14


def test_an_image_that_cannot_be_pulled_is_why_a_job_waits(kubernetes):
    workspace = kubernetes.workspace()
    # Nothing listens there. The rig's own image keeps Toil's commit in the name, and so Toil asks no registry.
    image = "127.0.0.1:9/" + (kubernetes.folder / "images").read_text().split()[0]
    command = workspace.toil_command("def root(job): pass", *on_kubernetes(workspace))
    with running(workspace, "env", f"TOIL_APPLIANCE_SELF={image}", *command, status=None) as leader:
        assert image in waiting_job(workspace, "root", "ImagePullBackOff")["why"]
        schedulers.kill_leader(leader)
    assert "the scheduler will not start job" in (workspace.path / "leader.log").read_text()
    workspace.run("kubectl", "delete", "job", "--all")


def test_a_quota_is_why_a_job_has_no_pod(kubernetes):
    workspace = kubernetes.workspace()
    workspace.run("kubectl", "create", "quota", "none", "--hard=pods=0")
    with running(workspace, *workspace.toil_command("def root(job): pass", *on_kubernetes(workspace))):
        try:
            waiting_job(workspace, "root", "FailedCreate: forbidden")
        finally:
            workspace.run("kubectl", "delete", "quota", "none")


def test_a_pods_log_tells_of_a_job_store_that_it_cannot_see(kubernetes):
    workspace = kubernetes.workspace()
    workspace.toil("def root(job): pass", "--batchSystem=kubernetes", status=1)
    (failure,) = workspace.json("why")
    assert failure["cause"] == "worker_not_started", failure


def test_a_pod_that_toil_gives_up_on_was_not_cancelled(kubernetes):
    workspace = kubernetes.workspace()
    options = (*on_kubernetes(workspace), "--kubernetesPodTimeout=5")
    workspace.toil("def root(job): pass", *options, env={"TOIL_AWS_SECRET_NAME": "absent"}, status=1)
    (failure,) = workspace.json("why")
    assert failure["cause"] == "worker_not_started" and "ContainerCreating" in " ".join(failure["evidence"])


def test_orphans(kubernetes):
    workspace = kubernetes.workspace()
    program = "kubectl --context=test --namespace=default delete job"
    schedulers.assert_orphans_are_named_and_removed(workspace, on_kubernetes(workspace), program)


def test_sizing(kubernetes):
    workspace = kubernetes.workspace()
    schedulers.assert_sizing_lowers_and_makes_good(workspace, on_kubernetes(workspace))


def test_doctor_asks_the_api(kubernetes):
    checks = kubernetes.workspace().json("doctor", "--batch-system=kubernetes")
    assert [each["status"] for each in checks if each["check"] == "scheduler"] == ["ok"]
