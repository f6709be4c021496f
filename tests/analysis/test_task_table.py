"""The kept table saves work and changes no answer, and every reader says when records are missing."""

import json
import re
import sys

import pytest
from click.testing import CliRunner

from otel_wf.analysis import kept_table, task_table
from otel_wf.analysis.kept_table import keep_table
from otel_wf.analysis.table_keeper import write_table
from otel_wf.cli.main import main
from otel_wf.recording.reader import Recording
from otel_wf.recording.writer import RecordingWriter
from tests.support.synthetic import synthetic_run, task_span

READERS = (
    ("tasks", "b"),
    ("cost", "a", "b"),
    ("compare", "a", "b"),
    ("advise", "a", "b"),
    ("backtest", "b", "--history", "a"),
    ("sql", "select run, step, sum(cpu_s) from tasks group by all order by all"),
)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_WF_DIR", str(runs := tmp_path / "it's [a]=*"))
    synthetic_run(runs, 60, run_id="a", curve_points=2)
    return synthetic_run(runs, 80, seed=2, run_id="b", curve_points=2).folder


def run(*words):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def answers():
    """To ten digits, since floats may be added in another order."""
    found = (run(*words, "--json").stdout for words in READERS)
    return [json.loads(text, parse_float=lambda digits: f"{float(digits):.10g}") for text in found]


def kept(folder):
    return sorted(folder.path.glob("*.parquet"))


def is_used(folder):
    with task_table.task_table([Recording(folder)], *task_table.PARTS) as table:
        return bool(table.kept_paths)


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def test_a_kept_table_is_private_and_gives_the_same_answers_and_readers_keep_none(folder):
    expected = answers()
    assert not kept(folder)
    write_table(folder)
    assert is_used(folder) and answers() == expected
    assert [path.stat().st_mode & 0o777 for path in kept(folder)] == [0o600] * 4


def test_a_damaged_table_is_not_believed_and_is_replaced(folder):
    expected = answers()
    write_table(folder)
    for path in kept(folder):
        flip_a_byte(path)
    assert not is_used(folder) and answers() == expected
    write_table(folder)
    assert is_used(folder) and len(kept(folder)) == 4


def test_a_table_is_not_believed_once_its_run_has_gone_on(folder):
    write_table(folder)
    RecordingWriter(folder).add_spans([task_span("later")])
    assert len(json.loads(run("tasks", "b", "--json").stdout)) == 81


def test_a_live_run_gets_no_table(tmp_path):
    write_table(live := synthetic_run(tmp_path, 40, leader="alive").folder)
    assert not kept(live)


@pytest.mark.parametrize("damaged", ["spans-*routine.rec", "leader-*.json"])
def test_every_reader_says_that_records_are_missing_though_a_table_was_kept(folder, tmp_path, damaged):
    write_table(folder)
    (path,) = folder.path.glob(damaged)
    path.write_bytes(path.read_bytes()[:-30])
    (recording := Recording(folder)).tasks()
    warning = recording.warnings()[0]
    for words in (*READERS, ("report", "b", "-o", page := tmp_path / "b.html")):
        assert warning in run(*words).stderr, words
    if damaged.startswith("spans"):
        assert all(row["partial"] for row in json.loads(run("cost", "b", "--json").stdout))
        assert re.search(r'(?s)id="total-tasks".{0,200}≥ \d+<', page.read_text())


def test_another_process_keeps_the_table_of_a_large_run_only(folder, monkeypatch):
    keep_table(folder)
    assert not kept(folder)
    monkeypatch.setattr(kept_table, "LEAST_BYTES", 1000)
    keep_table(folder)
    assert is_used(folder)


def test_what_does_not_fit_in_memory_goes_to_a_private_folder_that_is_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with task_table.task_table([]) as table:
        table.query("SET memory_limit = '20MB'")
        table.query("CREATE TABLE large AS SELECT hash(range) AS n FROM range(4000000)")
        (spill,) = tmp_path.iterdir()
        assert any(spill.iterdir()) and spill.stat().st_mode & 0o077 == 0
        assert not table.value("SELECT current_setting('autoinstall_known_extensions')")
    assert not any(tmp_path.iterdir())


def test_the_quick_commands_and_the_leader_do_not_load_duckdb(workspace):
    synthetic_run(workspace.path / ".otel-wf", 60)
    script = """
import sys, otel_wf.leader.session, otel_wf.leader.auto_sizing, otel_wf.analysis.kept_table
from otel_wf.cli.main import main
for command in ("why", "status", "runs", "tasks"):
    print(command, "duckdb" in sys.modules, file=sys.stderr)
    main([command], standalone_mode=False)
print("duckdb" in sys.modules, file=sys.stderr)
"""
    said = workspace.run(sys.executable, "-c", script).stderr
    assert "tasks False" in said and said.endswith("True\n")
