"""Real Nextflow with rootless Docker, whose containers are not below the task's processes."""

import pytest

from tests.support.containers import IMAGE
from tests.support.live import running, status_when
from tests.support.nextflow import with_nextflow

PIPELINE = """
process HOLD {
    container '%s'
    scratch params.scratch
    errorStrategy 'ignore'
    tag "$megabytes"
    input: val megabytes; path reads
    script:
    \"\"\"
    dd if=/dev/zero bs=${megabytes}M count=1 2>/dev/null | (while [ -e $launchDir/hold ]; do sleep 0.2; done; cat > /dev/null)
    grep BAD $reads
    test $megabytes = 40 || no-such-tool
    \"\"\"
}
workflow { HOLD(Channel.of(40, 150), file('reads.txt')) }
"""


def shows_both_holding(now):
    peaks = {row["name"]: row["peak_memory_bytes"] or 0 for row in now["running"]}
    return all(peaks.get(f"HOLD ({megabytes})", 0) > megabytes * 2**20 for megabytes in (40, 150))


@pytest.mark.long
@pytest.mark.parametrize("scratch", ["false", "true"])
def test_each_container_has_its_own_figures_and_a_failure_replays(docker, scratch):
    workspace = with_nextflow(docker.workspace())
    workspace.write("main.nf", PIPELINE % IMAGE)
    workspace.write("reads.txt", "BAD\n")
    workspace.write("nextflow.config", "executor.cpus = 2\n")
    command = "nextflow", "run", "main.nf", "-with-docker", IMAGE, "--scratch", scratch
    hold = workspace.write("hold", "")
    with running(workspace, "otel-wf", "run", "--", *command):
        try:
            status_when(workspace, shows_both_holding, "a reading of each container")
        finally:
            hold.unlink()
    rows = {row["label"]: row for row in workspace.json("tasks")}
    for label, row in rows.items():  # Docker's client holds some 30 MB beside the container.
        assert int(label) * 2**20 < row["peak_memory_bytes"] < (int(label) + 60) * 2**20
    assert (rows["40"]["status"], rows["150"]["cause"]) == ("succeeded", "command_not_found")
    assert f"no-such-tool was not found in the image {IMAGE}." in workspace.json("why")[0]["evidence"]
    done = workspace.cli("replay", rows["150"]["incident"], status=127)
    assert "BAD" in done.stdout and "same failure" in done.stderr
