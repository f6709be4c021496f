"""Tasks that pass although a program in them failed are found, and healthy ones are left alone."""

import pytest

from otel_wf.conventions import attributes as attr
from otel_wf.leader.checkup import check_kernel
from otel_wf.worker.usage import stage_exits
from tests.corpus.silent import suspects
from tests.corpus.silent_cases import FOUND_LATER, HEALTHY, SILENT
from tests.support.containers import IMAGE
from tests.support.servers import program
from tests.support.tasks import Ran
from tests.support.workspace import QUICK, wait_for


@pytest.mark.parametrize("statuses", [True, False], ids=["with_stage_statuses", "as_on_an_old_kernel"])
def test_most_silent_failures_are_found_and_no_healthy_task_raises_an_alarm(workspace, rscript, statuses):
    for name in ("bwa", "samtools", "bcftools", "java", "node", "jq", "zstd", "gcc"):
        program(name)
    entries = suspects(workspace, [*(script for _, script in SILENT), *HEALTHY], statuses=statuses)
    assert [script for script, entry in zip(HEALTHY, entries[len(SILENT) :], strict=True) if entry] == []
    found = [(name, entry) for (name, _), entry in zip(SILENT, entries, strict=False) if entry]
    assert [case for case in FOUND_LATER if not entries[SILENT.index(case)]] == []
    assert len(found) >= 0.85 * len(SILENT)
    assert all(entry["program"] == name and entry["hidden"] and entry["incident"] for name, entry in found)


INNER = "the script of the inner `bash -c`"


# The advised line goes where the script has an @.
@pytest.mark.parametrize(
    ("script", "place", "fix"),
    [
        ("@cat absent | sort > out", "its script", "set -o pipefail"),
        ("@cat absent > out; sort out", "its script", "set -e"),
        ("@cat absent | sort > out; sort out", "its script", "set -e -o pipefail"),
        ("@set -e; cat absent | sort > out; sort out", "its script", "set -o pipefail"),
        ("@set -euo pipefail; n=$(cat absent; echo x); echo $n", "its script", "shopt -s inherit_errexit"),
        ("@n=$(cat absent; echo x); echo $n", "its script", "set -e; shopt -s inherit_errexit"),
        ("set -euo pipefail; bash -c '@cat absent | wc -l > n'", INNER, "set -o pipefail"),
        ("set -euo pipefail; bash inner.sh; echo done", "`inner.sh`", "set -o pipefail"),
    ],
)
def test_the_fix_that_is_advised_makes_the_script_fail(workspace, script, place, fix):
    workspace.write("inner.sh", "cat absent | wc -l > n")
    workspace.cli("exec", "--", "bash", "-c", script.replace("@", ""))
    assert workspace.json("why")[0]["advice"].endswith(f". Begin {place} with `{fix}`, and make them again.")
    workspace.write("inner.sh", f"{fix}; cat absent | wc -l > n")
    workspace.run("bash", "-c", script.replace("@", f"{fix}; "), status=1)


def test_each_shell_gets_its_own_fix_and_an_option_that_was_turned_off_is_turned_on_there(workspace):
    script = "set -e; set {}e; bash -c '{}cat absent | wc -l > n'; echo done"
    workspace.cli("exec", "--", "bash", "-c", script.format("+", ""))
    fixes = f"Change `set +e` in its script to `set -e`, begin {INNER} with `set -o pipefail`, and make"
    assert fixes in workspace.json("why")[0]["advice"]
    workspace.run("bash", "-c", script.format("-", "set -o pipefail; "), status=1)


@pytest.mark.parametrize(
    "script", ["exec >> run.log 2>&1; cat $1 | wc -l", "L=run.log; cat $1 2>&1 > out | tee -a $L"]
)
def test_the_log_that_a_script_file_opens_is_read_but_not_what_an_earlier_run_left_there(workspace, script):
    workspace.write("task.sh", script)
    workspace.cli("exec", "--run", "r", "--name", "bad", "--", "bash", "task.sh", "absent")
    workspace.cli("exec", "--run", "r", "--name", "good", "--", "bash", "task.sh", "task.sh")
    assert [(each["step"], each["program"]) for each in workspace.json("why")] == [("bad", "cat")]


def test_a_healthy_script_that_talks_loads_no_grammar(workspace):
    body = """
    def task_healthy():
        script = "echo 'error rate 0.1' >&2; (sleep .1; grep a /dev/null) | sort; yes | head -1"
        subprocess.run(["bash", "-c", script], check=True, capture_output=True)
    def task_after():
        assert "tree_sitter" not in sys.modules and "otel_wf.worker.failures" not in sys.modules
    """
    Ran(workspace, body).passed("after")


def test_a_toil_run_ends_by_naming_its_suspect_and_notes_what_each_task_stored(workspace, inbox):
    body = """
    def root(job):
        subprocess.run("cat absent.fq | bgzip > out.gz; head -c 20 out.gz > cut.gz", shell=True, check=True)
        job.fileStore.writeGlobalFile("out.gz"), job.fileStore.writeGlobalFile("cut.gz")
    """
    program("bgzip")
    said = workspace.toil(body, env={"OTEL_WF_NOTIFY": inbox.url}).stderr
    wait_for(lambda: "cat: absent.fq: No such file" in inbox.text, "a message")
    assert "root: hidden exit_status (cat" in said and "cat: absent.fq: No such file" in said
    (task,) = workspace.spans("task")
    assert not task.failed and task.flag(attr.SUSPECT) and task.integer(attr.OUTPUT_SIZE) == 28 + 20
    assert [name.rpartition("/")[2] for name in task.texts(attr.TASK_OUTPUTS_CUT)] == ["cut.gz"]


def test_a_suspect_is_found_inside_a_wdl_container(docker):
    workspace = docker.workspace()
    task = f'command <<<\ncat absent.fq | sort > out\n>>>\nruntime {{ docker: "{IMAGE}" memory: "200M" }}'
    flow = workspace.write(
        "flow.wdl", f"version 1.0\ntask merge {{\n{task}\n}}\nworkflow flow {{ call merge }}"
    )
    workspace.run("toil-wdl-runner", flow, "--container=docker", *QUICK)
    assert [(each["step"], each["program"], each["hidden"]) for each in workspace.json("why")] == [
        ("merge", "cat", True)
    ]


def test_exec_notes_the_outputs_that_its_command_names(workspace):
    workspace.write("in.txt", "12345")
    workspace.cli("exec", "--", "sh", "-c", "cp in.txt a.vcf; sort /dev/null > none 2> log")
    (task,) = workspace.spans("task")
    noted = task.texts(attr.TASK_OUTPUTS_EMPTY), task.texts(attr.TASK_OUTPUTS_CUT)
    assert noted == ((str(workspace.path / "none"),), (str(workspace.path / "a.vcf"),))
    assert task.integer(attr.OUTPUT_SIZE) == 5


def test_doctor_says_what_an_old_kernel_cannot_see(monkeypatch):
    monkeypatch.setattr(stage_exits, "SUPPORTED", False)
    assert "with no word on stderr" in check_kernel().detail
    monkeypatch.delattr("os.pidfd_open", raising=False)
    assert "this Python cannot ask" in check_kernel().detail
