"""Where a rule's stderr went, whose it is, and runs that fail before their first job."""

import pytest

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
    assert "ValueError" in why["count"]["evidence"][1] and why["count"]["labels"] == ["tonsil"]
    assert "KeyError: 7" in why["call"]["evidence"][1]
    assert why["uses"]["evidence"][-1].endswith("empty.gz is empty; the task hollow wrote it.")
    assert receiver.spans and "tonsil" not in str((receiver.traces, receiver.metrics, receiver.logs))


@pytest.mark.parametrize(
    ("writer", "reader", "root"),
    [
        ("seq 9999 | gzip | cut -b1-9 > {output}; sh -c 'kill -SEGV $$'", "gzip -d", "write"),
        ("yes > {output}", "gzip -d", "read"),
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
    assert list(why_of(workspace, rules)) == [root]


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
