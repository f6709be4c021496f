"""Saving a failure's inputs: whatever the job does next, within the disk's room, and never in its way."""

import json
import os
import signal
import sys

import pytest

from otel_wf.conventions import attributes as attr
from otel_wf.incidents.manifest import read_manifest
from tests.support.servers import need_root, program
from tests.support.tasks import Ran
from tests.support.workspace import wait_for

BODY = r"""
import shutil, tempfile
LARGE = b"ACGT" * MIB

def tool(*paths, **how):
    return subprocess.run(["sh", "-c", "echo bad input >&2; exit 3", "sh", *paths], **how)

def task_removed_small():
    Path("in").write_text("small")
    done = tool("in")
    subprocess.run(["find", ".", "-type", "f", "-delete"])
    done.check_returncode()

def task_overwritten_small():
    Path("in").write_text("small")
    done = tool("in")
    Path("in").write_text("something else")
    done.check_returncode()

def task_removed_large():
    Path("in").write_bytes(LARGE)
    done = tool("in")
    os.remove("in")
    raise RuntimeError(f"sh exited with {done.returncode}")

def task_removed_by_rm():
    Path("in").write_bytes(LARGE)
    try:
        tool("in", check=True)
    finally:
        os.system("rm -f in")

def task_temporary_folder():
    with tempfile.TemporaryDirectory() as folder:
        for name in ("in", "in.fai"):
            Path(folder, name).write_bytes(LARGE)
        tool(folder + "/in", check=True, stderr=subprocess.PIPE)

def task_gone():
    Path("in").write_bytes(LARGE)
    done = tool("in")
    subprocess.run(["find", ".", "-type", "f", "-delete"])
    done.check_returncode()

def task_changed():
    Path("in").write_bytes(LARGE)
    done = tool("in")
    Path("in").write_text("something else")
    done.check_returncode()

def task_killed():
    Path("in").write_bytes(LARGE)
    done = subprocess.run(python("import os; os.kill(os.getpid(), 9)") + ["in"])
    Path("in").write_text("something else")
    done.check_returncode()

def task_sparse():
    with open("in", "wb") as file:
        file.write(b"start")
        file.seek(200 * MIB)
        file.write(b"middle")
        file.truncate(400 * MIB)
    tool("in", check=True)

def task_many():
    for number in range(5000):
        Path(f"s{number}.vcf").touch()
    tool(*(f"s{number}.vcf" for number in range(2500)), check=True)

def task_healthy():
    Path("in").write_bytes(LARGE)
    tool("in")
    os.remove("in")
    for stop in (subprocess.Popen.kill, subprocess.Popen.terminate, lambda p: os.system(f"kill -9 {p.pid}")):
        stop(server := subprocess.Popen(["sleep", "60"]))
        server.wait()
    subprocess.run(["timeout", "-s", "KILL", "0.1", "sleep", "60"])
"""
LARGE = b"ACGT" * 2**20


@pytest.fixture(scope="module")
def ran(module_workspace):
    return Ran(module_workspace, BODY)


def inputs_of(ran, name):
    """By file name: the state, and the saved copy."""
    home = ran.workspace.recording().folder.incidents / ran.tasks[name].text(attr.INCIDENT_ID)
    return {
        os.path.basename(e.path): (e.state, e.stored and home / e.stored) for e in read_manifest(home).inputs
    }


@pytest.mark.parametrize(
    "name",
    ["removed_small", "overwritten_small", "removed_large", "removed_by_rm", "temporary_folder", "killed"],
)
def test_an_input_that_the_job_gets_rid_of_before_it_raises_is_saved(ran, name):
    state, copy = inputs_of(ran, name)["in"]
    assert (state, copy.read_bytes()) == ("copied", b"small" if name.endswith("small") else LARGE)


def test_an_index_goes_with_its_file_and_the_replay_is_the_same(ran):
    assert set(inputs_of(ran, "temporary_folder")) == {"in", "in.fai"}
    name = ran.tasks["temporary_folder"].text(attr.INCIDENT_ID)
    assert "The same failure as in the run: exit 3.\n" in ran.workspace.cli("replay", name, status=3).stderr


def test_what_could_not_be_kept_is_listed_as_gone_or_changed(ran):
    assert inputs_of(ran, "gone") == {"in": ("missing", None)}
    assert inputs_of(ran, "changed")["in"][0] == "changed"


def test_holes_stay_holes_in_the_incident_the_replay_and_an_opened_pack(ran):
    name, workspace = ran.tasks["sparse"].text(attr.INCIDENT_ID), ran.workspace
    workspace.cli("pack", name, "-o", "sparse.tar.gz")
    workspace.cli("replay", "sparse.tar.gz", "--no-run", "--dir=sparse")
    for copy in (inputs_of(ran, "sparse")["in"][1], workspace.path / "sparse/work/in"):
        assert copy.stat().st_blocks * 512 < 2**16
        workspace.run("cmp", copy, "task_sparse/in")


