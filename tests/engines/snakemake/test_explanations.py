"""Where a rule's stderr went, whose it is, and runs that fail before their first job."""

import os
import signal

import pytest

from tests.support.workspace import wait_for

ON = {"OTEL_WF_ENDPOINT": "local"}


def why_of(workspace, rules, **env):
    workspace.write("Snakefile", rules)
    with (workspace.path / "log").open("w") as log:
        workspace.run("snakemake", "--cores=2", "--keep-going", env={**ON, **env}, stderr=log, status="fail")
    return {entry["step"]: entry for entry in workspace.json("why")}


def test_each_rule_is_quoted_from_its_own_log_and_never_from_a_neighbour(workspace, receiver):
    rules = """
    rule all:
        input: "heap", "filtered", "tonsil.n", "calls", "uses"
    rule heap:
        output: "heap"
        shell: "sleep 1; perl -e 'die qq(Out of memory!)' || (touch said; exit 1)"
    rule filter:
        output: "filtered"
        shell: "until [ -e said ]; do sleep .1; done; seq 9 | grep chrZ > {output}"
    rule count:
        output: "{sample}.n"
        log: out="{sample}.out", err="{sample}.err"
        shell: "python -c 'print(1); int(str(None))' > {log.out} 2> {log.err}"
    rule call:
        output: calls="calls", summary="summary"
        shell: "python -c 'raise KeyError(7)' > {output.calls} 2> {output.summary}"
    rule hollow:
        output: "empty.gz"
        shell: ": > {output}"
    rule uses:
        input: "empty.gz"
        output: "uses"
        shell: "gzip -t {input}"
    """
    why = why_of(workspace, rules, OTEL_WF_ENDPOINT=receiver.url, OTEL_WF_SEND_TEXT="0")
    assert (why["filter"]["cause"], why["filter"]["program"], why["filter"]["reason"]) == (
        "exit_status",
        "grep",
        "no_match",
    )
    assert "It said: Out of memory! at -e line 1." in why["heap"]["evidence"]
    assert "ValueError" in why["count"]["evidence"][1] and why["count"]["labels"] == ["tonsil"]
    assert "KeyError: 7" in why["call"]["evidence"][1]
    assert why["uses"]["evidence"][-1].endswith("empty.gz is empty; the task hollow wrote it.")
    assert receiver.spans and "tonsil" not in str((receiver.traces, receiver.metrics, receiver.logs))


# The rule at fault is still saving its inputs when Snakemake fails the group for the other.
SLOW_TO_SAVE = """
    import time
    from otel_wf.engines.snakemake import leader_hooks
    from otel_wf.worker.failures import Failures

    def save_late(failures, command, *rest, save=Failures.command_failed):
        while command.span.text("wf.step.name") == os.environ["SLOW"] and leader_hooks.active.open_jobs:
            time.sleep(0.05)
        save(failures, command, *rest)

    Failures.command_failed = save_late
"""


@pytest.mark.parametrize(
    ("writer", "reader", "root"),
    [
        # The reader fails only at the end of its input, so Snakemake cannot stop the writer before its crash.
        ("exec > {output}; seq 9999 | gzip | cut -b1-9; sh -c 'kill -SEGV $$'", "(sort | gzip -d)", "write"),
        (
            "exec > {output}; echo 'cat: Broken pipe' >&2; seq 9; sh -c 'kill -SEGV $$'",
            "(sort | gzip -d)",
            "write",
        ),
        ("yes > {output}", "gzip -d", "read"),
        ("trap '' PIPE; yes > {output}", "gzip -d", "read"),
    ],
)
def test_two_rules_that_a_pipe_joins_have_one_root(workspace, writer, reader, root):
    rules = f"""
    rule read:
        input: "stream"
        output: "out"
        shell: "{reader} < {{input}} > {{output}}"
    rule write:
        output: pipe("stream")
        shell: "{writer}"
    """
    assert list(why_of(workspace, SLOW_TO_SAVE + rules, SLOW=root)) == [root]


@pytest.mark.parametrize(
    ("source", "reason", "words"),
    [
        ("'reads.fq'", "missing_input", "reads.fq"),
        ("lambda w: {}['b']", None, "line 2, in rule qc"),
        ("1 +", None, "SyntaxError"),
    ],
)
def test_a_run_that_fails_before_its_first_job_is_the_one_that_why_explains(workspace, source, reason, words):
    workspace.write("Snakefile", "rule good:\n    shell: 'true'")
    workspace.run("snakemake", "-c1", env=ON)
    (entry,) = why_of(workspace, f"rule qc:\n    input: {source}\n    shell: 'true'").values()
    assert (entry["cause"], entry["reason"]) == ("workflow_error", reason) and words in str(entry["evidence"])
    workspace.run("snakemake", "--dry-run", env=ON, status=1)
    assert len(workspace.json("runs")) == 2


