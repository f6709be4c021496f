"""Real Toil workflows through the real collector into Jaeger, Prometheus and Alertmanager."""

import math
import os
import signal
import time
from collections import Counter

import pytest

from otel_wf.conventions import attributes as attr, metrics, spans as kinds
from otel_wf.recording.selection import Selection
from otel_wf.recording.stored import spans_in
from otel_wf.recording.writer import spans_frame
from tests.backends.dashboards import BOARDS, OF_METRICS, PANELS, Viewer
from tests.backends.stack import running_stack
from tests.support.servers import free_port
from tests.support.watched import NAME_THE_WATCHER, WAIT_UNTIL_SEEN
from tests.support.workspace import Workspace, wait_for

# A job waits in hold() until the test lets it go, so the test sees it running however slow the machine is.
HOLD = """
def hold(until="go"):
    folder = os.environ["TEST_FOLDER"]
    open(folder + "/holding", "w").close()
    while not {until, "go"} & set(os.listdir(folder)):
        time.sleep(0.1)
"""
FAILING = """
def root(job):
    job.addChildJobFn(index, memory="1G", cores=1).addChildJobFn(align, memory="2G", cores=1)
    job.addChildJobFn(count, memory="1G", cores=1)

def index(job):
    with open(job.fileStore.getLocalTempFile(), "wb") as scratch:
        scratch.write(bytes(2**20))
    hold()

def count(job):
    hold()
    subprocess.run(["wc", "-c", sys.executable], check=True)

def align(job):
    subprocess.run([sys.executable, "-c", "import ctypes; ctypes.string_at(0)"], check=True)
"""
HEALTHY = """
def root(job):
    assert subprocess.run(["grep", "nothing", "/dev/null"]).returncode == 1
    job.addChildJobFn(wait, memory="1G", cores=1).addChildJobFn(last, memory="2G", cores=1)

def wait(job):
    hold("down")

def last(job):
    hold()
"""
RESTARTED = """
def root(job):
    job.addChildJobFn(flaky, memory="1G")

def flaky(job):
    subprocess.run(["test", "-e", os.environ["TEST_FOLDER"] + "/mended"], check=True)
"""
NO_COMMAND_TO_BLAME = """
def root(job):
    job.addChildJobFn(killed)
    job.addChildJobFn(raises)

def killed(job):
    os.kill(os.getpid(), signal.SIGKILL)

def raises(job):
    raise ValueError("no reads")
"""
# No test machine has one. test_collector.py covers these on a made-up run.
NEED_AN_ACCELERATOR = {("cluster", "Accelerators held"), ("cluster", "GPUs busy")}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    servers = "jaeger", "alertmanager", "prometheus", "collector"
    with running_stack(tmp_path_factory.mktemp("stack"), *servers) as stack:
        yield stack


def run_held(stack, folder, body, meanwhile):
    """Run a workflow, and call meanwhile(workspace) while one of its jobs is held."""
    workspace = Workspace(folder)
    env = {"TOIL_OTEL_ENDPOINT": stack.url("http"), "OTEL_METRIC_EXPORT_INTERVAL": 500, "TEST_FOLDER": folder}
    command = workspace.toil_command(HOLD + body, "--defaultMemory=500M", "--maxCores=1")
    with (
        open(folder / "leader.log", "w") as log,
        workspace.start(*command, env=env, stdout=log, stderr=log) as leader,
    ):
        try:
            wait_for(lambda: (folder / "holding").exists() or leader.poll() is not None, "the job to start")
            assert leader.poll() is None, (folder / "leader.log").read_text()[-4000:]
            meanwhile(workspace)
        finally:
            (folder / "go").touch()
    stack.wait_for_end(workspace.recording().info.id)
    return workspace, leader.returncode


@pytest.fixture(scope="module")
def healthy(stack, tmp_path_factory):
    def interrupt_the_collector(workspace):
        (marker,) = wait_for(lambda: workspace.spans(kinds.MARKER), "the marker")
        wait_for(lambda: stack.jaeger.trace(marker.trace_id), "the first spans in Jaeger")
        stack.stop("collector", kill=True)
        (workspace.path / "down").touch()
        wait_for(
            lambda: any(job.text(attr.STEP) == "wait" and job.end_ns for job in workspace.spans(kinds.JOB)),
            "a job to end while the collector is down",
        )
        stack.start("collector")

    workspace, status = run_held(stack, tmp_path_factory.mktemp("healthy"), HEALTHY, interrupt_the_collector)
    assert status == 0
    return workspace


