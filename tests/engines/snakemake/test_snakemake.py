import signal
from importlib.util import find_spec

import pytest

from otel_wf.base.units import MIB
from otel_wf.conventions import attributes as attr
from tests.support.held import HOLD_UNTIL_REPORTED
from tests.support.receiver import Receiver

pytestmark = pytest.mark.skipif(not find_spec("snakemake"), reason="Snakemake needs Python 3.11")
SNAKEMAKE = ("snakemake", "--cores=4", "--scheduler=greedy", "--latency-wait=1")
LOCAL = {"OTEL_WF_ENDPOINT": "local"}

HEALTHY = """
    rule all:
        input: "total.txt", "piped.txt", "flaky.txt", "flag", "background"

    rule hold:
        input: "{size}.in"
        output: "{size}.out"
        threads: 2
        resources: mem_mb=500, runtime=10
        shell: "$HOLD {wildcards.size} size={wildcards.size} && cp {input} {output}"

    rule total:
        input: "20.out", "150.out"
        output: "total.txt"
        run:
            held = b"x" * (250 << 20)
            try:
                shell("exit 3")
            except Exception:
                shell("cat {input} > {output}")

    rule produce:
        output: pipe("stream")
        shell: "echo streamed > {output}"

    rule consume:
        input: "stream"
        output: "piped.txt"
        shell: "cat {input} > {output}"

    rule flaky:
        output: "flaky.txt"
        retries: 1
        resources: attempt=lambda wildcards, attempt: attempt
        shell: "test {resources.attempt} = 2 && touch {output}"

    rule flag:
        output: touch("flag")
        shell: "true"

    rule background:
        output: "background"
        shell: "(nohup sh -c 'sleep 1; $HOLD 200 background; touch {output}' >/dev/null 2>&1 &); "
               "until [ -e {output} ]; do sleep 0.2; done"
"""
BROKEN = """
    import sys

    rule all:
        input: "good.out", "bad.out", "forgotten.txt", "deep/scripted.txt", "raised.txt", "empty.txt", "end"

    rule produce:
        output: pipe("stream")
        shell: "echo streamed > {output}"

    rule choke:
        input: "stream"
        output: "end"
        shell: "cat {input}; exit 4"

    rule hollow:
        output: ensure("empty.txt", non_empty=True)
        shell: "touch {output}"

    rule scan:
        input: "{sample}.in"
        output: "{sample}.out"
        log: "logs/{sample}.log"
        shell: "sh scan.sh {input} > {output} 2> {log}"

    rule forget:
        output: "forgotten.txt"
        shell: "touch other.txt"

    rule scripted:
        input: "bad.in"
        output: "deep/scripted.txt"
        script: "check.py"

    rule raising:
        input: "bad.in"
        output: "raised.txt"
        retries: 1
        run:
            print("about to raise", file=sys.stderr)
            raise KeyError("mine")
"""


@pytest.fixture(scope="module")
def healthy(module_workspace):
    workspace, receiver = module_workspace, Receiver()
    workspace.write("Snakefile", HEALTHY)
    workspace.write("20.in", "a" * 20)
    workspace.write("150.in", "b" * 150)
    workspace.run(*SNAKEMAKE, env={"OTEL_WF_ENDPOINT": receiver.url, "HOLD": HOLD_UNTIL_REPORTED})
    receiver.close()
    workspace.receiver = receiver
    workspace.tasks = {(task["name"], task["attempt"]): task for task in workspace.json("tasks")}
    return workspace


@pytest.fixture(scope="module")
def broken(tmp_path_factory, module_workspace):
    workspace = type(module_workspace)(tmp_path_factory.mktemp("broken"))
    workspace.write("Snakefile", BROKEN)
    workspace.write("scan.sh", "if grep -q poison $1; then echo cannot parse >&2; kill -SEGV $$; fi")
    workspace.write("check.py", "import sys\nsys.exit(5 * ('poison' in open(snakemake.input[0]).read()))")
    workspace.write("good.in", "fine")
    sample = workspace.write("bad.in", "poison")
    workspace.said = workspace.run(*SNAKEMAKE, "--keep-going", env=LOCAL, status=1).stderr
    sample.unlink()
    workspace.failures = {failure["step"]: failure for failure in workspace.json("why")}
    return workspace


