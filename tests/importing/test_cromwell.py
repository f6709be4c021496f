"""Cromwell's metadata: written here in the form of its cloud backends, and from real runs."""

import json

import pytest

from otel_wf.base.errors import UserError
from tests.support.containers import built_image
from tests.support.importing import imported
from tests.support.nextflow import java_engine
from tests.support.secrets import assert_nowhere
from tests.support.work_folders import SECRET, by_step, packed, replayed, state_of, with_pipeline

SAME = "The same failure as in the run"
PREEMPTED = (
    "Task w.align:0:1 failed. GCP Batch task exited with VMPreemption(50001). Task 7:align was preempted"
)
EVENTS = {"Pending": 0, "RunningJob": 1, "vmStartTime": 5, "vmEndTime": 15, "UpdatingJobStore": 20}


def at(minute):
    return f"2026-01-01T00:{minute:02}:00.000Z"


def call(status="Done", said=None, **fields):
    events = [{"description": name, "startTime": at(minute)} for name, minute in EVENTS.items()]
    failures = [{"message": said, "causedBy": []}] if said else []
    return {
        "executionStatus": status,
        "start": at(0),
        "end": at(21),
        "executionEvents": events,
        "failures": failures,
        **fields,
    }


def metadata(calls, status="Succeeded", **fields):
    return json.dumps({"workflowName": "w", "id": "7", "status": status, "calls": calls, **fields})


def test_a_cloud_run_has_its_attempts_requests_paid_times_and_one_label_for_each_sample(workspace):
    asked = {
        "cpu": "4",
        "memory": "7.5 GB",
        "disks": "local-disk 10 SSD, /ref 5 HDD",
        "gpuCount": "2",
        "gpuType": "t4",
    }
    samples = [{"ref": "gs://b/hg38.fa", "reads": f"gs://b/{name}.fq"} for name in ("NA1", "NA2")]
    aligned = [
        call("RetryableFailure", PREEMPTED, shardIndex=0, inputs=samples[0]),
        call(shardIndex=0, attempt=2, inputs=samples[0], runtimeAttributes=asked),
        call(shardIndex=1, inputs=samples[1], callCaching={"hit": True}),
    ]
    inner = {"id": "8", "calls": {"qc.count": [call()]}}
    checked = [
        call(
            shardIndex=n,
            start=at(30),
            inputs={"bam": f"gs://b/w/7/call-align/shard-{n}/out.bam"},
            subWorkflowMetadata=inner,
        )
        for n in (0, 1)
    ]
    workspace.cli("import", "-", input=metadata({"w.check": checked, "w.align": aligned}))
    tasks = {(task.step, task.label, task.attempt): task for task in workspace.recording().tasks()}
    assert set(tasks) == {
        *(("w.align", "NA1.fq", 1), ("w.align", "NA1.fq", 2), ("w.align", "NA2.fq", 1)),
        *(("w.check.count", "NA1.fq", 1), ("w.check.count", "NA2.fq", 1)),
    }
    retry, cached = tasks["w.align", "NA1.fq", 2], tasks["w.align", "NA2.fq", 1]
    assert (retry.queue_s, retry.duration_s, retry.peak_memory_bytes) == (300, 600, None)
    assert (
        tuple(retry.request)[:3] == (4, 7.5 * 2**30, 15 * 2**30)
        and retry.requested_accelerators == "gpu:t4:2"
    )
    assert cached.cached and cached.duration_s is None
    (why,) = workspace.json("why")
    assert (why["cause"], why["recovered"]) == ("cancelled", 1) and "preempted" in why["evidence"][0]
    assert workspace.recording().state().status == "succeeded"


