"""Labels, inputs that another task spoilt, expressions, and runs that fail before their first job."""

import json
import sys

import pytest

from otel_wf.engines.toil.labels import telling_apart
from tests.support.agreement import assert_failures_agree
from tests.support.containers import IMAGE
from tests.support.watched import WAIT_UNTIL_SEEN
from tests.support.workspace import QUICK, Workspace

UNTIL_SEEN = f"WATCHER=/proc/$0 {WAIT_UNTIL_SEEN}"  # In a stage whose $0 is the worker's process ID.


def tool(script, **inputs):
    bound = {name: {"type": kind, "inputBinding": {}} for name, kind in inputs.items()}
    made = {"made": {"type": "File?", "outputBinding": {"glob": "r.gz"}}}
    return {
        "class": "CommandLineTool",
        "baseCommand": ["bash", "-c", script],
        "inputs": bound,
        "outputs": made,
    }


def flow(steps, **inputs):
    steps = {name: {"in": {}, "out": [], **step} for name, step in steps.items()}
    return {"class": "Workflow", "inputs": inputs, "outputs": {}, "steps": steps}


def run_cwl(workspace, document, *arguments, **how):
    features = ("ScatterFeature", "SubworkflowFeature", "InlineJavascript")
    whole = {
        "cwlVersion": "v1.2",
        "requirements": {f"{name}Requirement": {} for name in features},
        **document,
    }
    path = workspace.write("flow.cwl", json.dumps(whole))
    return workspace.run("toil-cwl-runner", *QUICK, path, *arguments, **{"status": "fail", **how})


def test_tasks_in_a_scattered_subworkflow_have_their_sample(workspace, receiver):
    inner = flow({"align": {"in": {"s": "s"}, "run": tool("test $0 = liver", s="string")}}, s="string")
    samples = {"type": "string[]", "default": ["liver", "kidney", "spleen"]}
    document = flow({"each": {"scatter": "s", "in": {"s": "samples"}, "run": inner}}, samples=samples)
    done = run_cwl(workspace, document, env={"TOIL_OTEL_ENDPOINT": receiver.url, "OTEL_WF_SEND_TEXT": "0"})
    (entry,) = workspace.json("why")
    assert (
        sorted(entry["labels"]) == ["kidney", "spleen"] and "kidney" in done.stderr.split("otel-wf: run")[-1]
    )
    (row,) = workspace.json("tasks", "--label", "kid*", "--step", "each.align")
    assert (row["label"], row["status"]) == ("kidney", "failed")
    assert all("each.align (kidney)" in workspace.cli(name).stdout for name in ("why", "incidents"))
    assert receiver.spans and "kidney" not in str((receiver.traces, receiver.metrics, receiver.logs))


def test_wdl_labels_and_a_failed_expression(docker):
    workspace = docker.workspace()
    document = f"""\
    version 1.0
    task count {{
      input {{ File reads }}
      command <<< cat ~{{reads}} >>>
      output {{ Int n = read_int(stdout()) }}
      runtime {{ docker: "{IMAGE}" }}
    }}
    workflow flow {{
      input {{ Array[File] files }}
      scatter (i in range(length(files))) {{ call count {{ input: reads = files[i] }} }}
    }}
    """
    workspace.write("flow.wdl", document), workspace.write("a.fq", "1"), workspace.write("b.fq", "NA")
    inputs = json.dumps({"flow.files": ["a.fq", "b.fq"]})
    workspace.run("toil-wdl-runner", "flow.wdl", inputs, "--container=docker", *QUICK, status="fail")
    (entry,) = workspace.json("why")
    assert entry["labels"] == ["b.fq"] and "flow.wdl, line 5" in " ".join(entry["evidence"])
    workspace.run("toil-wdl-runner", "flow.wdl", inputs.replace("a.fq", "c.fq"), *QUICK, status="fail")
    (entry,) = workspace.json("why")
    assert (entry["cause"], entry["reason"]) == ("workflow_error", "missing_input"), entry


@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        ([{"r.lane": "1", "r.sample": "a"}, {"r.lane": "2", "r.sample": "b"}], ["a", "b"]),
        ([{"s": s, "ref": "hg38", "chr": c} for s in "ab" for c in "XY"], ["a,X", "a,Y", "b,X", "b,Y"]),
        ([{"ref": "hg38", "sample": "a"}], ["a"]),
    ],
)
def test_a_label_is_as_little_as_tells_the_siblings_apart(rows, labels):
    assert telling_apart(rows) == labels


