"""Real Nextflow runs that nobody recorded, imported from their launch folders."""

import os
import re
import shutil
import time
from types import SimpleNamespace

import psutil
import pytest

from otel_wf.engines.nextflow.wrapper import Wrapper
from tests.support.containers import IMAGE, built_image
from tests.support.nextflow import with_nextflow
from tests.support.secrets import assert_nowhere
from tests.support.work_folders import SECRET, by_step, packed, replayed, state_of, with_pipeline
from tests.support.workspace import wait_for

SAME = "The same failure as in the run"


@pytest.fixture(scope="module")
def ran(module_workspace, apptainer):
    workspace = with_nextflow(module_workspace)
    workspace.env["PATH"] += ":" + apptainer["PATH"]
    home = with_pipeline(workspace)
    workspace.write("launch/box.config", "apptainer.enabled = true\napptainer.runOptions = '--userns'\n")
    options = "-c", "box.config", "--image", built_image("image.sif"), "-with-trace", "trace.txt"
    workspace.run("nextflow", "run", "main.nf", *options, cwd=home, status=1)

    def is_quiet():
        return not any(f"{each.info['cwd']}/".startswith(f"{home}/") for each in psutil.process_iter(["cwd"]))

    wait_for(is_quiet, "the end of the task that Nextflow has signalled but not waited for")
    before, hint = state_of(home), workspace.cli("why", cwd=home, status=1).stderr
    notes = workspace.cli("import", home).stderr
    why = by_step(workspace.json("why"))
    return SimpleNamespace(workspace=workspace, home=home, before=before, hint=hint, notes=notes, why=why)


def copied(ran, workspace, *left_out):
    """Copy the launch folder, with its links and times."""
    ignore = shutil.ignore_patterns(*left_out)
    return shutil.copytree(ran.home, workspace.path / "copy", symlinks=True, ignore=ignore)


def test_why_names_the_import_where_only_nextflow_has_left_something(ran):
    assert "`otel-wf import .`" in ran.hint


def test_each_failure_has_its_cause_whether_ignored_retried_or_fatal(ran):
    assert {step: (row["cause"], row["program"], row["recovered"]) for step, row in ran.why.items()} == {
        "QC:COUNT": ("crash", "fragile", 0),
        "BOXED": ("crash", "fragile", 0),
        "UNPACK": ("exit_status", "gzip", 0),
        "PYTHON": ("exit_status", "python3", 0),
        "STAGED": ("exit_status", "bash", 0),
        "PREPARED": ("exit_status", "bash", 0),
        "UNPREPARED": ("exit_status", "ls", 0),
        "FLAKY": ("exit_status", "bash", 1),
        "MISNAMED": ("missing_output", "bash", 0),
        "OVERDUE": ("time_limit", "sleep", 0),
        "LAST": ("command_not_found", "no-such-tool", 0),
    }
    assert "Its script never started" in " ".join(ran.why["UNPREPARED"]["evidence"])
    assert "It made: Out.txt" in ran.why["MISNAMED"]["evidence"]
    assert ran.why["UNPACK"]["evidence"][-1].endswith("cut.gz is truncated; the task CUT wrote it.")
    assert (ran.why["QC:COUNT"]["labels"], ran.why["UNPACK"]["labels"]) == (["bad"], ["S1 (lane 2)"])


def test_tasks_have_attempts_input_sizes_and_only_the_figures_that_were_measured(ran):
    tasks = {(task.name, task.attempt): task for task in ran.workspace.recording().tasks()}
    assert len(tasks) == 15 and tasks["FLAKY", 1].job_id == tasks["FLAKY", 2].job_id
    assert (tasks["BYSTANDER", 1].cause, tasks["BYSTANDER", 1].secondary) == ("cancelled", True)
    assert [tasks[name, 1].input_bytes for name in ("UNPACK (S1 (lane 2))", "STAGED", "LAST")] == [
        5000,
        10,
        None,
    ]
    assert tasks["CUT", 1].written_bytes > 5000 and tasks["PYTHON", 1].peak_memory_bytes is None
    assert "never measured" in ran.notes and not ran.workspace.cli("tasks").stderr
    assert ran.workspace.recording().state().status == "failed"


@pytest.mark.parametrize("step", ["QC:COUNT", "BOXED", "UNPACK", "PYTHON", "STAGED", "PREPARED"])
def test_a_failure_replays_and_nothing_is_written_in_nextflows_folders(ran, step):
    assert replayed(ran.workspace, ran.why[step]["incident"], env={"API_TOKEN": SECRET}).startswith(SAME)
    assert state_of(ran.home) == ran.before