@pytest.fixture(scope="module")
def failing(stack, tmp_path_factory):
    def watch(workspace):
        run = f'wf_run_id="{workspace.recording().info.id}", wf_step_name=~"index|count"'
        # There is one core, so one of the two runs while the other waits.
        wait_for(lambda: stack.query(f"wf_job_queue_wait_seconds{{{run}}} > 0"), "the other's wait")
        wait_for(lambda: stack.query(f"wf_task_memory_usage_bytes{{{run}}} > 0"), "one's memory")
        wait_for(lambda: stack.query(f"rate(wf_task_cpu_time_seconds_total{{{run}}}[1m])"), "its CPU time")

    workspace, status = run_held(stack, tmp_path_factory.mktemp("failing"), FAILING, watch)
    assert status != 0
    return workspace


@pytest.fixture(scope="module")
def viewer(stack, failing):
    return Viewer(stack, run=failing.recording().info.id)


def test_killing_the_collector_in_mid_run_loses_no_span(stack, healthy):
    recording = healthy.recording()
    assert {task.step for task in recording.tasks()} == {"root", "wait", "last"}
    assert stack.wait_for_trace(recording).keys() == {span.span_id for span in recording.spans()}


def test_the_trace_is_in_jaeger_with_its_links_and_attributes(stack, failing):
    found = stack.wait_for_trace(failing.recording())
    (crash,) = (span for span in failing.spans(kinds.SUBPROCESS) if span.failed)
    tags = found[crash.span_id]["tags"]
    assert (tags["error"], tags[attr.CAUSE], tags[attr.SIGNAL]) == (True, "crash", "SIGSEGV")
    assert tags[attr.INCIDENT_ID] in tags[attr.INCIDENT_REPLAY]
    links = [(span, link) for span in failing.spans() for link in span.links]
    assert {link.type for _, link in links} >= {kinds.DEPENDS_ON, kinds.EXPORTED_BY}
    for span, link in links:
        assert link.span_id in {reference["spanID"] for reference in found[span.span_id]["references"]}


def test_every_variable_offers_choices(viewer, failing):
    info = failing.recording().info
    expected = {"workflow": {info.workflow}, "run": {info.id}, "step": {"root", "index", "count", "align"}}
    for board in BOARDS.values():
        offered = {
            v["name"]: set(viewer.options(v)) for v in board["templating"]["list"] if v["type"] == "query"
        }
        assert offered.keys() == expected.keys()
        assert all(expected[name] <= offered[name] for name in expected), offered


@pytest.mark.parametrize("key", sorted(OF_METRICS - NEED_AN_ACCELERATOR), ids=": ".join)
def test_every_query_of_a_panel_returns_data(viewer, key):
    for target in (each for each in PANELS[key]["targets"] if "wf_cost_gpus" not in each["expr"]):
        values = [value for _, values in viewer.series(target) for value in values]
        assert values and all(map(math.isfinite, values)), target["expr"]


def test_totals_agree_with_the_task_table_long_after_the_run(stack, failing):
    tasks = failing.json("tasks")
    viewer = Viewer(stack, later_s=86400, run=failing.recording().info.id)

    def total(column):
        return pytest.approx(sum(task[column] for task in tasks if task[column] is not None))

    statuses = Counter(task["status"] for task in tasks)
    (run,) = viewer.table("runs", "Runs")
    assert (run["Succeeded"], run["Failed"]) == (statuses["succeeded"], statuses["failed"]) == (3, 1)
    assert run["Trace"] == tasks[0]["trace_id"]
    assert viewer.number("failures", "Failed tasks") == 1
    assert viewer.number("resources", "CPU time") == total("cpu_s")
    assert viewer.number("resources", "Read") == total("read_bytes")
    assert viewer.number("resources", "Written") == total("written_bytes")
    times = viewer.table("resources", "Time, IO and disk by step")
    assert sum(row["Total duration"] for row in times) == total("duration_s")
    memory = viewer.table("resources", "Memory by step")
    assert {row["Step"]: (row["Highest peak"], row["Largest request"]) for row in memory} == {
        task["step"]: (task["peak_memory_bytes"], task["requested_memory_bytes"]) for task in tasks
    }
    assert sum(viewer.bars("resources", "Tasks by peak memory").values()) == len(tasks)
    (partition,) = viewer.table("cluster", "Partitions")
    assert (partition["Partition"], partition["Total time queued"]) == (metrics.NONE, total("queue_s"))