def test_a_truncated_input_leads_to_the_task_or_the_path_that_it_came_from(workspace):
    workspace.run("sh", "-c", "seq 9999 | gzip | head -c 99 > mine.gz")
    killed = f"sh -c 'seq 99999 | gzip | head -c 900; {UNTIL_SEEN}; kill -KILL $$' $PPID | cat > r.gz"
    steps = {
        "align": {"out": ["made"], "run": tool(killed)},
        "count": {"in": {"f": "align/made"}, "run": tool("gzip -t $0", f="File?")},
        "check": {"in": {"f": "reads"}, "run": tool("set -e\ngzip -t $0", f="File")},
    }
    done = run_cwl(workspace, flow(steps, reads="File"), "--reads", "mine.gz")
    why = {entry["step"]: entry for entry in workspace.json("why")}
    assert why["count"]["evidence"][-1].endswith(
        "the task align wrote it, and there sh was killed by SIGKILL."
    )
    assert why["check"]["evidence"][-1] == f"The input {workspace.path}/mine.gz is truncated."
    assert why["align"]["hidden"] and "align: hidden killed" in done.stderr
    (incident,) = [each for each in workspace.json("incidents") if each["step"] == "check"]
    assert incident["inputs"] == 1
    printed = (
        workspace.cli("replay", incident["id"], "--no-run").stderr.split("$ ", 1)[1].split("\nTo run")[0]
    )
    assert "unexpected end of file" in workspace.run("sh", "-c", printed, status=1).stderr


def test_a_hidden_crash_shows_at_the_end_of_a_run_that_passes(workspace):
    done = run_cwl(workspace, tool(f"sh -c '{UNTIL_SEEN}; kill -SEGV $$' $PPID | cat"), status=0)
    assert "succeeded" in done.stderr and "flow: hidden crash (sh, SIGSEGV)" in done.stderr
    assert [task["status"] for task in workspace.json("tasks")] == ["succeeded"]
    workspace.cli("report", "-o", "report.html")
    assert "hidden crash" in (workspace.path / "report.html").read_text()


@pytest.fixture(scope="module")
def cwl_failures(module_workspace):
    module_workspace.write("r.gz", "<!doctype html>")
    output = {"o": {"type": "File", "outputBinding": {"glob": "o"}}}
    steps = {
        "check": {"in": {"f": "reads"}, "run": tool("gzip -t < $0 || ls $0.tbi", f="File")},
        "lost": {"run": {**tool("echo 'error: no reads' >&2; touch R.gz"), "outputs": output}},
        "trim": {"run": {**tool("true", f="File?"), "arguments": ["$(inputs.f.basename.trim())"]}},
    }
    run_cwl(module_workspace, flow(steps, reads="File"), "--reads", "r.gz")
    why = {entry["step"]: entry for entry in module_workspace.json("why")}
    assert why.keys() == steps.keys()
    return why


@pytest.fixture(scope="module")
def python_failures(tmp_path_factory):
    body = """
    import json
    def fetch(job):
        with open(path := os.path.join(job.fileStore.getLocalTempDir(), "sheet.json"), "w") as file:
            file.write("<html>404</html>")
        job.addChildJobFn(read, job.fileStore.writeGlobalFile(path))
    def read(job, sheet): json.load(open(job.fileStore.readGlobalFile(sheet)))
    def fill(job): subprocess.run('head -c 30M /dev/zero > big; exit 3', shell=True, check=True)
    class Reference:
        def __reduce__(self): return open, ("/no/such/genome.fa",)
    def align(job, reference): pass
    def root(job):
        job.addChildJobFn(fetch), job.addChildJobFn(fill), job.addChildJobFn(align, Reference())
    """
    workspace = Workspace(tmp_path_factory.mktemp("python"))
    workspace.toil(body, status="fail")
    assert_failures_agree(workspace.path / ".otel-wf")
    why = workspace.json("why")
    assert sorted(entry["step"] for entry in why) == ["align", "fill", "read"]
    return {entry["step"]: entry for entry in why}


def test_a_failed_expression_shows_itself_its_input_and_its_error(cwl_failures):
    entry = cwl_failures["trim"]
    assert entry["evidence"] == [
        "This expression failed: $(inputs.f.basename.trim())",
        "It was given inputs.f = null",
        "It said: TypeError: Cannot read properties of null (reading 'basename')",
    ]


