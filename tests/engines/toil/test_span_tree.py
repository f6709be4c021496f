"""One Python workflow with a bit of everything, under each way that Toil can run it."""

import pytest

from otel_wf.base.units import MIB
from otel_wf.conventions import attributes as attr
from tests.support.trees import assert_whole, linked, outline
from tests.support.workspace import Workspace

pytestmark = pytest.mark.core

BODY = """
def root(job):
    with open("big", "wb") as file:
        file.write(bytes(2 << 20))
    big = job.fileStore.writeGlobalFile("big")
    with job.fileStore.writeGlobalFileStream() as (stream, small):
        stream.write(b"12345")
    left = job.addChildJobFn(shard, big, small, name="shard left")
    left.addChildJobFn(chained)
    job.addChildJobFn(flaky, small, os.environ["MARK"])
    return job.addFollowOnJobFn(gather, left.rv()).rv()

def shard(job, big, small):
    job.fileStore.readGlobalFile(big)
    path = job.fileStore.readGlobalFile(big)
    with job.fileStore.readGlobalFileStream(small) as stream:
        stream.read()
    return int(subprocess.check_output(["wc", "-c", path]).split()[0])

def chained(job):
    pass

def flaky(job, small, mark):
    job.fileStore.readGlobalFile(small, "five.txt")
    if not os.path.exists(mark):
        open(mark, "w").close()
        raise ValueError("first try")

def gather(job, size):
    return size
"""


def run(workspace, *options):
    done = workspace.toil(BODY, "--retryCount=1", *options, env={"MARK": workspace.path / "mark"})
    assert done.stdout.strip() == str(2 * MIB)
    assert_whole(workspace.recording())
    return done


@pytest.fixture(scope="module")
def done(module_workspace):
    return run(module_workspace, "--caching=false")


def named(workspace, name):
    return [span for span in workspace.spans() if span.name == name]


def certain(spans):
    """Leave out the small transfers that have a span only because a busy machine made them slow."""
    small = [s for s in spans if s.type == "transfer" and (s.integer(attr.TRANSFER_SIZE) or 0) < MIB]
    return [span for span in spans if span not in small or span.duration_s < 0.5]


def test_the_tree_is_as_designed(module_workspace, done):
    assert outline(certain(module_workspace.spans())) == [
        "run flow",
        "  job flaky !",
        "    flaky !",
        "      export inputs",
        "    queue",
        "  job flaky",
        "    flaky",
        "    queue",
        "  job gather",
        "    gather",
        "    queue",
        "  job root",
        "    queue",
        "    root",
        "      write file",
        "  job shard left",
        "    chained",
        "    queue",
        "    shard left",
        "      read file",
        "      read file",
        "      wc",
        "  start flow",
    ]


def test_jobs_link_to_what_they_waited_for_and_to_the_attempt_before(module_workspace, done):
    (root,), (shard,), (gather,) = (
        named(module_workspace, f"job {n}") for n in ("root", "shard left", "gather")
    )
    failed, retried = named(module_workspace, "job flaky")
    assert linked(shard, "depends_on") == {root.span_id}
    assert linked(gather, "depends_on") == {shard.span_id, retried.span_id}
    assert linked(retried, "retry_of") == {failed.span_id}


def test_a_failed_task_has_its_exception_and_the_files_it_accessed(module_workspace, done):
    failed, retried = named(module_workspace, "flaky")
    assert (failed.text(attr.EXCEPTION_TYPE), failed.text(attr.EXCEPTION_MESSAGE)) == (
        "ValueError",
        "first try",
    )
    assert [event.name for event in failed.events] == ["exception"]
    assert failed.texts(attr.TASK_FILES)[0].endswith("/five.txt")
    assert (failed.integer(attr.JOB_ATTEMPT), retried.integer(attr.JOB_ATTEMPT)) == (1, 2)
    (entry,) = module_workspace.json("why")
    assert (entry["step"], entry["count"], entry["recovered"]) == ("flaky", 1, 1)


def test_input_size_counts_each_file_once_and_streams_too(module_workspace, done):
    rows = {row["name"]: row for row in module_workspace.json("tasks")}
    assert (rows["shard left"]["step"], rows["shard left"]["input_bytes"]) == ("shard", 2 * MIB + 5)
    assert (rows["chained"]["input_bytes"], rows["chained"]["queue_s"]) == (0, None)
    assert rows["shard left"]["queue_s"] > 0 and rows["shard left"]["requested_memory_bytes"] == 200_000_000


def test_the_run_ends_with_its_ids_and_the_next_step(module_workspace, done):
    (entry,) = module_workspace.json("runs")
    assert (entry["workflow"], entry["status"]) == ("flow", "succeeded")
    assert [line for line in done.stderr.splitlines() if line.startswith("otel-wf:")] == [
        f"otel-wf: run {entry['id']} succeeded; trace {entry['trace_id']}",
        f"otel-wf: next: otel-wf why {entry['id']}",
        f"otel-wf: next: otel-wf report {entry['id']}",
    ]


def test_toils_line_about_a_failed_job_leaves_out_our_long_argument(done):
    (line,) = (line for line in done.stderr.splitlines() if "Got exit code 1" in line)
    assert "_toil_worker flaky" in line and "--context" not in line


def test_the_recording_is_its_owners_alone(module_workspace, done):
    folder = module_workspace.recording().folder.path
    assert folder.stat().st_mode & 0o077 == 0
    assert (folder.parent / ".gitignore").read_text() == "*\n"


@pytest.mark.parametrize(
    "options", [("--caching=true", "--disableChaining=true"), ("--debugWorker",)], ids=" ".join
)
def test_other_modes_give_the_same_tasks_once_each(module_workspace, done, tmp_path, options):
    def essence(workspace):
        rows = workspace.json("tasks")
        commands = [span.name for span in certain(workspace.spans("subprocess", "transfer"))]
        return sorted((r["name"], r["input_bytes"]) for r in rows if r["status"] == "succeeded"), sorted(
            commands
        )

    (tmp_path / "mark").touch()  # Under --debugWorker, Toil fails every job after the first failure.
    run(other := Workspace(tmp_path), *options)
    assert essence(other) == essence(module_workspace)


def test_pdb_works_under_debug_worker(workspace):
    body = "def root(job):\n    answer = 6 * 7\n    breakpoint()\n    return 'went on'"
    done = workspace.toil(body, "--debugWorker", input="p answer\nc\n")
    assert "(Pdb) 42" in done.stdout and "went on" in done.stdout
    assert [task.status for task in workspace.recording().tasks()] == ["succeeded"]