def test_choosing_a_step_narrows_the_totals(stack, failing):
    viewer = Viewer(stack, run=failing.recording().info.id, step="count")
    assert [viewer.number("runs", title) for title in ("Tasks succeeded", "Tasks failed")] == [1, 0]


def test_the_incident_table_leads_to_the_replay_and_the_trace(viewer, failing):
    (crash,) = (span for span in failing.spans(kinds.SUBPROCESS) if span.failed)
    (row,) = viewer.table("failures", "Recent incidents")
    assert (row["Step"], row["Cause"], row["Count"], row["Trace"]) == ("align", "crash", 1, crash.trace_id)
    assert row["Replay"] == crash.text(attr.INCIDENT_REPLAY)


def test_an_exemplar_points_at_a_span_in_jaeger(stack, failing):
    recording = failing.recording()
    viewer, in_jaeger = Viewer(stack, run=recording.info.id), stack.wait_for_trace(recording).keys()
    for board, title, tasks in [
        ("resources", "Duration of tasks", recording.tasks()),
        ("resources", "Peak memory of tasks", recording.tasks()),
        ("failures", "Failures over time", recording.tasks(failed_only=True)),
    ]:
        span_ids = {exemplar["labels"]["span_id"] for exemplar in viewer.exemplars(board, title)}
        assert span_ids == {task.id for task in tasks} <= in_jaeger


def test_the_task_table_has_the_failed_task_with_its_replay(viewer, failing):
    rows = {row["Step"]: row for row in viewer.table("tasks", "Tasks")}
    for task in failing.json("tasks"):
        shown = [
            rows[task["step"]][name] or None for name in ("Sample", "Host", "Peak memory", "Request", "Cause")
        ]
        assert shown == [
            task[name] for name in ("name", "host", "peak_memory_bytes", "requested_memory_bytes", "cause")
        ]
    failing.run("sh", "-c", rows["align"]["Replay"], status=128 + 11)


def test_counters_stay_right_across_a_restart_and_a_second_send(stack, workspace):
    env = {"TOIL_OTEL_ENDPOINT": stack.url("http"), "TEST_FOLDER": workspace.path}
    workspace.toil(RESTARTED, env=env, status="fail")
    (workspace.path / "mended").touch()
    workspace.toil(RESTARTED, "--restart", env=env)
    sent_s = time.time()
    workspace.cli("send", "--endpoint", stack.url("http"))
    run_id = workspace.recording().info.id
    run = f'{{wf_run_id="{run_id}"}}'
    wait_for(lambda: stack.query(f"wf_run_heartbeat_seconds{run} > {sent_s}"), "the late metrics")

    viewer = Viewer(stack, run=run_id)
    (row,) = viewer.table("runs", "Runs")
    assert (row["Succeeded"], row["Failed"]) == (2, 1)
    cpu_s = sum(task["cpu_s"] for task in workspace.json("tasks"))
    assert viewer.number("resources", "CPU time") == pytest.approx(cpu_s)
    for counter in "wf_task_finished_total", "wf_task_cpu_time_seconds_total", "wf_subprocess_failures_total":
        assert {resets for _, resets in stack.query(f"resets({counter}{run}[1h])")} == {0}


def test_a_late_send_shows_old_failures_and_raises_no_alert(stack, workspace):
    workspace.write(
        "tasks.csv",
        """\
        step,status,start_time,duration_s
        timed,failed,1700000000,60
        untimed,failed,,
        """,
    )
    workspace.cli("import", "tasks.csv")
    workspace.cli("send", "--endpoint", stack.url("http"))
    run_id = workspace.recording().info.id
    stack.wait_for_end(run_id)
    viewer = Viewer(stack, run=run_id)
    assert viewer.number("failures", "Failed tasks") == 2
    assert viewer.series(PANELS["resources", "CPU time"]["targets"][0]) == []  # Not measured, so not 0.
    assert stack.alerts_of(run_id) == []


def test_a_killed_worker_and_an_exception_have_their_own_alerts(stack, workspace):
    workspace.toil(NO_COMMAND_TO_BLAME, env={"TOIL_OTEL_ENDPOINT": stack.url("http")}, status="fail")
    run_id = workspace.recording().info.id
    assert stack.alerts_of(run_id) == ["WorkflowJobLost", "WorkflowRunFailed", "WorkflowTaskFailed"]


