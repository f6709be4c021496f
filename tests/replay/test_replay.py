import os
import shutil

import pytest

from otel_wf.base.settings import SavePolicy
from otel_wf.incidents.manifest import read_manifest, write_manifest
from otel_wf.shell.launch import Stream
from tests.incidents.saved import save


def script(workspace, name, body):
    path = workspace.write(name, f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def test_it_exits_with_the_commands_status_and_never_reuses_a_folder(workspace):
    workspace.write("job/in.txt", "ACGT")
    name = save(workspace, "sh", "-c", "cat in.txt; rm in.txt; exit 3", stderr_tail="").id
    for _ in range(2):
        result = workspace.cli("replay", name[:5], status=3)
        assert result.stdout == "ACGT"
        assert "The same failure as in the run: exit 3." in result.stderr
    assert (workspace.path / f"replay-{name}-2/run.sh").exists()
    assert (
        "Give --dir a new or empty folder"
        in workspace.cli("replay", name, "--dir", f"replay-{name}", status=1).stderr
    )


def test_no_run_and_shell_only_set_up(workspace):
    workspace.write("job/in.txt", "ACGT")
    name = save(workspace, "cp", "in.txt", "ran", launch={"environment": {"THREADS": "7"}}).id
    workspace.cli("replay", name, "--no-run", "--dir=a")
    shell = workspace.cli(
        "replay", name, "--shell", "--dir=b", input="echo $THREADS; ls", env={"SHELL": "/bin/sh"}
    )
    assert shell.stdout == "7\nin.txt\n"
    assert os.listdir(workspace.path / "a/work") == ["in.txt"]
    workspace.run("sh", "a/run.sh")
    assert (workspace.path / "a/work/ran").read_text() == "ACGT"


def test_it_warns_when_the_program_differs_or_is_gone(workspace):
    tool = script(workspace, "bin/tool", "exit 3")
    name = save(workspace, tool).id
    assert "differs" not in workspace.cli("replay", name, status=3).stderr
    script(workspace, "bin/tool", "exit 4")
    said = workspace.cli("replay", name, status=4).stderr
    assert f"{tool} differs from the tool that failed" in said
    assert "A different failure: exit 4, where the run had exit 3" in said
    tool.unlink()
    assert "tool is not here" in workspace.cli("replay", name, status=127).stderr


def test_swap_names_one_stage_of_a_pipe(workspace):
    name = save(workspace, "sh", "-c", "echo a | sort | uniq", program=None).id
    script(workspace, "mine", "echo mine")
    assert "as NAME=mine: sort, uniq" in workspace.cli("replay", name, "--swap=mine", status=1).stderr
    assert workspace.cli("replay", name, "--swap", "sort=mine").stdout == "mine\n"


def test_swap_takes_a_script_that_an_interpreter_runs(workspace):
    workspace.write("job/call.py", "exit(3)")
    workspace.write("job/in.txt", "ACGT")
    name = save(workspace, "python", "call.py", "in.txt").id
    for file in ("new/call.py", "fixed.py"):
        fixed = workspace.write(file, "import sys; print(open(sys.argv[1]).read())")
        done = workspace.cli("replay", name, "--swap", file)
        assert done.stdout == "ACGT\n" and f"{fixed} takes the place of call.py." in done.stderr
    said = workspace.cli("replay", name, "--swap=python=fixed.py", status=1).stderr
    assert "fixed.py is not an executable file, so it cannot run as python" in said
    fixed.chmod(0o755)  # Now it could stand for either.
    assert (
        "as NAME=fixed.py: call.py, python"
        in workspace.cli("replay", name, "--swap=fixed.py", status=1).stderr
    )
    workspace.cli("replay", name, status=3)


def test_a_swapped_shell_script_has_its_paths_rewritten(workspace):
    reads = workspace.write("job/in.txt", "ACGT")
    workspace.write("job/step.sh", f"cat {reads} >/dev/null; exit 3")
    name = save(workspace, "sh", "step.sh").id
    workspace.write("mended", f"cat {reads}")
    assert workspace.cli("replay", name, "--swap=step.sh=mended").stdout == "ACGT"


def test_setting_up_changes_no_real_folder_through_a_link(workspace):
    image = workspace.write("job/image/bin/tool", "").parent.parent
    job = str(image.parent)
    name = save(workspace, "apptainer", "exec", "image", "tool", keep=True).id
    home = workspace.path / ".otel-wf/run1/incidents" / name
    fields = {"inputs": (), "folders": (job,), "read_only_folders": (str(image),)}
    write_manifest(home, read_manifest(home)._replace(**fields))
    mode = image.stat().st_mode
    workspace.cli("replay", name, "--no-run", "--dir=r")
    assert (workspace.path / "r/work/image").is_symlink() and image.stat().st_mode == mode


def test_odd_names_and_arguments_arrive_unchanged(workspace):
    odd = os.fsdecode(b"caf\xe9 $(touch pwned) \x1b[2J.txt")
    workspace.write(f"job/{odd}", "ACGT")
    name = save(workspace, "cat", workspace.path / "job" / odd).id
    for arguments in (["replay", name], ["incidents"], ["pack", name]):
        result = workspace.cli(*arguments)
        assert "\x1b" not in result.stdout + result.stderr
    assert workspace.cli("replay", f"{name}.tar.gz", "--dir", "my folder").stdout == "ACGT"
    assert not list(workspace.path.rglob("pwned"))


def test_streams_are_redirected_as_they_were(workspace):
    job = workspace.path / "job"
    streams = {"stdout": Stream("file", f"{job}/logs/out"), "stderr": Stream("file", f"{job}/logs/err")}
    name = save(workspace, "sh", "-c", "echo result; echo complaint >&2", launch=streams).id
    assert "\ncomplaint\n" in workspace.cli("replay", name, "--dir=r").stderr
    assert (workspace.path / "r/work/logs/out").read_text() == "result\n"


def test_a_saved_script_still_imports_its_neighbours(workspace):
    workspace.write("code/helper.py", "NAME = 'helper'")
    main = workspace.write("code/main.py", "import helper; print(helper.NAME)")
    assert workspace.cli("replay", save(workspace, "python", main).id).stdout == "helper\n"


def test_a_file_over_the_limit_is_copied_from_the_job_store_while_that_lasts(workspace):
    stored = workspace.write("store/files/big", "A" * 100)
    (workspace.path / "job").mkdir()
    (workspace.path / "job/big").symlink_to(stored)
    policy, store = SavePolicy(limit_bytes=10), f"file:{workspace.path}/store"
    name = save(workspace, "sh", "-c", "wc -c <big; echo more >>big", policy=policy, job_store=store).id
    result = workspace.cli("replay", name)
    assert (
        result.stdout == "100\n"
        and f"(100 B) was over the size limit; using a copy of {stored}" in result.stderr
    )
    assert stored.read_text() == "A" * 100
    shutil.rmtree(workspace.path / "store")
    assert f"is not on this machine. It came from {stored}" in workspace.cli("replay", name).stderr


def test_gdb_gives_the_status_of_a_command_that_does_not_crash(workspace):
    if not shutil.which("gdb"):
        pytest.skip("gdb is not installed")
    name = save(workspace, "sh", "-c", "yes | head -1; exit 3", stderr_tail="").id
    said = workspace.cli("replay", name, "--gdb", status=3).stderr
    assert "It ended as in the run (exit 3). Under gdb, messages are not compared." in said


def test_incidents_are_listed_and_found_across_runs(workspace):
    save(workspace, "false", id="abc1", run="old")
    save(workspace, "false", "a b", id="abc2", run="new")
    workspace.write(".otel-wf/new/incidents/torn/manifest.json", "{")
    (row,) = workspace.json("incidents")
    assert (row["id"], row["step"], row["command"]) == ("abc2", "align", "false 'a b'")
    assert [each["id"] for each in workspace.json("incidents", "--all")] == ["abc1", "abc2"]
    assert "torn/manifest.json is damaged" in workspace.cli("incidents").stderr
    assert "fits 2 incidents" in workspace.cli("replay", "abc", status=1).stderr
    assert "no incident 'x'" in workspace.cli("replay", "x", status=1).stderr
    for name in ("abc1", row["path"], "file://" + row["path"]):
        workspace.cli("replay", name, "--no-run")
