"""What the commands print of a real WDL run on Slurm, where the engine's own jobs outnumber the tasks."""

import pytest

from tests.support.containers import built_image
from tests.support.live import running, status_when
from tests.support.slurm import SLURM
from tests.support.workspace import QUICK

FLOW = """\
version 1.1
workflow flow {
  input { Array[File] reads }
  scatter (r in reads) { call align { input: reads = r } }
}
task align {
  input { File reads }
  command <<<
    set -euo pipefail
    echo "it's reading" >&2
    sleep 20 | gzip -c > out.gz
    grep -c x '~{reads}.missing'
  >>>
  runtime { container: "file://IMAGE" }
}
"""


@pytest.mark.long
def test_the_commands_show_the_tasks_and_the_tools_words(slurm, apptainer):
    workspace = slurm.workspace()
    workspace.env.update(apptainer, HOME=workspace.path)
    workspace.env["MINIWDL__SINGULARITY__RUN_OPTIONS"] = '["--containall", "--userns"]'
    workspace.write("flow.wdl", FLOW.replace("IMAGE", str(built_image("image.sif"))))
    workspace.write("S4.fq", "@r\nACGT\n+\nIIII\n")
    options = (*QUICK, *SLURM, f"--jobStore={workspace.path}/store", "--container=singularity")
    with running(
        workspace, "toil-wdl-runner", *options, "flow.wdl", '{"flow.reads": ["S4.fq"]}', status=None
    ):
        status_when(
            workspace,
            lambda now: [row["programs"] for row in now["running"]] == ["sleep 20 | gzip -c"],
            "the pipe",
        )
    assert "Tasks: 0 succeeded, 1 failed, 0 running, 0 queued (and " in workspace.cli("status").stdout
    assert workspace.cli("incidents").stdout.endswith("  grep -c x …/S4.fq.missing\n")
    assert len(workspace.cli("tasks").stdout.splitlines()) == 2
    logs = workspace.cli("logs", "S4.fq").stdout
    assert logs.count("it's reading") == 1 and "No such file" in logs
    assert not any(word in logs for word in ("MiniWDL", "pipefail", "Traceback", "==="))
