"""Real Nextflow with rootless Docker, whose containers are not below the task's processes."""

import pytest

from tests.support.containers import IMAGE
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
    dd if=/dev/zero bs=${megabytes}M count=1 2>/dev/null | (sleep 4; cat > /dev/null)
    grep BAD $reads
    test $megabytes = 40 || no-such-tool
    \"\"\"
}
workflow { HOLD(Channel.of(40, 150), file('reads.txt')) }
"""


@pytest.mark.long
@pytest.mark.parametrize("scratch", ["false", "true"])
def test_each_container_has_its_own_figures_and_a_failure_replays(docker, scratch):
    workspace = with_nextflow(docker.workspace())
    workspace.write("main.nf", PIPELINE % IMAGE)
    workspace.write("reads.txt", "BAD\n")
    workspace.cli("run", "--", "nextflow", "run", "main.nf", "-with-docker", IMAGE, "--scratch", scratch)
    rows = {row["label"]: row for row in workspace.json("tasks")}
    for label, row in rows.items():  # Docker's client holds some 30 MB beside the container.
        assert int(label) * 2**20 < row["peak_memory_bytes"] < (int(label) + 60) * 2**20
    assert (rows["40"]["status"], rows["150"]["cause"]) == ("succeeded", "command_not_found")
    assert f"no-such-tool was not found in the image {IMAGE}." in workspace.json("why")[0]["evidence"]
    done = workspace.cli("replay", rows["150"]["incident"], status=127)
    assert "BAD" in done.stdout and "same failure" in done.stderr
