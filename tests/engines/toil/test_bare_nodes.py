"""Workers whose Python has Toil and no otel-wf."""

import shutil
import sys

import pytest

from tests.incidents import crashing
from tests.support.bare import bare_node, use_on_nodes
from tests.support.servers import need_root, program
from tests.support.workspace import BIN, Workspace

FLOW = """
import multiprocessing

def parse(job, reads):
    print("started", flush=True)
    job.fileStore.readGlobalFile(reads, "reads.txt")
    line = f"set -o pipefail; R=reads; cat $R.txt | {os.environ['TOOL']} 2> tool.log | sort > out"
    subprocess.run(["bash", "-c", line], check=True)

def root(job):
    assert sys.prefix == os.environ["NODE"], sys.prefix
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(subprocess.call, (["uname"],))
    subprocess.run(["bash", "-c", f"{os.environ['TOOL']} {os.environ['BAD']} > first; true"])
    job.addChildJobFn(parse, job.fileStore.writeGlobalFile(os.environ["BAD"]))
"""
PASSES_AND_FAILS = """
def root(job):
    job.addChildJobFn(fails)

def fails(job):
    raise KeyError("chrM")
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    return bare_node(tmp_path_factory.mktemp("node"))


@pytest.fixture(scope="module")
def runs(tmp_path_factory, node):
    """The same workflow with otel-wf on the node, and without."""
    workspaces = [Workspace(tmp_path_factory.mktemp("run")) for _ in range(2)]
    for workspace, programs in zip(workspaces, (BIN, node), strict=True):
        crashing.prepare(use_on_nodes(workspace, programs))
        env = {
            "NODE": programs.parent,
            "TOOL": workspace.path / "tools/crasher",
            "BAD": workspace.path / "data/bad.txt",
        }
        assert "otel-wf: warning" not in workspace.toil(FLOW, env=env, status="fail").stderr
    return workspaces


def test_a_bare_node_gives_the_same_spans_usage_causes_and_logs(runs):
    def seen(workspace):
        spans = [s for s in workspace.spans() if s.type in ("task", "subprocess") and "|" not in s.name]
        tasks = [
            (t["name"], t["status"], t["cpu_s"] > 0, t["peak_memory_bytes"] > 0)
            for t in workspace.json("tasks")
        ]
        why = sorted(
            (each["tasks"], each["cause"], each["program"], each["signal"]) for each in workspace.json("why")
        )
        return tasks, why, {span.name for span in spans} & {"root", "parse", "uname"}

    installed, bare = map(seen, runs)
    assert bare == installed and len(bare[2]) == 3
    assert bare[1] == [([name], "crash", "crasher", "SIGSEGV") for name in ("parse", "root")]
    assert "started" in runs[1].cli("logs", "parse").stdout
    assert "crasher: reading" in runs[1].cli("why").stdout  # From the log that the script names.


def test_a_bare_nodes_crash_replays_to_the_faulting_line(runs):
    workspace = runs[1]
    for name in ("store", "data"):
        shutil.rmtree(workspace.path / name)
    (incident,) = (each for each in workspace.json("incidents") if each["step"] == "parse")
    crashing.check_gdb_names_the_function(workspace, incident)


def test_a_cwl_tool_on_a_bare_node_is_recorded(workspace, node):
    pytest.importorskip("cwltool")
    crashing.prepare(use_on_nodes(workspace, node))
    assert crashing.run_cwl(workspace, "--no-container")["program"] == "crasher"


def test_a_node_that_can_write_and_execute_nowhere_else_is_recorded_and_left_clean(workspace, node):
    need_root("mounting")
    script = f"""#!/bin/sh
        exec {program("unshare")} --mount sh -ec '
        for place in /tmp /var/tmp /dev/shm; do mount --bind $place $place; mount -o remount,bind,noexec,ro $place; done
        mount --bind {workspace.path} {workspace.path}; mount -o remount,bind,noexec,rw {workspace.path}
        mount --bind {sys.prefix} {sys.prefix}; mount -o remount,bind,exec,ro {sys.prefix}
        cd {workspace.path}; exec {node}/python {node}/_toil_worker "$@"' sh "$@"
    """
    workspace.write("bin/_toil_worker", script).chmod(0o755)
    line = "sh -c 'kill -SEGV $$'; true"  # Only the grammar shows that the status is lost.
    body = f"def root(job): subprocess.run(['bash', '-c', {line!r}])"
    use_on_nodes(workspace, workspace.path / "bin").toil(body, "--coordinationDir", workspace.path / "tmp")
    (found,) = workspace.json("why")
    assert found["signal"] == "SIGSEGV"
    left = [path.read_bytes() for path in (workspace.path / "tmp").rglob("*") if path.is_file()]
    assert all(content.startswith(b"toil.bus.") for content in left)  # Toil's leader leaves its messages.


@pytest.mark.parametrize("fault", ["changed", pytest.param("no_answer", marks=pytest.mark.long)])
def test_where_the_bundle_cannot_load_jobs_run_and_are_rows_and_why_reads_toils_log(workspace, node, fault):
    spoil = "echo >> $file" if fault == "changed" else "rm $file; mkfifo $file"
    script = f'#!/bin/sh\nfor file in store/shared/otel-wf-bundle-*; do {spoil}; done\nexec {node}/_toil_worker "$@"\n'
    workspace.write("bin/_toil_worker", script).chmod(0o755)
    use_on_nodes(workspace, workspace.path / "bin")
    said = workspace.toil(PASSES_AND_FAILS, "--disableChaining=true", status="fail").stderr
    assert ("not the leader's file" if fault == "changed" else "the job store did not answer") in said
    assert said.count("its worker recorded nothing") == 1
    rows = [
        (task["step"], task["status"], task["duration_s"], task["cpu_s"]) for task in workspace.json("tasks")
    ]
    assert rows == [("root", "succeeded", None, None), ("fails", "failed", None, None)]
    (found,) = workspace.json("why")
    assert found["cause"] == "exception" and "KeyError: 'chrM'" in found["evidence"][0]
    assert "records are missing" in found["evidence"][1]
    for reader in ("status", "cost", "advise", "report", "samples"):
        assert "Traceback" not in workspace.cli(reader, status=None).stderr
