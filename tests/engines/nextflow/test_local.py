"""Real Nextflow with its local executor. One pipeline holds many cases, and is run three times."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from otel_wf.base.units import MIB, format_size
from otel_wf.conventions import attributes as attr
from otel_wf.engines.nextflow.startup import write_startup
from otel_wf.recording.folder import list_runs
from tests.support.nextflow import with_nextflow
from tests.support.servers import program
from tests.support.work_folders import packed

HERE = Path(__file__).parent
COMMAND = ("nextflow", "run", "pipeline", "-ansi-log", "false", "--api_token", "PLANTEDtoken7")
SECRETS = [{"name": "PHRASE", "value": "PLANTEDphrase"}]


def lines_of(done):
    """What Nextflow printed, without what differs between any two runs."""
    own = (line for line in (done.stdout + done.stderr).splitlines() if not line.startswith("otel-wf: "))
    return sorted(re.sub(r"\[\w\w/\w{6}\]|\[[a-z]+_[a-z]+\]|\(\d\)", "", line) for line in own)


@pytest.fixture(scope="module")
def ran(module_workspace):
    """A recorded run that succeeds, with its errors ignored."""
    workspace = with_nextflow(module_workspace)
    program("samtools")
    shutil.copytree(HERE / "pipeline", workspace.path / "pipeline")
    workspace.write("index/ref.idx", "BAD\n")
    workspace.write("tmp/nextflow-home/secrets/store.json", json.dumps(SECRETS)).chmod(0o600)
    workspace.env["BASH_ENV"] = str(workspace.write("theirs.bash", "users_function() { echo mine; }\n"))
    workspace.env["PATH"] += f":{workspace.path}/tmp"
    subprocess.run(
        [program("gcc"), "-g", "-o", workspace.path / "tmp/crasher", HERE / "../../incidents/crasher.c"]
    )
    workspace.done = workspace.cli("run", "--", *COMMAND)
    workspace.seen = (workspace.path / "results/seen").read_text()
    (workspace.first,) = (run.path.name for run in list_runs(workspace.path / ".otel-wf"))
    workspace.rows = {(row["name"], row["attempt"]): row for row in workspace.json("tasks")}
    workspace.why = {group["step"]: group for group in workspace.json("why")}
    return workspace


@pytest.fixture(scope="module")
def resumed(ran):
    """The same run, resumed with one more task, whose failure ends it."""
    ran.again = ran.cli("run", "--", *COMMAND, "-resume", "--fatal", status=1)
    return {row["name"]: row for row in ran.json("tasks")}


def test_a_failed_task_has_its_true_memory_and_a_curve(ran):
    shared = ran.rows["SHARED", 1]
    assert shared["status"] == "failed" and shared["exit_code"] == 3
    assert 200 * MIB < shared["peak_memory_bytes"] < 240 * MIB < 800 * MIB < shared["peak_rss_bytes"]
    assert shared["cpu_s"] > 0 and not shared["usage_partial"]
    recording = ran.recording(ran.first)
    assert max(point.memory_bytes or 0 for point in recording.curves()[shared["id"]]) > 200 * MIB
    stages = [span for span in recording.spans("stage") if span.text(attr.STEP) == "SHARED"]
    assert any("share.py" in " ".join(span.texts(attr.COMMAND_ARGS)) for span in stages)
    assert "no luck" in ran.cli("logs", "SHARED", ran.first).stdout


def test_tasks_have_their_tag_request_and_sizes(ran):
    seven = ran.rows["MAKE (7)", 1]
    assert (seven["label"], seven["output_bytes"]) == ("7", 3000)
    assert (seven["requested_memory_bytes"], seven["requested_walltime_s"]) == (300 * MIB, 3600)
    assert ran.rows["CRASH (s1)", 1]["input_bytes"] == 1004
    (retried,) = (row for (name, attempt), row in ran.rows.items() if attempt == 2)
    assert (retried["step"], retried["label"], retried["input_bytes"]) == ("RETRIED", None, 1000)
    assert ran.rows["NATIVE", 1]["peak_memory_bytes"] is None
    assert "inside Nextflow" in ran.rows["NATIVE", 1]["usage_note"]


def test_retries_are_attempts_and_jobs_are_linked_to_their_inputs_makers(ran):
    jobs = {span.span_id: span for span in ran.recording(ran.first).spans("job")}
    (second,) = (job for job in jobs.values() if job.integer(attr.JOB_ATTEMPT) == 2)
    linked = {link.type: jobs[link.span_id] for link in second.links}
    assert linked["depends_on"].name == "job MAKE (s1)"
    assert linked["retry_of"].failed and linked["retry_of"].text(attr.JOB_ID) == second.text(attr.JOB_ID)
    assert ran.why["RETRIED"]["recovered"] == 1


def test_each_ignored_error_is_one_failed_attempt_with_its_cause(ran):
    assert {step: group["cause"] for step, group in ran.why.items()} == {
        **dict.fromkeys(("SHARED", "RETRIED", "SUSPECT", "BEFORE", "AFTER", "SECRET"), "exit_status"),
        "CRASH": "crash",
        "KILLED": "killed",
        "MISSING": "missing_output",
        "SLOW": "time_limit",
    }
    assert len(ran.json("tasks", ran.first)) == len(ran.rows) == 15
    said = {step: " ".join(group["evidence"]) for step, group in ran.why.items()}
    assert "It made: Result.txt" in said["MISSING"] and ran.rows["MISSING", 1]["cpu_s"] is not None
    assert "no such module" in said["BEFORE"] and "cannot upload" in said["AFTER"]
    assert ran.why["SUSPECT"]["program"] == "samtools" and ran.rows["SUSPECT (7)", 1]["suspect"]
    samples = {row["sample"]: row["status"] for row in ran.json("samples", ran.first)}
    assert samples == {"s1": "failed", "7": "suspect"}
    assert ran.json("status", ran.first)[0]["status"] == "succeeded"
    assert "otel-wf: the workflow ignored failures in 8 steps: " in ran.done.stderr


def test_the_memory_of_a_killed_task_is_without_its_monitors(ran):
    (command,) = (
        each for each in ran.recording(ran.first).spans("subprocess") if each.text(attr.STEP) == "KILLED"
    )
    own = format_size(command.integer(attr.RSS_PEAK))
    assert f"Highest memory reading: {own}." in ran.why["KILLED"]["evidence"]


def test_each_failed_or_suspect_task_names_its_work_folder(ran):
    for step, group in ran.why.items():
        (line,) = (line for line in group["evidence"] if line.startswith("Its work folder is "))
        assert step in Path(line.removeprefix("Its work folder is "), ".command.run").read_text()


def test_an_incident_holds_the_pipelines_program_and_replays_with_that_copy(ran):
    incident, programs = ran.why["SHARED"]["incident"], ran.path / "pipeline/bin"
    assert packed(ran, incident) == {"share.py"}
    programs.rename(away := programs.with_name("away"))
    try:
        assert "same failure" in ran.cli("replay", incident, status=3).stderr
    finally:
        away.rename(programs)


def test_advice_has_no_selector_for_a_process_of_which_nothing_is_known(ran):
    config = ran.cli("advise", ran.first, "--format", "nextflow").stdout
    assert "// CRASH: from 0 tasks" in config and "withName: 'MAKE' {" in config
    assert not re.search(r"\{\s*\}", config)  # Nextflow would refuse the whole file.


def test_a_crash_in_a_scratch_folder_replays_under_gdb(ran):
    program("gdb")
    assert (ran.why["CRASH"]["program"], ran.why["CRASH"]["signal"]) == ("crasher", "SIGSEGV")
    done = ran.cli("replay", ran.rows["CRASH (s1)", 1]["incident"], "--gdb", status=None)
    assert "parse_record" in done.stdout + done.stderr


def test_no_secret_of_a_parameter_a_directive_or_the_config_is_recorded(ran):
    assert "refused [redacted:OTEL_WF_SECRET_API_TOKEN] and [redacted:PHRASE]" in str(ran.why["SECRET"])
    assert "PLANTED" not in str(list(ran.recording(ran.first).spans()))
    files = [path for path in (ran.path / ".otel-wf").rglob("*") if path.is_file()]
    assert [path for path in files if b"PLANTED" in path.read_bytes()] == []


def test_an_import_of_the_same_run_hides_those_secrets_too(ran, tmp_path):
    ran.cli("import", ".", env=(elsewhere := {"OTEL_WF_DIR": tmp_path}))
    said = ran.cli("why", env=elsewhere).stdout
    assert "refused [redacted:" in said and "PLANTED" not in said


def test_a_resumed_run_has_cached_tasks_at_no_cost_and_a_link(ran, resumed):
    cached = {name for name, row in resumed.items() if row["cached"]}
    assert {name.partition(" (")[0] for name in cached} == {"MAKE", "RETRIED", "SUSPECT", "SEES", "NATIVE"}
    assert resumed["MAKE (7)"]["label"] == "7" and resumed["MAKE (7)"]["cpu_s"] is None
    assert {name for name in cached if resumed[name]["suspect"]} == {"SUSPECT (7)"}
    assert f"SUSPECT (7) comes from the cache, but is suspect: otel-wf why {ran.first}" in ran.again.stderr
    assert "MAKE" not in {row["step"] for row in ran.json("cost")}
    assert re.search(r"MAKE \(7\) .*\(cached\)", ran.cli("tasks").stdout)
    (before,), (after,) = (list(each.spans("run")) for each in (ran.recording(ran.first), ran.recording()))
    assert [(link.span_id, link.type) for link in after.links] == [(before.span_id, "restart_of")]


def test_the_failure_that_ends_a_run_comes_first_and_what_it_stopped_is_secondary(ran, resumed):
    why = ran.json("why")
    assert (why[0]["step"], why[0]["cause"], why[0]["program"]) == (
        "FATAL",
        "command_not_found",
        "no-such-tool",
    )
    assert resumed["STOPPED"]["cause"] == "cancelled" and "STOPPED" not in {group["step"] for group in why}
    assert next(ran.recording().spans("run")).text(attr.CAUSE) == "command_not_found"


@pytest.mark.parametrize("monitor", ["exit 1", "kill -KILL $$", "echo noise; echo noise >&2; exit 0"])
def test_a_broken_monitor_changes_nothing_for_its_task(ran, tmp_path, monkeypatch, monitor):
    seen = next(ran.path.glob("work/*/*/seen")).parent
    folder = tmp_path / seen.name
    shutil.copytree(seen, folder)
    (folder / ".command.run").write_text((seen / ".command.run").read_text().replace(str(seen), str(folder)))
    (folder / ".command.sh").write_text((seen / ".command.sh").read_text() + "cat seen; echo bad >&2; exit 7")
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\ntouch {tmp_path}/started\n{monitor}\n")
    python.chmod(0o755)
    monkeypatch.setattr("sys.executable", str(python))
    (tickets := tmp_path / "it's $odd/tickets").mkdir(parents=True)

    def outcome(bash_env):
        done = ran.run("bash", "-ue", ".command.run", cwd=folder, env={"BASH_ENV": bash_env}, status=7)
        return (
            done.stdout,
            done.stderr,
            [(folder / name).read_text() for name in (".exitcode", ".command.err")],
        )

    ours = write_startup(tickets, theirs := ran.env["BASH_ENV"])
    assert outcome(ours) == outcome(theirs) and (tmp_path / "started").exists()
    shutil.rmtree(tickets)  # As on a node that does not see the recording.
    assert "mine" in "".join(outcome(ours)[:2])


@pytest.mark.long
def test_tasks_and_the_terminal_see_what_they_see_without_us(ran, resumed):
    shutil.rmtree(ran.path / "results")
    plain = ran.run(*COMMAND)
    assert (ran.path / "results/seen").read_text() == ran.seen
    assert all(text in ran.seen for text in ("typed", "FROM_BEFORE_SCRIPT=yes", "mine", "theirs.bash"))
    assert lines_of(plain) == lines_of(ran.done)
    assert "warning" not in ran.done.stderr


@pytest.mark.long
def test_a_pipeline_that_fails_before_its_first_task_is_a_workflow_error(workspace):
    with_nextflow(workspace).write("flow.nf", "workflow {\n    x = 1\n    ALIGN(x)\n}\n")
    workspace.cli("run", "--", "nextflow", "-log", "tmp/own.log", "run", "flow.nf", status=1)
    (group,) = workspace.json("why")
    assert group["cause"] == "workflow_error"
    assert "Missing process or function ALIGN" in str(group) and "flow.nf, line 3" in str(group)
