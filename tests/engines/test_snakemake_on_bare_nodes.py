"""Snakemake's cluster jobs, in a Python that has no otel-wf."""

import sys

import pytest

from tests.incidents import crashing
from tests.support.bare import bare_node

SNAKEFILE = """
rule parse:
    input: "prefix.txt", reads="data/bad.txt"
    output: "parsed.txt"
    shell: "cat {input.reads} | tools/crasher | sort > {output}"

rule where:
    output: "prefix.txt"
    run:
        shell("uname")
        open(output[0], "w").write(sys.prefix)
"""


def test_cluster_jobs_get_the_leaders_code_from_the_runs_folder(workspace):
    pytest.importorskip("snakemake_executor_plugin_cluster_generic", reason="Snakemake needs Python 3.11")
    crashing.prepare(workspace)
    node = bare_node(workspace.path / "node")
    workspace.write("Snakefile", SNAKEFILE)
    submit = (
        f'#!/bin/sh\nsed -i "s|{sys.executable}|{node}/python|g" "$1"\nsh "$1" >> jobs.log 2>&1 &\necho $!\n'
    )
    workspace.write("submit", submit).chmod(0o755)
    options = (
        "--executor=cluster-generic",
        "--cluster-generic-submit-cmd=./submit",
        "--seconds-between-status-checks=1",
    )
    said = workspace.run(
        "snakemake", "--jobs=1", *options, env={"OTEL_WF_ENDPOINT": "local"}, status="fail"
    ).stderr
    assert "otel-wf: warning" not in said + (workspace.path / "jobs.log").read_text()
    assert (workspace.path / "prefix.txt").read_text() == str(node.parent)
    assert "uname" in [span.name for span in workspace.spans("subprocess")]
    (incident,) = workspace.json("incidents")
    assert (incident["step"], incident["program"], incident["signal"]) == ("parse", "crasher", "SIGSEGV")
    crashing.check_gdb_names_the_function(workspace, incident)
    assert not list(workspace.path.glob(".otel-wf/*/*bundle*"))
