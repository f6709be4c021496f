"""Who can read a recording, and what of it is sent."""

import os
import shutil
import stat

import pytest

from otel_wf.conventions import attributes as attr
from tests.support.containers import nobodys_workspace, public_folder

CRASH = """
def root(job):
    os.mkdir("deep")
    open("deep/patient-7.txt", "w").write("ACGT")
    subprocess.run(["sh", "-c", "echo patient-7 >&2; kill -SEGV $$", "deep/patient-7.txt"], check=True)
"""


def modes_below(folder):
    return {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in folder.rglob("*")}


@pytest.mark.parametrize("mode", [0o755, 0o770, 0o2700])
def test_a_recording_and_its_report_are_their_owners_alone(workspace, mode):
    (runs := workspace.path / ".otel-wf").mkdir()
    runs.chmod(mode)
    workspace.toil(CRASH, status="fail", umask=0)
    workspace.cli("report", "-o", runs / "report.html", umask=0)
    assert modes_below(runs) == {0}


def test_a_colleague_reads_and_replays_a_run_in_a_folder_shared_with_the_group(workspace):
    colleague = nobodys_workspace(folder := public_folder())
    (runs := folder / "runs").mkdir()
    shutil.chown(runs, group="nogroup")
    runs.chmod(0o2750)
    workspace.env["OTEL_WF_DIR"] = colleague.env["OTEL_WF_DIR"] = str(runs)
    workspace.toil(CRASH, status="fail", umask=0o077)
    (failure,) = colleague.json("why")
    colleague.cli("replay", failure["incident"], "--dir=r", status=139)
    assert (colleague.path / "r/work/deep/patient-7.txt").read_text() == "ACGT"
    assert colleague.json("tasks") == workspace.json("tasks") and not any(
        m & 0o027 for m in modes_below(runs)
    )
    shutil.rmtree(folder)


def test_a_run_recorded_without_text_is_never_sent_with_text_or_paths(workspace, receiver):
    env = {"OTEL_WF_SEND_TEXT": "0", "TOIL_OTEL_ENDPOINT": receiver.url}
    workspace.toil(CRASH, status="fail", env=env)
    live = len(receiver.spans)
    workspace.cli("send", "--endpoint", receiver.url + "/later")
    assert len(receiver.spans) == 2 * live > 0
    sent = b"".join(request.SerializeToString() for request in (*receiver.traces, *receiver.metrics))
    assert b"patient-7" not in sent and os.fsencode(workspace.path.name) not in sent
    assert b"otel-wf replay " + workspace.json("incidents")[0]["id"].encode() in sent


def test_an_image_that_is_a_file_is_not_sent_without_text(workspace, receiver):
    workspace.write("bin/apptainer", "#!/bin/sh\n").chmod(0o755)
    workspace.cli("exec", "--", "bin/apptainer", "exec", "/studies/patient-7/tools.sif", "bwa")
    assert workspace.spans("subprocess")[0].text(attr.CONTAINER_IMAGE) == "/studies/patient-7/tools.sif"
    workspace.cli("send", "--endpoint", receiver.url, env={"OTEL_WF_SEND_TEXT": "0"})
    assert receiver.spans and not any(b"patient-7" in each.SerializeToString() for each in receiver.traces)
