"""A replay never changes the user's real files: it protects them, or it refuses to run."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.replay.test_faithfulness import pack, replays
from tests.support.containers import IMAGE, built_image, nobodys_workspace, public_folder
from tests.support.forbidding import without

# The path is spelled backwards, so that no rewriting finds it.
WRITER = "import sys; open(sys.argv[1][::-1], 'w').write('from the job'); sys.exit(7)"


def record(workspace, *argv, **how):
    workspace.run("otel-wf", "exec", "--", *argv, status=7, **how)
    return pack(workspace)


@pytest.fixture(params=["/tmp", "/var/tmp", "/dev/shm", "."])
def real_file(request, workspace):
    with tempfile.NamedTemporaryFile(dir=workspace.path / request.param) as file:
        yield Path(file.name)


@pytest.mark.parametrize("forbidden", [(), ("unshare",)], ids=["namespace", "landlock"])
def test_a_real_file_stays_as_it_is(workspace, real_file, forbidden):
    name = record(workspace, "python", "-c", WRITER, str(real_file)[::-1])
    real_file.write_text("mine")
    workspace.prefix = without(*forbidden) if forbidden else []
    assert "a write outside the replay's folder was refused" in replays(workspace, name, status=1)[0]
    workspace.cli(
        "replay", name, "--shell", input=f"echo x > {real_file}", env={"SHELL": "/bin/sh"}, status=2
    )
    assert real_file.read_text() == "mine"


def test_an_ordinary_user_is_protected_too_and_reads_what_is_in_tmp():
    folder = public_folder()
    workspace = nobodys_workspace(folder)
    real, lookup = (Path(f"/var/tmp/{folder.name}.{ending}") for ending in ("out", "in"))
    lookup.write_text("7")
    reads_then_writes = f"code = int(open({str(lookup)[::-1]!r}[::-1]).read()); print(code); {WRITER}"
    try:
        name = record(workspace, "python", "-c", reads_then_writes, str(real)[::-1])
        real.write_text("mine")
        assert workspace.cli("replay", name, status=1).stdout == "7\n"
        assert real.read_text() == "mine"
    finally:
        for path in (real, lookup):
            path.unlink(missing_ok=True)
        shutil.rmtree(folder)


def test_new_temporary_files_work_and_do_not_outlast_the_replay(workspace):
    mark = f"otel-wf-{os.urandom(4).hex()}"
    line = f'[ -z "$AGAIN" ] || for d in /tmp /var/tmp /dev/shm; do (cd $d && echo x > {mark}) || exit 1; done; exit 7'
    replays(
        workspace,
        record(workspace, "python", "-c", f"import os; exit(os.system({line[::-1]!r}[::-1]) >> 8)"),
        env={"AGAIN": 1},
    )
    assert not any(Path(place, mark).exists() for place in ("/tmp", "/var/tmp", "/dev/shm"))


def test_a_folder_that_leaves_tmp_while_the_replay_starts_is_no_reason_to_refuse(workspace):
    name = record(workspace, "sh", "-c", "exit 7")
    as_on_a_race = f'#!/bin/sh\n{shutil.which("find")} "$@"; touch "$otel_wf_folder/raced"; exit 1\n'
    workspace.write("bin/find", as_on_a_race).chmod(0o755)
    replays(workspace, name, env={"PATH": f"{workspace.path}/bin:{workspace.env['PATH']}"})
    assert len(list(workspace.path.glob("replay*/raced"))) == 2


def test_with_no_means_of_protection_it_refuses_and_names_the_paths(workspace):
    for number in range(201):  # Too many to save, so it is used where it is.
        workspace.write(f"database/{number}", "")
    real = workspace.path / "result"
    name = record(workspace, "python", "-c", WRITER, str(real)[::-1], workspace.path / "database")
    real.write_text("mine")
    workspace.prefix = without("unshare", "landlock")
    refusals = replays(workspace, name, status=125)
    refusals += [workspace.cli("replay", name, option, status=125).stderr for option in ("--gdb", "--shell")]
    for said in refusals:
        assert f"it may write to {workspace.path}/database\n" in said and "add --unprotected" in said
    assert real.read_text() == "mine"
    replays(workspace, name, "--unprotected")
    assert real.read_text() == "from the job"


def test_an_input_that_was_not_saved_is_copied_and_never_linked(workspace):
    reads = workspace.write("reads.txt", "ACGT\n")
    name = record(
        workspace, "sh", "-c", 'echo more >> "$0"; exit 7', "reads.txt", env={"OTEL_WF_EXPORT": "list"}
    )
    reads.write_text("mine")
    replays(workspace, name, "--unprotected")
    assert reads.read_text() == "mine"


DOCKER_LINES = {
    "option": "docker run --rm --net=none -v {real}:/out {image} sh -c '{write}'",
    "mount": "/usr/bin/docker run --net=none --mount type=bind,source={real},target=/out {image} sh -c '{write}'",
    "variable": "docker run --rm --net=none --volume=$(echo {backwards} | rev):/out:rw {image} sh -c '{write}'",
    "wrapper": "python -c 'import os, sys; os.execvp(\"dock\" + \"er\", sys.argv)' run --net=none -v$(echo {backwards} | rev):/out {image} sh -c '{write}'",
}


@pytest.mark.parametrize("shape", DOCKER_LINES)
def test_a_docker_mount_does_not_lead_to_the_real_files(docker, shape):
    workspace = docker.workspace()
    real = workspace.path / "results"
    workspace.run("sh", "-c", "mkdir results && cd results && seq 300 | xargs touch")
    write = "echo job > /out/$((1 + 1)) || exit 1; exit 7"
    line = DOCKER_LINES[shape].format(real=real, backwards=str(real)[::-1], image=IMAGE, write=write)
    name = record(workspace, "sh", "-c", line)
    assert (real / "2").read_text() == "job\n"
    (real / "2").write_text("mine")
    # A mount that the command line shows leads to the replay's own folder. Any other is read-only.
    for said in replays(workspace, name, status=7 if shape in ("option", "mount") else 1):
        assert ("Read-only file system" in said) == (shape in ("variable", "wrapper"))
    assert (real / "2").read_text() == "mine"


def test_a_plain_docker_command_needs_no_namespace(docker):
    workspace = docker.workspace()
    workspace.run("sh", "-c", "mkdir results && cd results && seq 300 | xargs touch")
    mount = f"{workspace.path}/results:/out"
    name = record(
        workspace, "docker", "run", "--net=none", "-v", mount, IMAGE, "sh", "-c", "rm /out/$((2)); exit 7"
    )
    workspace.run("touch", "results/2")
    shutil.copy(without()[1], launcher := workspace.path / "forbidding.py")
    workspace.prefix += ["python", launcher, "unshare,landlock"]
    replays(workspace, name)
    assert (workspace.path / "results/2").exists()


def test_what_apptainer_binds_by_itself_is_protected_or_the_replay_is_refused(workspace, apptainer):
    workspace.env.update(apptainer)
    real = workspace.path / "result"
    write = f"echo job > $(echo {str(real)[::-1]} | rev) || exit 1; exit 7"
    name = record(workspace, "apptainer", "exec", "--userns", built_image("image.sif"), "sh", "-c", write)
    assert real.read_text() == "job\n"
    real.write_text("mine")
    assert all("Read-only file system" in said for said in replays(workspace, name, status=1))
    workspace.prefix = without("unshare")
    replays(workspace, name, status=125)
    assert real.read_text() == "mine"


def test_debug_job_cannot_write_to_the_job_store_by_its_path(workspace):
    body = """
    def root(job):
        job.addChildJobFn(spoil, job.fileStore.jobStore.config.jobStore.removeprefix("file:"), memory="210M")

    def spoil(job, store):
        if os.environ.get("DEBUGGING"):
            open(store + "/spoiled", "w").close()
        raise KeyError("contig")
    """
    workspace.toil(body, status="fail")
    spoiled, how = workspace.path / "store/spoiled", {"env": {"DEBUGGING": 1}, "status": 1}
    assert "Read-only file system" in workspace.cli("debug-job", "store", "spoil", **how).stderr
    assert (
        "inside the job store" in workspace.cli("debug-job", "store", "spoil", "--dir=store/x", **how).stderr
    )
    workspace.prefix = without("unshare")
    assert (
        f"could write to {workspace.path}/store" in workspace.cli("debug-job", "store", "spoil", **how).stderr
    )
    assert not spoiled.exists()
    assert "KeyError" in workspace.cli("debug-job", "store", "spoil", "--unprotected", **how).stderr
    assert spoiled.exists()
