"""A worker that cannot see the run's folder sends its incident through the job store."""

import shutil

from tests.incidents import crashing

FLOW = """
import glob, json

def parse(job, reads):
    job.fileStore.readGlobalFile(reads, "genome.idx")
    with open("out.txt", "w") as out:
        subprocess.run([{here!r} + "/tools/crasher", "-x", "genome"], stdout=out, check=True)

def root(job):
    # From here on, workers take the folder for another one at the same path.
    (info,) = glob.glob({here!r} + "/.otel-wf/*/run.json")
    text = open(info).read()
    open(info, "w").write(text.replace(json.loads(text)["marker"], "other"))
    for name in ("good", "bad"):
        job.addChildJobFn(parse, job.fileStore.writeGlobalFile({here!r} + f"/data/{{name}}.txt"))
"""


def test_a_relayed_incident_from_a_linked_work_folder_replays(workspace):
    crashing.prepare(workspace)
    (workspace.path / "scratch").symlink_to("tmp")
    flow = FLOW.format(here=str(workspace.path))
    workspace.toil(flow, f"--workDir={workspace.path}/scratch", status="fail")
    (failed,) = workspace.recording().task_spans(failed_only=True)
    assert failed.text("wf.worker.channel") == "job_store"
    left_in_store = [path for path in (workspace.path / "store").rglob("*") if path.is_file()]
    assert not any(b'"launches"' in path.read_bytes() for path in left_in_store)
    for name in ("store", "data"):
        shutil.rmtree(workspace.path / name)
    (incident,) = workspace.json("incidents")
    crashing.check_pack_replays_elsewhere(workspace, incident)


SLOW_STORE = """
import contextlib, glob, json
from otel_wf.engines.toil.mailbox import _Folder

def slowly(mailbox, deliver, take=_Folder.take):
    time.sleep(4)
    return take(mailbox, deliver)

_Folder.take = slowly
RUNS = os.environ["OTEL_WF_DIR"]

def unheard(job):
    subprocess.run(["sh", "-c", "kill -SEGV $$"], check=True)

def is_heard():
    workers = [p for p in glob.glob(RUNS + "/*/journals/*.journal") if "leader" not in os.path.basename(p)]
    with contextlib.suppress(FileNotFoundError):  # The leader has just folded another job's.
        return any("half_heard" in open(path).read() for path in workers)

def half_heard(job):
    while not is_heard():
        time.sleep(0.05)
    unheard(job)

def outlast(job):
    while len(glob.glob(RUNS + "/*/incidents/*/manifest.json")) < 2:
        time.sleep(0.05)

def root(job):
    (info,) = glob.glob(RUNS + "/*/run.json")
    text = open(info).read()
    open(info, "w").write(text.replace(json.loads(text)["marker"], "other"))
    for body in (unheard, half_heard, outlast):
        job.addChildJobFn(body, cores=0.1)
"""


def test_a_worker_whose_records_are_still_in_the_store_is_not_taken_for_killed(workspace):
    workspace.toil(SLOW_STORE, status="fail", env={"OTEL_WF_DIR": workspace.path / ".otel-wf"})
    expected = [("half_heard", "crash", "SIGSEGV"), ("unheard", "crash", "SIGSEGV")]
    assert sorted((i["task"], i["cause"], i["signal"]) for i in workspace.json("incidents")) == expected
    assert [job.text("error.type") for job in workspace.spans("job") if job.failed] == ["crash"] * 2