def test_a_pack_holds_what_the_task_was_given_and_no_secret(ran):
    assert packed(ran.workspace, ran.why["QC:COUNT"]["incident"]) == {"bad.txt", "fragile"}
    assert packed(ran.workspace, ran.why["STAGED"]["incident"]) == {"my reads.txt", "part.1", ".command.in"}
    assert_nowhere(ran.workspace, [SECRET])


def test_a_moved_folder_is_read_where_it_is_and_a_newer_input_is_named(ran, workspace):
    home = copied(ran, workspace)
    os.utime(home / "data/bad.txt", (time.time() + 3600,) * 2)
    (home / ".nextflow.log").rename(home / ".nextflow.log.1")
    workspace.write(
        "copy/.nextflow.log", "Jan-01 00:00:00.000 [main] DEBUG nextflow.cli.Launcher - $> nextflow log\n"
    )
    assert ".nextflow.log.1, so that was read" in workspace.cli("import", home).stderr
    why = by_step(workspace.json("why"))
    assert f"{home}/data/bad.txt is newer than the failure by " in " ".join(why["QC:COUNT"]["evidence"])
    assert "newer" not in " ".join(why["STAGED"]["evidence"])
    assert "was changed after" in workspace.cli("replay", why["QC:COUNT"]["incident"], status=None).stderr


@pytest.mark.parametrize(("top", "said"), [("s3://bucket", "in a bucket"), ("/no/such/place", "gone")])
def test_without_work_folders_the_log_explains_the_fatal_failure(ran, workspace, top, said):
    log = copied(ran, workspace, "work") / ".nextflow.log"
    log.write_text(log.read_text().replace(f"{ran.home}/work", f"{top}/work"))
    assert f"Not read, as {said}" in workspace.cli("import", log).stderr
    why = by_step(workspace.json("why"))
    assert (why["LAST"]["cause"], why["LAST"]["program"]) == ("command_not_found", "no-such-tool")
    assert (why["QC:COUNT"]["cause"], why["QC:COUNT"]["program"]) == ("crash", None)
    assert all(
        f"Its work folder is {said}" in row["evidence"][-1] and not row["commands"] for row in why.values()
    )
    assert not any("It made" in line or "No new file" in line for line in why["MISNAMED"]["evidence"])


def test_paths_in_the_log_and_in_a_script_lead_to_nothing_that_was_not_staged(ran, workspace):
    home = copied(ran, workspace)
    folders = {step: row["evidence"][-1].split()[-1] for step, row in ran.why.items()}
    log = home / ".nextflow.log"
    log.write_text(log.read_text().replace(folders["PYTHON"], folders["STAGED"]))
    crashed = home / os.path.relpath(folders["QC:COUNT"], ran.home)
    (crashed / "planted").symlink_to(home / "data/other.txt")
    (crashed / ".command.sh").write_text(
        f"#!/bin/bash -ue\necho {home}/data/other.txt planted\nfragile bad.txt\n"
    )
    workspace.cli("import", home)
    why = by_step(workspace.json("why"))
    assert why["PYTHON"]["incident"] is None
    assert packed(workspace, why["QC:COUNT"]["incident"]) == {"bad.txt", "fragile"}


def test_a_task_that_was_slow_to_die_at_its_time_limit_has_reached_it_all_the_same(ran, workspace):
    log = copied(ran, workspace) / ".nextflow.log"
    log.write_text(
        re.sub(r"Process exceeded running time limit \(1s\)", "process hasn't exited", log.read_text())
    )
    workspace.cli("import", log)
    overdue = by_step(workspace.json("why"))["OVERDUE"]
    assert (overdue["cause"], overdue["program"]) == ("time_limit", "sleep")


def test_a_secret_in_the_name_of_the_task_that_wrote_a_bad_input_is_hidden(ran, workspace):
    log = copied(ran, workspace) / ".nextflow.log"
    log.write_text(re.sub(r"\bCUT\b", f"CUT ({SECRET})", log.read_text()))
    workspace.cli("import", log, env={"API_TOKEN": SECRET})
    evidence = " ".join(by_step(workspace.json("why"))["UNPACK"]["evidence"])
    assert "the task CUT ([redacted:API_TOKEN]) wrote it." in evidence