def test_thousands_of_arguments_are_all_saved_and_the_rest_of_a_large_folder_is_not(ran):
    assert set(inputs_of(ran, "many")) == {f"s{number}.vcf" for number in range(2500)}


def test_failures_that_the_job_deals_with_leave_no_incident_and_no_copy(ran):
    ran.passed("healthy")
    assert not ran.below("healthy", "export") and all(
        c.flag(attr.HANDLED) for c in ran.below("healthy") if c.failed
    )
    assert not list(ran.workspace.recording().folder.incidents.glob(".work/*"))


def test_a_dead_mount_holds_up_neither_a_command_nor_the_end_of_its_task(workspace):
    need_root("mounting a file system that never answers")
    body = """
    import ctypes
    def task_dead():
        os.mkdir("dead")
        for place in ("dead", "../dead"):
            options = f"fd={os.open('/dev/fuse', os.O_RDWR)},rootmode=40000,user_id=0,group_id=0"
            assert ctypes.CDLL(None).mount(b"dead", place.encode(), b"fuse", 0, options.encode()) == 0
        os.symlink("../dead/x", "link")
        Path("in").write_text("mine")
        for path in ("dead/x", "../dead/x", "link"):
            subprocess.run(["true", path], check=True)
            subprocess.run(["false", path])
            try:
                subprocess.run(["cat", path], timeout=0.2)
            except subprocess.TimeoutExpired:
                print("timed out", flush=True)
        ctypes.CDLL(None).umount2(b"dead", 2)
        os.remove("link")
        subprocess.run(["cat", "in", "../dead/x"], timeout=0.2)
    """
    (workspace.path / "dead").mkdir()
    workspace.prefix = [program("unshare"), "--mount"]
    ran = Ran(workspace, body)
    assert ran.output.stdout.count("timed out") == 3
    assert inputs_of(ran, "dead")["in"][1].read_text() == "mine"
    assert (
        "a file system gave no answer"
        in workspace.cli("replay", ran.tasks["dead"].text(attr.INCIDENT_ID), "--no-run").stderr
    )


@pytest.mark.parametrize("channel", ["folder", "job_store"])
def test_a_copy_leaves_a_retry_its_room(workspace, channel):
    body = """
    import glob, json
    def root(job):
        if os.environ["CHANNEL"] == "job_store":
            (info,) = glob.glob(os.environ["OTEL_WF_DIR"] + "/*/run.json")
            text = open(info).read()
            open(info, "w").write(text.replace(json.loads(text)["marker"], "other"))
        with job.fileStore.writeGlobalFileStream() as (file, reads):
            file.write(os.urandom(20 * 2**20))
        job.addChildJobFn(sort, reads, disk="1M", memory="210M")

    def sort(job, reads):
        path, tried = job.fileStore.readGlobalFile(reads, symlink=True), os.environ["TRIED"]
        subprocess.run(["sh", "-c", f"[ -e {tried} ] || {{ touch {tried}; kill -SEGV $$; }}; cp $0 out", path], check=True)
    """
    (small := workspace.path / "small").mkdir()
    script = 'mount -t tmpfs -o size=50m tmpfs small && "$@" && cp -a small/runs .otel-wf'
    workspace.prefix = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    env = {"OTEL_WF_DIR": small / "runs", "TRIED": workspace.path / "tried", "CHANNEL": channel}
    workspace.toil(
        body, "--retryCount=1", "--defaultDisk=1M", f"--workDir={small}", store="small/store", env=env
    )
    workspace.prefix = []
    (incident,) = workspace.json("incidents")
    assert (incident["inputs"], incident["saved_inputs"]) == (1, 0)
    assert (
        "at most a quarter of the free disk space"
        in workspace.cli("replay", incident["id"], "--no-run").stderr
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("way", ["exec", "task"])
def test_a_signal_ends_a_copy_and_leaves_the_cause_and_no_part_of_a_file(workspace, way, number):
    with (workspace.path / "reads").open("wb") as file:
        file.truncate(2**40)  # Its copy would outlast the test's time limit.
    crash = ["sh", "-c", "kill -SEGV $$", "reads"]
    in_python = f"import otel_wf, subprocess\nwith otel_wf.task('a'): subprocess.run({crash}, check=True)"
    command = ["otel-wf", "exec", "--", *crash] if way == "exec" else [sys.executable, "-c", in_python]
    with workspace.start(*command, env={"OTEL_WF_EXPORT_LIMIT": "2Ti"}) as process:
        wait_for(
            lambda: any(
                json.loads(p.read_text())["inputs"]
                for p in workspace.path.glob(".otel-wf/*/incidents/*/manifest.json")
            ),
            "the copy to begin",
        )
        process.send_signal(number)
        process.communicate()
    (incident,) = workspace.json("incidents")
    assert (incident["cause"], incident["inputs"], incident["saved_inputs"]) == ("crash", 1, 0)
    assert [(each["cause"], each["incident"]) for each in workspace.json("why")] == [
        ("crash", incident["id"])
    ]
    assert max(path.stat().st_size for path in workspace.path.glob(".otel-wf/**/*")) < 2**20
