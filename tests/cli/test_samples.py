import json

import pytest
from click.testing import CliRunner

from otel_wf.base.units import GIB, MIB
from otel_wf.cli.main import main
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.leader.auto_sizing import AutoSizing
from otel_wf.recording.span import Link
from otel_wf.recording.usage import Request, Usage
from tests.support.synthetic import handmade_run, task_span
from tests.support.watched import NAME_THE_WATCHER, WAIT_UNTIL_SEEN

STARTS = {"index": 0, "trim": 1, "align": 2, "call": 3, "merge": 4}


def task(step, label, cause=None, *, usage=None, more=None):
    job = f"{step}-{label}"
    start_s = 3600 * STARTS[step]
    span = task_span(step, start_s, start_s + 3600, request=Request(1), usage=usage, error=cause, more=more)
    return span.with_attributes(
        {attr.LABEL: label, attr.JOB_ID: job, attr.JOB_SPAN_ID: job, attr.CAUSE: cause}
    )


def through(label):
    return [task(step, label) for step in ("trim", "align", "call")]


def run(recording, *words):
    result = CliRunner().invoke(main, [*words, str(recording.folder.path)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def rows(recording, *fields, command="samples"):
    return [tuple(map(row.get, fields)) for row in json.loads(run(recording, command, "--json").stdout)]


def test_each_sample_stands_at_a_step_with_its_cause_and_hours(tmp_path):
    recording = handmade_run(
        tmp_path,
        task("index", None),
        *through("S10"),
        *(task("align", "S2", "out_of_memory"), *through("S2")),
        *(task("trim", "S3"), task("align", "S3"), task("call", "S3,chr1"), task("call", "chr2,S3", "crash")),
        task("trim", "S4"),
        *(task("trim", "S5"), task("align", "S5", "cancelled", more={attr.SECONDARY: True})),
    )
    assert rows(recording, "sample", "status", "step", "cause", "core_hours") == [
        ("S2", "succeeded", "call", None, 4),
        ("S3", "failed", "call", "crash", 4),
        ("S4", "blocked", "align", None, 1),
        ("S5", "blocked", "align", None, 2),
        ("S10", "succeeded", "call", None, 3),
    ]
    assert run(recording, "samples", "--status", "failed", "--names").stdout == "S3\n"
    assert "5 samples: 1 failed, 2 blocked, 2 succeeded." in run(recording, "samples").stdout


@pytest.mark.parametrize(
    ("step", "waits", "status"), [("index", [], "blocked"), ("merge", ["trim-A"], "succeeded")]
)
def test_a_shared_failure_blocks_the_samples_unless_it_came_after_them(tmp_path, step, waits, status):
    links = tuple(Link("ab" * 16, each, kinds.DEPENDS_ON) for each in waits)
    job = task_span("job", more={attr.SPAN_TYPE: kinds.JOB})._replace(span_id=f"{step}-None", links=links)
    recording = handmade_run(tmp_path, task("trim", "A"), task(step, None, "crash"), job)
    assert rows(recording, "status") == [(status,)]
    assert "1 task of no sample failed" in run(recording, "samples").stderr


def test_a_run_without_labels_says_so(tmp_path):
    result = run(handmade_run(tmp_path, task("index", None)), "samples", "--json")
    assert result.stdout == "[]\n" and "has a label" in result.stderr


def test_odd_outputs_give_hints_but_a_small_sample_does_not(tmp_path):
    def wrote(label, input_bytes, output_bytes, **names):
        more = {attr.OUTPUT_SIZE: output_bytes, attr.TASK_OUTPUTS_EMPTY: ("log", *names.get("empty", ()))}
        span = task("align", label, usage=Usage(input_bytes=input_bytes), more=more)
        return span.with_attributes({attr.TASK_OUTPUTS_CUT: names.get("cut")})

    recording = handmade_run(
        tmp_path,
        *(wrote(f"usual{n}", n * GIB, n * GIB // 2) for n in range(1, 5)),
        wrote("small", MIB, 0, empty=["a.bam"]),
        wrote("tiny", 2 * GIB, 300),
        wrote("empty", 2 * GIB, GIB, empty=["a.bai"]),
        wrote("cut", 2 * GIB, GIB, cut=("out/a.bam",)),
    )
    hints = {name: found for name, status, found in rows(recording, "sample", "status", "hints") if found}
    assert hints.keys() == {"tiny", "empty", "cut"} and set(rows(recording, "status")) == {("succeeded",)}
    assert (
        "its output a.bam is cut short" in hints["cut"][0] and "wrote 300 B for 2.0 GiB" in hints["tiny"][0]
    )
    said = run(recording, "why").stdout
    assert all(f"Hint: {hint}" in said for (hint,) in hints.values()) and said.count("Hint") == 3
    assert run(recording, "why", "--json").stdout == "[]\n"


def test_a_suspect_is_left_out_of_advice_and_backtests(tmp_path):
    whole, hollow = (Usage(peak_memory_bytes=size) for size in (GIB, MIB))
    recording = handmade_run(
        tmp_path, task("align", "A", usage=whole), task("align", "B", usage=hollow, more={attr.SUSPECT: True})
    )
    assert dict(rows(recording, "label", "suspect", command="tasks")) == {"A": False, "B": True}
    assert rows(recording, "tasks", command="advise") == [(1,)]
    assert rows(recording, "peak_bytes", command="backtest") == [(GIB,)]


@pytest.mark.parametrize("suspect", [None, True])
def test_automatic_sizing_learns_nothing_from_a_suspect(tmp_path, suspect):
    facts = {attr.REQUEST_MEMORY: 8 * GIB, attr.SUSPECT: suspect}
    passed = task("align", "A", usage=Usage(peak_memory_bytes=GIB)).with_attributes(facts)
    sizing = AutoSizing(handmade_run(tmp_path, passed).folder)
    assert (sizing.reservation("align", 8 * GIB) is None) == bool(suspect)


SNAKEFILE = """
rule all:
    input: expand("{s}.vcf", s=list("ABC"))
rule align:
    input: "reads.txt"
    output: "{s}.bam"
    shell: "set +o pipefail; ./aligner {wildcards.s} {config[depth]} {input} | cat > {output}"
rule call:
    input: "{s}.bam"
    output: "{s}.vcf"
    shell: "grep -qv html reads.txt && cat {input} > {output}"
"""


def test_a_real_run_with_a_suspect_and_then_with_a_changed_input(workspace):
    pytest.importorskip("snakemake")
    workspace.env["OTEL_WF_ENDPOINT"] = "local"
    workspace.write("Snakefile", f"import os\n{NAME_THE_WATCHER}\n{SNAKEFILE}")
    workspace.write("reads.txt", "ACGT\n")
    crash = (
        f'if [ "$1" = B ]; then {WAIT_UNTIL_SEEN}; echo "Segmentation fault" >&2; kill -SEGV $$; fi; cat "$3"'
    )
    workspace.write("aligner", f"#!/bin/sh\n{crash}\n").chmod(0o755)
    workspace.run("snakemake", "-c1", "--config", "depth=30")
    found = [(row["sample"], row["status"], row["step"], row["cause"]) for row in workspace.json("samples")]
    assert found[:2] == [("A", "succeeded", "call", None), ("B", "suspect", "align", "crash")]
    (group,) = workspace.json("why")
    assert group["downstream"] == ["call[s=B]"]

    workspace.write("reads.txt", "<!DOCTYPE html>\n")
    workspace.run("snakemake", "-c1", "-k", "--config", "depth=40", status="fail")
    first, second = workspace.json("runs")
    assert (first["parameters"], second["command"][-1]) == ({"depth": 30}, "depth=40")
    changes = next(group for group in workspace.json("why") if group["step"] == "call")["changes"]
    assert changes[0] == "parameter depth: 30 → 40" and "reads.txt has changed: 5 B → 16 B" in changes[1]
    assert [line for line in changes if "16 B" in line] == [changes[1]]
    assert workspace.json("compare", first["id"], second["id"])[0]["run_differences"] == changes[:2]
    workspace.cli("report", "-o", "report.html")
    assert "parameter depth: 30 → 40" in (workspace.path / "report.html").read_text()


BY_REGION = """
rule all:
    input: expand("{chr}/{sample}.vcf", sample=list("ABC"), chr=["chr1", "chr2"])
rule index:
    output: "{chr}.index"
    shell: "touch {output}"
rule align:
    output: "{sample}.bam"
    shell: "touch {output}; [ {config[bad]} != all ]"
rule call:
    priority: 9
    input: "{sample}.bam", "{chr}.index"
    output: "{chr}/{sample}.vcf"
    shell: "touch {output}; [ {wildcards.sample} != {config[bad]} ]"
"""


def test_snakemake_says_which_wildcard_is_the_sample_and_which_samples_never_started(workspace):
    pytest.importorskip("snakemake")
    workspace.env["OTEL_WF_ENDPOINT"] = "local"
    workspace.write("Snakefile", BY_REGION)
    workspace.run("snakemake", "-c1", "--config", "bad=all", status="fail")
    found = sorted((row["status"], row["step"], row["tasks"]) for row in workspace.json("samples"))
    assert found == [("blocked", "align", 0), ("blocked", "align", 0), ("failed", "align", 1)]
    workspace.cli("report", "-o", "report.html")

    workspace.write("A.bam", "")  # So that A's last step is the first to run.
    workspace.run("snakemake", "-c1", "-k", "--config", "bad=B", status="fail")
    found = [(row["sample"], row["status"], row["step"]) for row in workspace.json("samples")]
    assert found == [("A", "succeeded", "call"), ("B", "failed", "call"), ("C", "succeeded", "call")]


def test_under_exec_a_tasks_own_input_is_compared_and_only_what_was_compared_is_called_unchanged(workspace):
    def attempt(name, text, status):
        workspace.write("in.txt", text)
        words = ("--run", name, "--name", "count", "--input", "in.txt")
        workspace.cli("exec", *words, "--", "grep", "-q", "A", "in.txt", status=status)

    attempt("first", "ACGT" * 100, 0)
    attempt("second", "html", 1)
    assert "input of count: 400 B → 4 B" in workspace.cli("why", "--since", "first").stdout
    attempt("third", "html" * 100, 1)
    said = workspace.cli("why", "--since", "first").stdout
    (line,) = [line for line in said.splitlines() if "passed in run first" in line]
    assert "No change was found in: commands" in line and "input" not in line
