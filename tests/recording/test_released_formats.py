"""A recording made by each released format opens whole. These files never change."""

import json
from pathlib import Path

import pytest

from tests.support.trees import assert_whole

FORMATS = Path(__file__).parent.parent / "formats"


@pytest.fixture
def format_1(workspace):
    """A real Toil run in which one shard crashed, and one late journal."""
    workspace.run("tar", "xzf", FORMATS / "recording-1.tar.gz")
    return workspace


def test_format_1_shows_its_tasks_curves_and_failure(format_1):
    assert [(run["id"], run["workflow"], run["status"]) for run in format_1.json("runs")] == [
        ("3e1f8437b777", "example", "failed")
    ]
    rows = [(r["name"], r["status"], r["cpu_s"], r["peak_memory_bytes"]) for r in format_1.json("tasks")]
    assert rows == [
        ("split", "succeeded", 0.006721, 47169536),
        ("late", "succeeded", 0.5, None),
        ("check good", "succeeded", 0.030055, 47992832),
        ("check bad", "failed", 0.046755, 48717824),
    ]
    assert len(format_1.recording().curves()) == 4
    (entry,) = format_1.json("why")
    assert (entry["step"], entry["signal"], entry["incident"]) == ("check", "SIGSEGV", "00f3d9f4")
    assert "otel-wf replay 00f3d9f4 --gdb" in format_1.cli("why").stdout
    assert format_1.cli("report", "-o", "report.html").stderr == ""


def test_format_1_is_sent_whole_and_its_incident_replays(format_1, receiver):
    format_1.cli("send", "--endpoint", receiver.url)
    assert_whole(format_1.recording())
    assert receiver.span_ids == sorted(span.span_id for span in format_1.spans())
    format_1.cli("replay", "00f3d9f4", status=139)


def test_a_later_format_is_refused_with_the_way_out(format_1):
    (info,) = format_1.path.glob(".otel-wf/*/run.json")
    info.write_text(json.dumps({**json.loads(info.read_text()), "format": 99}))
    assert "Upgrade otel-wf" in format_1.cli("tasks", status=1).stderr


def test_a_writer_that_adds_to_format_1_makes_it_a_run_that_older_releases_refuse(format_1, receiver):
    before = format_1.json("tasks")
    format_1.cli("send", "--endpoint", receiver.url)  # It folds the late journal.
    folder = format_1.recording().folder
    assert {path.suffix for path in folder.records("spans")} == {".jsonl", ".rec"}
    assert folder.info().format == 2 and format_1.json("tasks") == before
    assert format_1.json("status")[0]["counts"] == {"succeeded": 3, "failed": 1, "running": 0, "queued": 0}


def test_format_2_shows_its_tasks_curves_and_failure_and_is_sent_whole(workspace, receiver):
    workspace.run("tar", "xzf", FORMATS / "recording-2.tar.gz")
    assert [(row["name"], row["status"]) for row in workspace.json("tasks")] == [
        ("split", "succeeded"),
        ("check", "failed"),
    ]
    (entry,) = workspace.json("why")
    assert entry["signal"] == "SIGSEGV" and len(workspace.recording().curves()) == 2
    assert f"otel-wf replay {entry['incident']} --gdb" in workspace.cli("why").stdout
    workspace.cli("send", "--endpoint", receiver.url)
    assert_whole(workspace.recording())
    assert receiver.span_ids == sorted(span.span_id for span in workspace.spans())
    workspace.cli("replay", entry["incident"], status=139)


@pytest.mark.parametrize("word", [b"startTimeUnixNano", b"spanId", b"intValue", b'"spans"'])
def test_a_damaged_line_of_format_1_costs_only_its_span_and_is_told_of(format_1, word):
    (path,) = format_1.recording().folder.records("spans")
    whole = {span.span_id: span for span in format_1.recording().spans()}
    lines = path.read_bytes().splitlines(keepends=True)
    lines[1] = lines[1].replace(word, word.upper(), 1)
    path.write_bytes(b"".join(lines))
    recording = format_1.recording()
    left = list(recording.spans())
    assert len(left) == len(whole) - 1 and all(span == whole[span.span_id] for span in left)
    assert recording.lacks_records()