def test_a_hidden_crash_in_a_run_that_passes_has_its_own_alert(stack, workspace):
    body = f"""
    def root(job):
        {NAME_THE_WATCHER}
        subprocess.run(["bash", "-c", "sh -c '{WAIT_UNTIL_SEEN}; kill -SEGV $$' | sort"], check=True)
    """
    workspace.toil(body, env={"TOIL_OTEL_ENDPOINT": stack.url("http")})
    run_id = workspace.recording().info.id
    assert stack.alerts_of(run_id) == ["WorkflowHiddenCrash"]


@pytest.mark.parametrize("stop", [os.kill, os.killpg])
def test_a_run_that_is_stopped_by_sigterm_raises_no_alert(stack, workspace, stop):
    command = workspace.toil_command(
        "def root(job): subprocess.run('touch $0; sleep 600'.replace('$0', os.environ['BEGUN']), shell=True, check=True)"
    )
    env = {"TOIL_OTEL_ENDPOINT": stack.url("http"), "BEGUN": workspace.path / "begun"}
    with workspace.start(*command, env=env, start_new_session=True) as leader:
        wait_for((workspace.path / "begun").exists, "the command")
        stop(leader.pid, signal.SIGTERM)
        leader.communicate()
    run_id = workspace.recording().info.id
    stack.wait_for_end(run_id)
    assert {task.cause for task in workspace.recording().tasks()} == {"cancelled"}
    assert stack.query(f'wf_failure_latest_seconds{{wf_run_id="{run_id}"}}') == []


def test_a_failure_while_the_collector_was_down_alerts_when_it_is_sent_however_late(stack, workspace):
    down = {"TOIL_OTEL_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    workspace.toil("def root(job): subprocess.run(['ls', '/no/such'], check=True)", env=down, status="fail")
    for path in workspace.recording().folder.records("spans"):  # As if it had been two days ago.
        ago_ns, spans = 2 * 86400 * 10**9, spans_in(path, Selection())
        path.write_bytes(
            spans_frame([s._replace(start_ns=s.start_ns - ago_ns, end_ns=s.end_ns - ago_ns) for s in spans])
        )
    workspace.cli("send", "--endpoint", stack.url("http"))
    assert stack.alerts_of(workspace.recording().info.id) == [
        "WorkflowRunFailed",
        "WorkflowSubprocessFailed",
    ]


def test_logs_pass_through_the_collector_when_it_has_a_store_for_them(stack, failing, receiver, tmp_path):
    assert "takes no logs" in (failing.path / "leader.log").read_text()
    with running_stack(tmp_path, "collector", logs_url=receiver.url) as other:
        failing.cli("send", "--endpoint", f"grpc://127.0.0.1:{other.port['grpc']}")
        (record,) = wait_for(lambda: receiver.logs, "the job's log")
    (job,) = (span for span in failing.spans(kinds.JOB) if span.failed)
    assert (record.trace_id.hex(), record.span_id.hex()) == job.ref and "SIGSEGV" in record.body.string_value


def test_one_failure_reaches_the_webhook_and_a_healthy_run_fires_nothing(stack, healthy, failing):
    info = failing.recording().info
    (crash,) = (span for span in failing.spans(kinds.SUBPROCESS) if span.failed)
    wanted = {info.id, "subprocess"}
    alert, *_ = wait_for(
        lambda: [a for a in stack.alerts if wanted <= {*a["labels"].values()}], "the webhook"
    )
    labels, annotations = alert["labels"], alert["annotations"]
    assert (alert["status"], labels["alertname"]) == ("firing", "WorkflowSubprocessFailed")
    assert annotations["summary"] == (
        f"{crash.text(attr.FAILED_PROGRAM)} failed (crash) in step align of {info.workflow}"
    )
    assert annotations["trace"].endswith(f"/trace/{crash.trace_id}")
    failing.run("sh", "-c", annotations["replay"], status=128 + 11)
    assert "SIGSEGV" in failing.run("sh", "-c", annotations["why"], status=None).stdout
    assert stack.alerts_of(info.id) == ["WorkflowRunFailed", "WorkflowSubprocessFailed"]
    assert failing.spans(kinds.RUN)[0].text(attr.CAUSE) == "crash"
    assert stack.alerts_of(healthy.recording().info.id) == []
