"""Commands recorded by ``exec`` in a project's folder, replayed by otel-wf and by their pack's script."""

import os
import shutil
import subprocess

import pytest

from tests.incidents.crashing import fingerprint
from tests.support.containers import nobodys_workspace, public_folder

TOOL = '#!/bin/sh\nif grep -q BAD "$@"; then echo partial; exit 7; fi\n'
SAME = "The same failure as in the run: exit 7."
STEP = '#!/bin/bash\nD={project}\ncd "$D"/data\n$D/bin/tool s.fa \\\n> $D/out/x.txt\n'
UNFORESEEN = "import sys; open(sys.argv[1][::-1], 'w'); sys.exit(7)"


@pytest.fixture
def project(workspace):
    workspace.write("project/data/s.fa", "BAD\n")
    workspace.write("project/bin/tool", TOOL).chmod(0o755)
    project = workspace.path / "project"
    for folder in (project / "out", workspace.path / "home/out"):
        folder.mkdir(parents=True)
    workspace.env.update(
        PATH=f"{project}/bin:{workspace.env['PATH']}",
        HOME=str(workspace.path / "home"),
        OTEL_WF_DIR=str(workspace.path / ".otel-wf"),
    )
    return project


@pytest.fixture
def namespaces():
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("unshare cannot make a mount namespace here")


def record(workspace, *argv, status=7, **how):
    workspace.run("env", "--chdir=project", "otel-wf", "exec", "--", *argv, status=status, **how)
    return pack(workspace)


def pack(workspace):
    (manifest,) = workspace.path.glob(".otel-wf/*/incidents/*/manifest.json")
    workspace.cli("pack", manifest.parent.name, "-o", "bug.tar.gz")
    workspace.run("tar", "xzf", "bug.tar.gz")
    return manifest.parent.name


def replays(workspace, name, *options, status=7, **how):
    """What otel-wf says, and what the pack's script says."""
    commands = (["otel-wf", "replay", name], ["sh", f"incident-{name}/replay.sh"])
    return [workspace.run(*command, *options, status=status, **how).stderr for command in commands]


@pytest.mark.parametrize(
    "line",
    [
        "tool data/s.fa > $OUT/x.txt",
        'tool "${DATA}"/s.fa > "$OUT/$(echo x).txt"',
        "tool data/s.fa > ~/out/x.txt",
        'tool data/s.fa > "$HOME/out/x.txt"',
        "tool data/s.fa > $ELSEWHERE/x.txt",
        "tool $PWD/data/s.fa > $PWD/out/x.txt",
        "tool $(pwd)/data/s.fa > out/x.txt",
        "cd PROJECT/data && tool s.fa > ../out/x.txt",
        "(cd out; true); cd data; for f in s.fa; do tool $f > ../out/x.txt; done",
        "./step.sh",
        "PROJECT/step.sh",
        "bash step.sh",
    ],
)
def test_inputs_are_found_and_outputs_move_without_any_protection(workspace, project, line):
    workspace.write("project/step.sh", STEP.format(project=project)).chmod(0o755)
    home = workspace.path / "home"
    variables = {"OUT": f"{project}/out/", "DATA": project / "data", "ELSEWHERE": home / "out"}
    used = {name: value for name, value in variables.items() if name in line}
    name = record(workspace, "bash", "-c", line.replace("PROJECT", str(project)), env=used)
    (result,) = (*project.glob("out/x.txt"), *home.glob("out/x.txt"))
    result.write_text("good")
    shutil.rmtree(project / "data")
    before = fingerprint(project), fingerprint(home)
    assert SAME in replays(workspace, name, "--unprotected")[0]
    assert (fingerprint(project), fingerprint(home)) == before
    copies = workspace.path.glob(f"replay*/root{result}")
    assert [copy.read_text() for copy in copies] == ["partial\n"] * 2


def test_a_variable_that_only_the_program_reads_moves(workspace, project):
    code = "import os; e = os.environ; open(e['OUT'] + '/x', 'w').write(open(e['IN']).read()); exit(7)"
    name = record(workspace, "python", "-c", code, env={"OUT": project / "out", "IN": project / "data/s.fa"})
    (project / "out/x").write_text("good")
    shutil.rmtree(project / "data")
    replays(workspace, name, "--unprotected")
    assert (project / "out/x").read_text() == "good"


def test_a_program_that_lies_beside_its_source_runs_by_its_whole_path(workspace, project):
    workspace.write("project/bin/tool.c", "It is saved, as an index would be.")
    incident = record(workspace, "bash", "-c", f"{project}/bin/tool data/s.fa > out/x.txt")
    assert SAME in workspace.cli("replay", incident, status=7).stderr


def test_a_wrapper_that_has_been_edited_is_pointed_out(workspace, project):
    workspace.write("project/step.sh", STEP.format(project=project)).chmod(0o755)
    name = record(workspace, "./step.sh")
    assert "step.sh has changed" not in (said := replays(workspace, name)[0]) and "differs" not in said
    workspace.write("project/step.sh", "#!/bin/sh\n")
    assert "step.sh has changed, and the saved copy runs" in replays(workspace, name)[0]
    workspace.cli("replay", name, "--swap=project/step.sh")


def test_a_path_that_no_rewriting_finds_is_read_only(workspace, project, namespaces):
    result = project / "out/x.txt"
    name = record(workspace, "python", "-c", UNFORESEEN, str(result)[::-1])
    result.write_text("good")
    said = replays(workspace, name, status=1)
    assert "a write outside the replay's folder was refused" in said[0]
    assert all("Read-only file system" in each and "not protected" not in each for each in said)
    workspace.run("sh", f"replay-{name}/run.sh", status=1)
    if shutil.which("gdb"):
        workspace.cli("replay", name, "--gdb", status=1)
    assert result.read_text() == "good"
    replays(workspace, name, "--unprotected")
    assert result.read_text() == ""