def test_a_web_page_what_was_really_made_and_the_snakefiles_own_line(workspace):
    workspace.write("reads.fq.gz", "<!DOCTYPE html><html>Sign in</html>")
    rules = """\
    rule all:
        input: "n.txt", "results/s1.txt", "raised", "second", "elsewhere"
    rule count:
        input: "reads.fq.gz"
        output: "n.txt"
        shell: "gzip -dc {input} | wc -l > {output}"
    rule pack:
        output: "results/{sample}.txt"
        log: "{sample}.log"
        shell: "seq 30 > {output}; gzip {output}; echo 'packed, and removed the original' > {log}"
    rule raises:
        output: "raised"
        run:
            {}["S9"]
    rule fetch:
        output: "db.xz"
        shell: "cp reads.fq.gz {output}"
    rule second:
        input: "db.xz"
        output: "second"
        shell: "xz -t {input}"
    rule idle:
        output: "elsewhere"
        shell: "true"
    """
    why = why_of(
        workspace, rules, SNAKEMAKE_PROFILE=workspace.write("p/config.yaml", "latency-wait: 1").parent
    )
    told = {step: "\n".join(entry["evidence"]) for step, entry in why.items()}
    assert "reads.fq.gz is a web page; it was given to the run" in told["count"]
    assert "db.xz is a web page; the task fetch wrote it." in told["second"]
    assert "It made: results/s1.txt.gz\n" in told["pack"] and "removed the original" in told["pack"]
    assert told["idle"].endswith("No new file was found where its outputs belong.")
    assert "Snakefile, line 14." in told["raises"] and "debugger" not in why["raises"]["advice"]


def test_a_new_file_that_nothing_ties_to_the_rule_is_not_called_its_own(workspace):
    workspace.write("tool.sh", "touch default.bed $TMPDIR/scratch")
    workspace.write("p/config.yaml", "latency-wait: 1")
    rules = 'rule call:\n    output: "calls.bed"\n    shell: "sh tool.sh"'
    (entry,) = why_of(workspace, rules, SNAKEMAKE_PROFILE=workspace.path / "p").values()
    assert entry["evidence"][1:] == ["New in its folder, from it or another program: default.bed"]


def test_a_lock_is_stale_only_once_its_run_is_dead(workspace):
    rules = 'rule trim:\n    output: "t.fq"\n    shell: "touch started; sleep 60"'
    workspace.write("Snakefile", rules)
    with workspace.start("snakemake", "-c1", env=ON, start_new_session=True) as first:
        try:
            wait_for((workspace.path / "started").exists, "the rule")
            (entry,) = why_of(workspace, rules).values()
            assert f"process {first.pid} " in entry["evidence"][0] and "Leave the lock" in entry["advice"]
        finally:
            os.killpg(first.pid, signal.SIGKILL)
    (entry,) = why_of(workspace, rules).values()
    assert entry["reason"] == "stale_lock" and "`snakemake --unlock`" in entry["advice"]
    os.utime(next((workspace.path / ".snakemake/locks").iterdir()))  # As if an unrecorded run had taken it.
    (entry,) = why_of(workspace, rules).values()
    assert entry["reason"] is None and "If you are sure" in entry["evidence"][1]


def test_an_unknown_name_in_a_command_is_the_workflows_error(workspace):
    rules = 'rule all:\n    input: "a"\n\nrule a:\n    output: "a"\n    shell: "echo {nope}"'
    entry = next(iter(why_of(workspace, rules).values()))
    assert entry["cause"] == "workflow_error" and "'nope' is unknown" in entry["evidence"][1]
    assert entry["evidence"][-1].endswith("Snakefile, line 4, in rule a.")


@pytest.mark.parametrize("version", ["7.32.4", "10.0.0"])
def test_a_version_that_does_not_fit_is_named_in_the_run_and_by_doctor(workspace, version):
    """Each stand-in has only the entry point of its kind. `make matrix` runs real releases."""
    workspace.write("snakemake/__init__.py", f"__version__ = '{version}'\ndef snakemake(mode=0): pass")
    start = "import snakemake; snakemake.snakemake()"
    if version == "10.0.0":
        workspace.write("snakemake/api.py", "class SnakemakeApi:\n    def __init__(self): pass")
        start = "from snakemake.api import SnakemakeApi; SnakemakeApi()"
    env = {**ON, "PYTHONPATH": workspace.path}
    (check,) = (each for each in workspace.json("doctor", env=env) if each["check"] == "snakemake")
    assert check["status"] == "warning" and check["detail"].startswith(f"Snakemake {version} is ")
    assert f"otel-wf: warning: {check['detail']}\n" in workspace.run("python", "-c", start, env=env).stderr


@pytest.mark.long
def test_an_output_that_goes_after_its_job_has_passed_fails_that_task_and_adds_no_other(workspace):
    workspace.write("Snakefile", 'rule make:\n    output: "made"\n    shell: "touch made"')
    submit = workspace.write("submit", '#!/bin/sh\n(sh "$1"; rm made; touch over) >/dev/null 2>&1 &\necho 7')
    status = workspace.write("status", "#!/bin/sh\ntest -e over && echo success || echo running")
    options = (f"--cluster-generic-submit-cmd=sh {submit}", f"--cluster-generic-status-cmd=sh {status}")
    quick = ("--latency-wait=1", "--seconds-between-status-checks=1")
    workspace.run("snakemake", "-j1", "--executor=cluster-generic", *options, *quick, env=ON, status=1)
    (task,), (entry,) = workspace.json("tasks"), workspace.json("why")
    assert task["cause"] == "missing_output" and task["duration_s"] is not None
    assert entry["evidence"][0].endswith("did not find made.") and "--latency-wait" in entry["advice"]