def test_a_failure_in_a_bucket_has_what_the_metadata_knows_and_says_what_it_lacks(workspace):
    said = "Job w.a:NA:1 exited with return code 139"
    crashed = call(
        "Failed", said, returnCode=139, callRoot="gs://b/w/7/call-a", commandLine=f"bwa mem {SECRET}"
    )
    calls = {"w.a": [crashed], "w.b": [call("Running")], "w.c": [call(subWorkflowId="8")]}
    failures = [{"message": "Workflow failed", "causedBy": [{"message": said}]}]
    text = metadata(calls, "Failed", failures=failures, inputs={"w.api_token": SECRET})
    notes = workspace.cli("import", "-", input=text).stderr
    assert all(
        words in notes for words in ("in a bucket", "1 unfinished task", "expandSubWorkflows", "no memory")
    )
    (why,) = workspace.json("why")
    assert (why["cause"], why["program"], why["commands"]) == ("crash", "bwa", [])
    assert "in a bucket, gs://b/w/7/call-a" in why["evidence"][-1]
    assert SECRET not in str(workspace.spans())


def test_a_workflow_that_fails_before_its_first_task_is_a_workflow_error(workspace):
    cause = {"message": "Required workflow input 'w.reads' not specified"}
    failures = [{"message": "Workflow input processing failed", "causedBy": [cause]}]
    workspace.cli("import", "-", input=metadata({}, "Failed", failures=failures))
    (why,) = workspace.json("why")
    assert why["cause"] == "workflow_error" and cause["message"] in why["evidence"][1]


def test_lines_that_a_client_printed_above_the_metadata_are_passed_over():
    assert len(imported(b"Server: http://localhost\n" + metadata({"w.a": [call()]}).encode()).tasks) == 1


def script(folder, body):
    return f'#!/bin/bash\n\ntee x < y >&2 &\n(\ncd {folder}/execution\n\n{body}\n)  > "$out7" 2> "$err7"\necho $? > rc\n'


def test_paths_in_the_metadata_lead_to_nothing_that_the_call_was_not_given(workspace):
    private, root = workspace.write("home/private.txt", "PRIVATE\n"), workspace.path / "w/7"
    for folder, named in (
        (root / "call-a", root / "call-a"),
        (root / "call-b", "/elsewhere"),
        (private.parent,) * 2,
    ):
        workspace.write(f"{folder}/inputs/1/given.txt", "given\n")
        workspace.write(
            f"{folder}/execution/script", script(named, f"cat {folder}/inputs/1/given.txt; exit 3")
        )
    (root / "call-a/execution/stderr").symlink_to(private)
    roots = {
        "a": root / "call-a",
        "b": root / "call-b",
        "c": private.parent,
        "d": root / "call-d/../../../home",
    }
    leading = {
        "returnCode": 3,
        "stderr": str(private),
        "inputs": {"x": str(private)},
        "commandLine": f"cat {private}",
    }
    calls = {f"w.{name}": [call("Failed", callRoot=str(place), **leading)] for name, place in roots.items()}
    workspace.cli("import", "-", input=metadata(calls, "Failed"))
    (incident,) = workspace.json("incidents")
    assert incident["step"] == "w.a" and packed(workspace, incident["id"]) == {"given.txt"}
    assert "PRIVATE" not in str(workspace.spans())


def test_a_command_too_long_for_an_argument_replays_from_its_script(workspace):
    folder = workspace.path / "w/7/call-a"
    body = f"# {'x' * 200_000}\ncat {folder}/inputs/1/given.txt >&2; exit 3"
    text = script(folder, body).replace("tee x < y", "out7=out err7=/dev/stderr\ntee </dev/null")
    for name, content in {
        "inputs/1/given.txt": "error: no\n",
        "execution/script": text,
        "execution/stderr": "error: no\n",
    }.items():
        workspace.write(f"{folder}/{name}", content)
    workspace.cli(
        "import", "-", input=metadata({"w.a": [call("Failed", callRoot=str(folder), returnCode=3)]}, "Failed")
    )
    folder.rename(workspace.path / "gone")
    assert replayed(workspace, workspace.json("incidents")[0]["id"]).startswith(SAME)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (metadata({"w.a": [call()]})[:-9], "damaged or cut short"),
        (metadata({"w.a": [call(attempt="first")]}), r"Expected `int`, got `str` - at `\$.calls"),
        (f"[{metadata({})}, {metadata({})}]", "lists 2 workflows"),
        (metadata({"w.a": [{"attempt": 1}]}), "without includeKey"),
    ],
)
def test_metadata_that_cannot_be_read_is_refused_with_the_reason(text, problem):
    with pytest.raises(UserError, match=problem):
        imported(text.encode())