def test_under_protection_temporary_files_work_and_the_user_is_the_same(workspace, project, namespaces):
    line = f"f=$(mktemp) && rm $f && f=$(mktemp -p /tmp) && rm $f && [ $(id -u) = {os.getuid()} ] && exit 7"
    replays(workspace, record(workspace, "sh", "-c", line), env={"TMPDIR": project / "out"})


@pytest.mark.parametrize(
    "line",
    [
        "mkdir outd && tool data/s.fa > outd/x",
        "mkdir PROJECT/outd && tool data/s.fa > PROJECT/outd/x",
        "d=$PWD/out/a; mkdir $d $d/b && cd $d/b && tool ../../../data/s.fa > x",
        "python -c \"import os; os.mkdir('as' + 'm')\" && tool data/s.fa > asm/x",
        "mkdir out || exit 7",
        "tool data/s.fa > nowhere/x; [ $? = 7 ] || exit 7",
    ],
)
def test_the_folders_are_those_of_the_start(workspace, project, line):
    name = record(workspace, "bash", "-c", line.replace("PROJECT", str(project)))
    replays(workspace, name, "--unprotected")
    assert not list(workspace.path.glob("replay*/work/nowhere"))


def test_stdin_from_the_callers_pipe_is_known_to_be_lacking(workspace, project):
    for said in replays(workspace, record(workspace, "tool", input="BAD\n"), status=0):
        assert "Inconclusive: it exited 0, but the replay lacked stdin (a pipe, which was not saved)." in said
        assert "did not fail" not in said


def test_a_substituted_process_is_known_to_be_lacking(workspace, project):
    workspace.run("bash", "-c", "otel-wf exec -- tool <(echo BAD)", status=7)
    for said in replays(workspace, pack(workspace), status=0):
        assert "the replay lacked /dev/fd/63 (a pipe" in said


@pytest.mark.parametrize("since", ["deleted", "rewritten"])
def test_a_pass_without_the_original_input_is_no_all_clear(workspace, project, since):
    name = record(workspace, "tool", "data/s.fa", env={"OTEL_WF_EXPORT": "list"})
    reads = project / "data/s.fa"
    reads.unlink() if since == "deleted" else reads.write_text("mended\n")
    for said in replays(workspace, name, status=0):
        assert f"Inconclusive: it exited 0, but the replay lacked the original {reads}." in said
        assert "did not fail" not in said


def test_a_pass_with_part_of_a_folder_is_no_all_clear(workspace, project):
    for number in range(201):
        workspace.write(f"project/data/{number}", "")
    for said in replays(workspace, record(workspace, "tool", "-r", "data"), status=0):
        assert f"the replay lacked the files in {project}/data" in said


def test_a_command_that_could_not_start_does_not_start(workspace, project):
    job = "import otel_wf, subprocess\nwith otel_wf.task('a'): subprocess.run(['true'], cwd='project/gone')"
    workspace.run("python", "-c", job, status=1, env={"OTEL_WF_ENDPOINT": "local"})
    said = replays(workspace, pack(workspace), status="fail")
    assert f"it cannot start, as its working folder {project}/gone did not exist" in said[0]
    assert f"{project}/gone" in said[1]


def test_a_status_that_a_program_chose_is_no_signal(workspace, project):
    name = record(workspace, "perl", "-e", "exit 139", status=139)
    assert "The same failure as in the run: exit 139." in replays(workspace, name, status=139)[0]


def test_a_file_that_cannot_be_run_is_not_taken_for_a_refused_write(workspace, project):
    name = record(workspace, "sh", "-c", "./data/s.fa", status=126)
    assert "The same failure as in the run: exit 126." in replays(workspace, name, status=126)[0]


def test_the_same_status_for_want_of_an_unsaved_file_is_not_the_same_failure(workspace, project):
    (project / "Makefile").write_text("all:\n\ttool data/s.fa\n")
    with (workspace.path / "log").open("w") as log:
        name = record(workspace, "make", status=2, stderr=log)
    assert "Inconclusive: it misses a file that the run had" in replays(workspace, name, status=2)[0]


def test_a_folder_that_could_not_be_written_cannot_be_in_the_replay():
    folder = public_folder()
    workspace = nobodys_workspace(folder)
    workspace.run("sh", "-c", "mkdir ref && echo '>c' > ref/g.fa && chmod 555 ref")
    workspace.cli("exec", "--", "cp", "ref/g.fa", "ref/g.fa.copy", status=1)
    (incident,) = workspace.json("incidents")
    assert "The same failure" in workspace.cli("replay", incident["id"], status=1).stderr
    workspace.cli("pack", incident["id"], "-o", "pack.tar.gz")
    assert (
        "denied"
        in workspace.run("sh", "-c", "tar xf pack.tar.gz && sh incident-*/replay.sh", status=1).stderr
    )
    shutil.rmtree(folder)


def test_what_the_failure_did_not_need_is_not_mentioned(workspace, project):
    name = record(workspace, "tool", "data/s.fa", env={"SITE_LICENCE": "some words"}, input="unread\n")
    said = workspace.cli("replay", name, status=7).stderr
    assert "The same failure" in said and "SITE_LICENCE" not in said and "stdin" not in said
