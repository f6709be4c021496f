"""After a full disk or a torn file, readers give the right cause and say what is missing."""

import json
import time

import pytest

from otel_wf.conventions import attributes as attr
from tests.support.leader import run_jobs, start_session, worker_lines, write_journal
from tests.support.servers import program

READERS = ("status", "why", "tasks", "cost", "advise", "report", "logs", "incidents")


def on_a_small_disk(workspace, body, status):
    """The recording is copied out afterwards, as it stands on the disk."""
    (workspace.path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=20m none disk && "$@"; s=$?; cp -a disk/runs .otel-wf; exit $s'
    workspace.prefix = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    env = {"OTEL_WF_STRICT": None, "OTEL_WF_DIR": "disk/runs", "OUT": workspace.path / "disk/out.bam"}
    done = workspace.toil(body, "--disableChaining=true", env=env, status=status)
    workspace.prefix = []
    return done


@pytest.mark.core
def test_a_job_that_fills_the_recordings_disk_has_that_cause(workspace):
    body = 'def root(job): subprocess.run("head -c 100000000 /dev/zero > $OUT", shell=True, check=True)'
    assert "disk_full" in on_a_small_disk(workspace, body, 1).stderr
    (failure,) = workspace.json("why")
    assert failure["cause"] == "disk_full" and "head: " in failure["evidence"][0]


def test_after_a_spell_of_full_disk_every_reader_says_that_records_are_missing(workspace):
    body = """
    def root(job):
        job.addChildJobFn(shell, "head -c 100000000 /dev/zero > $OUT").addChildJobFn(shell, ":").addChildJobFn(shell, "rm $OUT").addChildJobFn(shell, ":")
    def shell(job, line): os.system(line)
    """
    assert "are missing" in on_a_small_disk(workspace, body, 0).stderr
    (status,) = workspace.json("status")
    assert status["status"] == "succeeded" and status["records_missing"]
    tasks = workspace.json("tasks")  # A job that recorded nothing is a row too, with no duration.
    assert [task["status"] for task in tasks] == ["succeeded"] * 5
    assert status["counts"]["succeeded"] == sum(task["duration_s"] is not None for task in tasks)
    assert "Tasks: at least" in workspace.cli("status").stdout
    for reader in READERS:
        assert "lower bounds" in workspace.cli(reader, *["root"] * (reader == "logs"), status=None).stderr, (
            reader
        )


def test_records_that_arrive_late_are_no_longer_missing(workspace, receiver):
    session = start_session(workspace.path)
    job = session.jobs.issue("job align", {attr.STEP: "align"}, on_other_host=True)
    lines = worker_lines(job)
    session.jobs.finish(job.span_id, time.time_ns(), {}, failed=False)
    assert not workspace.recording().lacks_records()
    session.finish(None)
    assert workspace.recording().lacks_records()
    write_journal(session, job, lines)
    assert not workspace.recording().lacks_records()
    workspace.cli("send", "--endpoint", receiver.url)
    assert not workspace.recording().lacks_records() and not session.folder.journal_names()


@pytest.mark.parametrize("error", [None, RuntimeError()])
@pytest.mark.parametrize("kept_bytes", [0, 40])
def test_a_torn_leader_file_leaves_the_runs_status_as_it_was(workspace, error, kept_bytes):
    session = start_session(workspace.path)
    retried = session.jobs.issue("job align", {attr.STEP: "align"})
    session.jobs.finish(retried.span_id, time.time_ns(), {}, failed=True)
    run_jobs(session, 1)
    session.finish(error)
    before, (path,) = workspace.json("runs"), session.folder.files("leader", ".json")
    path.write_bytes(path.read_bytes()[:kept_bytes])
    done = workspace.cli("runs", "--json")
    assert json.loads(done.stdout) == before and f"{path.name} is damaged" in workspace.cli("status").stderr


def test_a_spans_file_that_is_gone_or_cut_between_frames_is_noticed(workspace):
    session = start_session(workspace.path)
    run_jobs(session, 3)
    session.finish(None)
    assert not workspace.recording().lacks_records()
    next(session.folder.path.glob("spans-*-routine.rec")).unlink()
    assert "lower bounds" in workspace.cli("why").stderr
