"""``replay --swap`` where a script starts the container, with variables among its options."""

import pytest

from tests.incidents import crashing
from tests.support.containers import IMAGE


@pytest.mark.parametrize(
    "script",
    [
        "cd data; docker run --net=none -v $PWD:/data -w /data IMAGE ./crasher bad.txt > ../out",
        "D=$PWD/data; docker run --net=none -v $D:/data IMAGE sh -c '/data/crasher /data/bad.txt'",
    ],
    ids=["started directly", "in a shell"],
)
def test_a_program_in_a_folder_that_a_variable_mounts_is_swapped(docker, script):
    crashing.prepare(workspace := docker.workspace())
    workspace.cli("exec", "--", "bash", "-c", script.replace("IMAGE", IMAGE), status=crashing.SEGFAULT)
    (incident,) = workspace.json("incidents")
    assert "It did not fail this time" in workspace.cli("replay", incident["id"], "--swap=tools/fixed").stderr


def test_a_program_of_the_image_is_swapped_beside_a_variable_mount(docker):
    crashing.prepare(workspace := docker.workspace())
    script = f"docker run --net=none -v $PWD/data:/data {IMAGE} gunzip /data/good.txt"
    workspace.cli("exec", "--", "sh", "-c", script, status=1)
    (incident,) = workspace.json("incidents")
    assert "crasher: reading" in workspace.cli("replay", incident["id"], "--swap=tools/fixed").stderr