def test_a_log_without_an_end_is_no_success(ran, workspace):
    log = copied(ran, workspace) / ".nextflow.log"
    log.write_text(re.split(r"\n.*Task completed.* name: LAST;", log.read_text())[0])
    assert "killed or still runs" in workspace.cli("import", log).stderr
    assert workspace.recording().state().status == "failed"
    assert by_step(workspace.json("why"))["LAST"]["cause"] == "command_not_found"  # By its .exitcode.


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("#SBATCH -t 48:00:00\n#SBATCH --mem 2048M", (1, 2**31, 172800)),
        ("#SBATCH -c 4\n#SBATCH --mem-per-cpu 512M", (4, 2**31, None)),
        ("#$ -pe smp 2\n#$ -l h_rt=00:01:00\n#$ -l h_rss=1024M,mem_free=1024M", (2, 2**30, 60)),
        ("#PBS -l select=1:ncpus=8:mem=1024mb", (8, 2**30, None)),
        ("", (None, None, None)),
    ],
)
def test_a_request_is_read_from_the_schedulers_header(header, expected):
    request = Wrapper("/work", f"#!/bin/bash\n{header}\nset -e\n", "").request
    assert (request.cores, request.memory_bytes, request.walltime_s) == expected


@pytest.mark.long
def test_a_crash_in_docker_replays_in_docker(docker):
    workspace = with_nextflow(docker.workspace())
    with_pipeline(workspace)
    workspace.write(
        "launch/box.config", "docker.enabled = true\ndocker.runOptions = '-e WHO=$(id -u):$(id -g)'\n"
    )
    workspace.run("sh", "-c", f"cd launch; nextflow run main.nf -c box.config --image {IMAGE}", status=1)
    workspace.cli("import", "launch")
    boxed = by_step(workspace.json("why"))["BOXED"]
    assert (boxed["cause"], boxed["program"]) == ("crash", "fragile")
    workspace.run("rm", "-r", "launch")
    assert replayed(workspace, boxed["incident"]).startswith(SAME)


@pytest.mark.long
def test_a_request_that_the_machine_cannot_meet_is_a_refusal(workspace):
    workspace.write("main.nf", "process BIG {\n cpus 1000\n script: 'true'\n}\nworkflow { BIG() }\n")
    with_nextflow(workspace).run("nextflow", "run", "main.nf", status=1)
    workspace.cli("import", ".")
    (why,) = workspace.json("why")
    assert why["cause"] == "submit_rejected" and "exceeds available CPUs" in why["evidence"][0]


ON_SLURM = """
process PASSES {
    memory '200 MB'; cpus 2; time '10m'
    script: "sleep 2"
}
process GREEDY {
    memory '100 MB'; scratch true
    script: "python3 -c 'import time; held = b\\"x\\" * 400_000_000; time.sleep(100)'"
}
process SLOW {
    time '1m'
    script: "sleep 500"
}
process REFUSED {
    errorStrategy 'terminate'
    queue 'nowhere'
    when: params.again
    script: "true"
}
workflow { PASSES(); if (params.again) { REFUSED() } else { GREEDY(); SLOW() } }
"""


@pytest.mark.long
def test_slurms_kills_and_refusals_are_told_and_a_resumed_run_charges_nothing_twice(slurm):
    workspace = with_nextflow(slurm.workspace())
    workspace.write("main.nf", "params.again = false\n" + ON_SLURM)
    workspace.write(
        "nextflow.config",
        "process { executor = 'slurm'; errorStrategy = 'ignore' }\n"
        "executor { exitReadTimeout = '10s'; queueStatInterval = '5s' }\n",
    )
    workspace.run("nextflow", "run", "main.nf")
    workspace.cli("import", ".")
    why, passed = by_step(workspace.json("why")), by_step(workspace.json("tasks"))["PASSES"]
    assert {step: row["cause"] for step, row in why.items()} == {
        "GREEDY": "out_of_memory",
        "SLOW": "time_limit",
    }
    assert "Its memory was never measured." in why["GREEDY"]["evidence"]
    assert (passed["requested_cores"], passed["requested_memory_bytes"]) == (2, 200 * 2**20)
    assert passed["batch_system"] == "slurm" and passed["duration_s"] >= 2 and passed["queue_s"] is not None
    assert workspace.recording().state().status == "succeeded"  # As Nextflow has it.
    workspace.run("nextflow", "run", "main.nf", "-resume", "--again", status=1)
    workspace.cli("import", ".")
    (refused,) = workspace.json("why")
    assert refused["cause"] == "submit_rejected" and "invalid partition" in refused["evidence"][0].lower()
    assert all(
        task.cached and task.start_ns is None for task in workspace.recording().tasks() if not task.failed
    )
