"""What is a secret depends on the files of the failed command."""

import pytest

from tests.support.secrets import assert_nowhere


@pytest.mark.parametrize("config", ["db.yaml", "../db.yaml"])
def test_a_secret_that_an_input_shows_leaves_the_same_commands_arguments(workspace, receiver, config):
    workspace.write("db.yaml", "password: PLANTED1x92mZq\n")
    workspace.write("work/db.yaml", "password: PLANTED1x92mZq\n" if config == "db.yaml" else "")
    env = {"OTEL_WF_ENDPOINT": receiver.url, "OTEL_WF_DIR": workspace.path / ".otel-wf"}
    workspace.cli(
        "exec", "--", "false", "PLANTED1x92mZq", config, env=env, cwd=workspace.path / "work", status=1
    )
    assert receiver.spans
    assert_nowhere(workspace, ["PLANTED"], receiver)


def test_a_folder_beside_the_command_is_no_secret_in_its_incident_or_its_pack(workspace):
    workspace.write("work/batch7keys/a", "reads")
    argv = ["sh", "-c", 'cat "$2/a" && exit 3', "sh", "--credentials", "batch7keys"]
    job = (
        f"import otel_wf, subprocess\nwith otel_wf.task('a'): subprocess.run({argv}, cwd='work', check=True)"
    )
    workspace.run("python", "-c", job, status=1, env={"OTEL_WF_ENDPOINT": "local"})
    workspace.cli("pack", workspace.json("incidents")[0]["id"], "-o", "bug.tar.gz")
    assert workspace.cli("replay", "bug.tar.gz", status=3).stdout == "reads"
