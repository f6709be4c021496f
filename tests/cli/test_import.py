import shutil
from collections import Counter
from pathlib import Path

import pytest

from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.importing.importer import SPANS_A_TRACE
from tests.support.synthetic import synthetic_run

NEXTFLOW = Path(__file__).parent.parent / "importing/nextflow-trace.txt"


def test_a_nextflow_trace_becomes_a_run_that_the_commands_read(workspace):
    shutil.copy(NEXTFLOW, workspace.path / "rnaseq.txt")
    imported = workspace.cli("import", "rnaseq.txt", env={"TZ": "UTC"})
    assert "6 tasks of 3 steps" in imported.stdout
    assert "Nextflow records no input size" in imported.stderr

    rows = {(row["name"], row["attempt"]): row for row in workspace.json("tasks")}
    retry = rows["RNASEQ:ALIGN (liver, lane 1)", 2]
    assert (retry["status"], retry["duration_s"], retry["input_bytes"]) == ("succeeded", 3723, None)
    assert retry["start_time"] == 1741947172.5
    (link,) = next(span for span in workspace.spans(kinds.TASK) if span.span_id == retry["id"]).links
    assert (link.span_id, link.type) == (rows[retry["name"], 1]["id"], kinds.RETRY_OF)
    recording = workspace.recording()
    assert (recording.info.workflow, recording.state().status) == ("rnaseq", "succeeded")

    align = workspace.json("advise")[2]
    assert align["memory_base_bytes"] > retry["peak_memory_bytes"]
    assert (align["memory_per_input_byte"], align["cores"]) == (0, 8)
    workspace.cli("report", "-o", "report.html")
    assert "Nextflow records no input size" in (workspace.path / "report.html").read_text()


@pytest.mark.parametrize("option", ["--csv", "--tsv"])
def test_our_own_table_comes_back_as_it_was(workspace, option):
    synthetic_run(workspace.path / ".otel-wf", 60)
    before = workspace.json("tasks")
    workspace.cli("import", "-", input=workspace.cli("tasks", option).stdout)
    after = workspace.json("tasks")
    assert before[0]["id"] != after[0]["id"]
    for row in (*before, *after):
        del row["id"], row["trace_id"], row["incident"]
    assert after == before


def test_rows_without_times_get_none_and_an_unretried_failure_fails_the_run(workspace):
    workspace.write("t.csv", "step,status,duration_s\nalign,,90\nsort,failed,\n")
    assert workspace.json("import", "t.csv", "--workflow", "mine")[0]["workflow"] == "mine"
    rows = [(row["status"], row["start_time"], row["duration_s"]) for row in workspace.json("tasks")]
    assert rows == [("succeeded", None, 90), ("failed", None, None)]
    assert workspace.recording().state().status == "failed"
    assert all(span.flag(attr.UNTIMED) and "" not in span.attributes for span in workspace.spans())


def test_a_large_import_keeps_each_trace_small(workspace):
    workspace.cli("import", "-", input="step\n" + "a\n" * (SPANS_A_TRACE + 5))
    (run,), tasks = workspace.spans(kinds.RUN), workspace.spans(kinds.TASK)
    assert len(tasks) == SPANS_A_TRACE + 5
    assert max(Counter(span.trace_id for span in (run, *tasks)).values()) == SPANS_A_TRACE
    assert all(task.parent_id == run.span_id or task.links[0].span_id == run.span_id for task in tasks)


def test_a_refused_file_leaves_no_run(workspace):
    workspace.write("t.csv", "step,cpu_s\nalign,1\nalign,\x07much\n")
    refused = workspace.cli("import", "t.csv", status=1)
    assert "cannot import t.csv: line 3, column cpu_s" in refused.stderr
    assert "\x07" not in refused.stderr
    assert not (workspace.path / ".otel-wf").exists()


def test_a_folder_that_cannot_be_written_is_named(workspace):
    workspace.write("t.csv", "step\nalign\n")
    refused = workspace.cli("import", "t.csv", status=1, env={"OTEL_WF_DIR": "t.csv/runs"})
    assert "Set OTEL_WF_DIR" in refused.stderr


def test_an_imported_run_can_be_sent(workspace, receiver):
    workspace.cli("import", NEXTFLOW)
    workspace.cli("send", "--endpoint", receiver.url)
    assert receiver.span_ids == sorted(span.span_id for span in workspace.spans())
    assert len(receiver.spans) == 7 and receiver.metrics