def test_a_run_is_one_whole_trace_of_rules_and_commands(healthy):
    assert (healthy.path / "total.txt").read_text() == "a" * 20 + "b" * 150
    spans = {span.span_id: span for span in healthy.spans()}
    assert healthy.receiver.span_ids == sorted(spans)
    assert len({span.trace_id for span in spans.values()}) == 1
    for command in healthy.spans("subprocess"):
        task = spans[command.parent_id]
        job = spans[task.parent_id]
        assert (task.type, job.type, spans[job.parent_id].type) == ("task", "job", "run")
    steps = [span.text(attr.STEP) for span in healthy.spans("subprocess")]
    assert sorted(steps) == [
        "background",
        "consume",
        "flag",
        "flaky",
        "flaky",
        "hold",
        "hold",
        "produce",
        "total",
        "total",
    ]
    assert healthy.json("runs")[0]["status"] == "succeeded"
    assert not list(healthy.recording().folder.journals.iterdir())


def test_rules_that_run_side_by_side_have_their_own_usage(healthy):
    small, big = healthy.tasks["hold[size=20]", 1], healthy.tasks["hold[size=150]", 1]
    assert 20 * MIB < small["peak_memory_bytes"] < 70 * MIB
    assert 150 * MIB < big["peak_memory_bytes"] < 200 * MIB
    assert (small["input_bytes"], big["input_bytes"]) == (20, 150)
    request = (big["requested_cores"], big["requested_memory_bytes"], big["requested_walltime_s"])
    assert request == (2, 500 * 10**6, 600)
    assert healthy.tasks["consume", 1]["input_bytes"] is None


def test_work_that_a_rule_puts_in_the_background_counts(healthy):
    assert 200 * MIB < healthy.tasks["background", 1]["peak_memory_bytes"] < 250 * MIB


def test_a_run_block_is_measured_and_may_handle_a_failure(healthy):
    total = healthy.tasks["total", 1]
    assert (total["status"], total["incident"]) == ("succeeded", None)
    assert total["peak_memory_bytes"] > 250 * MIB
    assert total["requested_memory_bytes"] is None


def test_jobs_link_to_what_they_waited_for_and_to_the_attempt_before(healthy):
    jobs = {span.span_id: span for span in healthy.spans("job")}
    links = {
        (job.name, k.type, jobs[k.span_id].name)
        for job in jobs.values()
        for k in job.links
        if k.span_id in jobs
    }
    assert links >= {("total", "depends_on", "hold[size=20]"), ("flaky", "retry_of", "flaky")}
    assert [healthy.tasks["flaky", n]["status"] for n in (1, 2)] == ["failed", "succeeded"]


def test_each_kind_of_failure_has_its_cause_and_an_incident(broken):
    causes = {step: (failure["cause"], failure["count"]) for step, failure in broken.failures.items()}
    assert causes == {
        "scan": ("crash", 1),
        "forget": ("missing_output", 1),
        "choke": ("exit_status", 1),
        "hollow": ("missing_output", 1),
        "scripted": ("exit_status", 1),
        "raising": ("exception", 3),
    }
    assert all(failure["incident"] for failure in broken.failures.values())
    assert "cannot parse" in " ".join(broken.failures["scan"]["evidence"])
    assert "forgotten.txt" in " ".join(broken.failures["forget"]["evidence"])
    assert "KeyError: 'mine'" in broken.failures["raising"]["evidence"]
    *earliest, _ = broken.failures.values()  # The run's last lines have room for five.
    for failure in (each for each in earliest if each["step"] != "raising"):
        assert f"otel-wf replay {failure['incident']}" in broken.said
    assert "and 1 more kind of failure" in broken.said


def test_a_retry_inside_a_rules_own_process_is_no_requeue_and_keeps_what_the_rule_printed(broken):
    """Snakemake tries it twice in the first job's process, and once more in a second job."""
    assert [task["attempt"] for task in broken.json("tasks") if task["step"] == "raising"] == [1, 1, 2]
    assert not [span for span in broken.spans() if attr.BATCH_REQUEUES in span.attributes]
    assert broken.cli("logs", "raising").stdout.count("\nabout to raise\n") == 3


@pytest.mark.parametrize(("step", "status"), [("scan", 128 + signal.SIGSEGV), ("scripted", 5)])
def test_a_failed_rule_replays_without_its_input(broken, step, status):
    broken.cli("replay", broken.failures[step]["incident"], status=status)


def test_dry_runs_and_toils_variable_record_nothing(workspace):
    workspace.write("Snakefile", "rule one:\n    output: 'made'\n    shell: 'touch made'")
    workspace.run(*SNAKEMAKE, "--dry-run", env=LOCAL)
    workspace.run(*SNAKEMAKE)
    assert (workspace.path / "made").exists()
    assert not (workspace.path / ".otel-wf").exists()