@pytest.mark.parametrize(
    ("kind", "arguments", "reason", "words"),
    [
        ({"type": "File", "secondaryFiles": [".fai"]}, ["--ref", "r.fa"], "missing_input", "r.fa.fai"),
        ("File", ["--ref", "absent.fa"], "missing_input", "absent.fa"),
        ("File", [], "missing_input", "--ref"),
        ("Flie", ["--ref", "r.fa"], None, "Flie"),
    ],
)
def test_a_cwl_run_that_fails_before_its_first_job_is_explained(workspace, kind, arguments, reason, words):
    workspace.write("r.fa", ">c")
    run_cwl(workspace, {**tool("true"), "inputs": {"ref": kind}}, *arguments)
    (entry,) = workspace.json("why")
    assert (entry["cause"], entry["reason"]) == ("workflow_error", reason) and words in str(entry["evidence"])


def test_a_python_workflow_that_cannot_import_its_input_is_explained(workspace):
    script = "from toil.common import Toil\nfrom toil.job import Job\nwith Toil(Job.Runner.getDefaultOptions('js')) as t: t.importFile('absent.fq')"
    workspace.run(sys.executable, workspace.write("flow.py", script), status=1)
    (entry,) = workspace.json("why")
    assert entry["cause"] == "workflow_error" and "absent.fq" in str(entry["evidence"])


def test_asking_for_help_is_no_run(workspace):
    run_cwl(workspace, tool("true"), "--help", status=0)
    assert not (workspace.path / ".otel-wf").exists()


def test_a_failed_task_that_took_more_disk_than_it_asked_for_is_told_so(python_failures):
    assert python_failures["fill"]["evidence"][-1].endswith(
        "of disk, more than the 9.5 MiB that it asked for."
    )


def test_a_job_that_cannot_be_loaded_is_explained(python_failures):
    entry = python_failures["align"]
    assert entry["cause"] == "exception" and "genome.fa" in entry["evidence"][0]


def test_wdl_has_missing_outputs_sees_through_eval_and_names_the_users_path(docker):
    workspace = docker.workspace()
    tasks = {
        "lost": ("echo x > Out.txt; echo 'wrote 1 line' >&2", 'File o = "out.txt"'),
        "unread": ("true", 'Int n = read_int("n.txt")'),
        "evals": ('set -eo pipefail; c="gzip -t nosuch.gz | sort"; eval "$c"', ""),
        "page": ("wc ~{f}; cat ~{f}/x", ""),
    }
    document = "version 1.0\nworkflow flow {{\ninput {{ File f }}\n{}\n}}\n".format(
        "\n".join(f"call {name} {{ input: f = f }}" for name in tasks)
    )
    for name, (command, output) in tasks.items():
        document += f'task {name} {{\ninput {{ File f }}\ncommand <<< {command} >>>\noutput {{ {output} }}\nruntime {{ docker: "{IMAGE}" }}\n}}\n'
    workspace.write("flow.wdl", document), workspace.write("r.fq", "<html></html>")
    workspace.run(
        "toil-wdl-runner", "flow.wdl", '{"flow.f": "r.fq"}', "--container=docker", *QUICK, status="fail"
    )
    why = {entry["step"].split(".")[-1]: entry for entry in workspace.json("why")}
    told = {step: "\n".join(entry["evidence"]) for step, entry in why.items()}
    assert why["lost"]["cause"] == why["unread"]["cause"] == "missing_output"
    assert "out.txt is missing\nIt made: Out.txt\nIts stderr ends: wrote 1 line" in told["lost"]
    assert "n.txt is missing\nNo new file" in told["unread"]
    assert "wrote 1 line" in workspace.cli("replay", why["lost"]["incident"], status=None).stderr
    assert why["evals"]["program"] == "gzip"
    assert f"{workspace.path}/r.fq/x" in told["page"] and "/mnt/" not in told["page"]
    assert f"The input {workspace.path}/r.fq is a web page" in told["page"]


def test_cwl_names_a_staged_input_by_the_users_path_and_quotes_a_tool_that_passed(
    module_workspace, cwl_failures
):
    told = {step: "\n".join(entry["evidence"]) for step, entry in cwl_failures.items()}
    assert f"'{module_workspace.path}/r.gz.tbi'" in told["check"] and "r.gz is a web page" in told["check"]
    assert "It made: R.gz\nIt said: error: no reads" in told["lost"]


def test_a_python_jobs_own_error_is_placed_in_its_code_and_its_input_is_looked_at(python_failures):
    entry = python_failures["read"]
    assert entry["evidence"][-1] == "The input sheet.json is a web page; the task fetch wrote it."
    assert "flow.py" in entry["evidence"][1] and entry["reason"] == "wrong_input"