def run_cromwell(workspace, settings):
    home = with_pipeline(workspace)
    samples = [str(home / "data" / name) for name in ("good.txt", "bad.txt")]
    inputs = {"faults.samples": samples, "faults.tool": str(home / "bin/fragile"), "faults.api_token": SECRET}
    workspace.write("inputs.json", json.dumps(inputs))
    workspace.write("options.json", '{"workflow_failure_mode": "ContinueWhilePossible"}')
    common = 'include required(classpath("application"))\ndocker.hash-lookup.enabled = false\ncall-caching.enabled = true\n'
    variables = {"JAVA_OPTS": f"-Dconfig.file={workspace.write('cromwell.conf', common + settings)}"}
    options = "-i ../inputs.json -o ../options.json -m metadata.json"
    workspace.run(
        "sh", "-c", f"cd launch; {java_engine('cromwell')} run faults.wdl {options}", env=variables, status=1
    )
    before = state_of(home)
    workspace.cli("import", home / "metadata.json")
    why = by_step(workspace.json("why"))
    assert {step: (row["cause"], row["program"], row["recovered"]) for step, row in why.items()} == {
        "search": ("exit_status", "bash", 0),
        "unpack": ("exit_status", "gzip", 0),
        "flaky": ("exit_status", "bash", 1),
        "misnamed": ("missing_output", "bash", 0),
        "boxed": ("crash", "fragile", 0),
    }
    assert why["search"]["labels"] == ["bad.txt,bad"] and "It made: Out.txt" in why["misnamed"]["evidence"]
    assert why["unpack"]["evidence"][-1].endswith("cut.gz is truncated; the task faults.cut wrote it.")
    assert [task.step for task in workspace.recording().tasks() if task.cached] == ["faults.again"]
    assert state_of(home) == before
    assert_nowhere(workspace, [SECRET])
    workspace.run("mv", "launch", "moved")
    for step in ("search", "unpack", "boxed"):
        assert replayed(workspace, why[step]["incident"]).startswith(SAME)
    workspace.cli("import", "moved/metadata.json")
    assert replayed(workspace, by_step(workspace.json("why"))["boxed"]["incident"]).startswith(SAME)


@pytest.mark.long
def test_a_real_run_with_docker_is_explained_and_replays(docker):
    run_cromwell(docker.workspace(), "")


ON_SLURM = '''
backend.default = Slurm
backend.providers.Slurm {
  actor-factory = "cromwell.backend.impl.sfs.config.ConfigBackendLifecycleActorFactory"
  config {
    runtime-attributes = "String? docker"
    submit = "sbatch -D ${cwd} -o ${out} -e ${err} --mem 200 --wrap \\"/bin/bash ${script}\\""
    submit-docker = """
      sbatch -D ${cwd} -o ${out} -e ${err} --mem 200 \\
        --wrap "apptainer exec --userns --containall --bind ${cwd}:${docker_cwd} IMAGE ${job_shell} ${docker_script}"
    """
    kill = "scancel ${job_id}"
    check-alive = "squeue -j ${job_id}"
    job-id-regex = "Submitted batch job (\\\\d+).*"
    script-epilogue = ""
  }
}
'''


@pytest.mark.long
def test_a_real_run_on_slurm_with_apptainer_is_explained_and_replays(slurm, apptainer):
    workspace = slurm.workspace()
    workspace.env.update(apptainer)
    run_cromwell(workspace, ON_SLURM.replace("IMAGE", str(built_image("image.sif"))))
