import sys

import pytest

from otel_wf.base.hooks import Seam
from otel_wf.engines.toil.engine import ENGINE
from otel_wf.leader.checkup import check_seams
from tests.support.servers import free_port


def statuses(workspace, status=0, **env):
    return {row["check"]: row["status"] for row in workspace.json("doctor", env=env, status=status)}


def test_a_sound_set_up_passes_and_leaves_nothing(workspace, receiver):
    found = statuses(workspace, TOIL_OTEL_ENDPOINT=receiver.url)
    assert found == dict.fromkeys(
        ["activation", "toil", "snakemake", "seams", "traces", "metrics", "logs", "recording", "kernel"], "ok"
    )
    assert [path for path, _, _ in receiver.requests] == ["/v1/traces", "/v1/metrics", "/v1/logs"]
    assert not receiver.spans
    assert not (workspace.path / ".otel-wf").exists()


def test_each_signal_is_judged_alone(workspace, receiver):
    receiver.answer = lambda path, body: 404 if path.endswith("metrics") else 401
    found = statuses(workspace, 1, TOIL_OTEL_ENDPOINT=receiver.url)
    assert (found["traces"], found["metrics"]) == ("failed", "warning")


def test_all_faults_are_shown_together_and_no_password(workspace):
    env = {
        "TOIL_OTEL_ENDPOINT": f"http://me:hunter22@127.0.0.1:{free_port()}",
        "OTEL_WF_DIR": workspace.write("a-file", "") / "runs",
        "OTEL_WF_ROUTES": workspace.write("routes.toml", "[[route]]"),
    }
    said = workspace.cli("doctor", env=env, status=1).stdout
    failed = [line.split()[1] for line in said.splitlines() if line.startswith("failed")]
    assert failed == ["traces", "metrics", "logs", "recording", "routes"]
    assert "hunter22" not in said


def test_a_seam_that_toil_lacks_is_named_with_what_is_lost():
    check = check_seams(
        ENGINE, [Seam("toil.job", "Job.run", "", "kept"), Seam("toil.job", "Job.gone", "", "links")]
    )
    assert check.status == "failed"
    assert check.detail.endswith("lacks: links (Job.gone)")


@pytest.mark.parametrize(
    ("absent", "warnings"),
    [("cwltool cwl_utils schema_salad WDL", []), ("cwl_utils WDL.runtime.backend", ["cwl", "wdl"])],
)
def test_an_extra_that_toil_lacks_fails_nothing(workspace, absent, warnings):
    pytest.importorskip("cwltool"), pytest.importorskip("WDL")
    hide = f"import runpy, sys; sys.modules.update(dict.fromkeys({absent.split()}))"
    program = f"{hide}; runpy.run_module('otel_wf', run_name='__main__')"
    lines = workspace.run(sys.executable, "-c", program, "doctor").stdout.splitlines()
    assert [line.split()[1] for line in lines if not line.startswith("ok")] == warnings
