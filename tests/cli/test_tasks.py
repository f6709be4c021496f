import csv
import io
import json
import re
from pathlib import Path

import duckdb
import pytest
from click.testing import CliRunner

from otel_wf.base.units import GIB
from otel_wf.cli.main import main
from otel_wf.conventions import attributes as attr
from otel_wf.recording.usage import Request, Usage
from otel_wf.recording.writer import spans_frame
from tests.support.synthetic import handmade_run, synthetic_run, task_span


def tasks(run, *arguments, status=0):
    result = CliRunner().invoke(main, ["tasks", str(run.folder.path), *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def names(run, *arguments):
    return [row["name"] for row in json.loads(tasks(run, *arguments, "--json").stdout)]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    def used(gib, **more):
        return Usage(cpu_s=20, peak_memory_bytes=gib * GIB, **more)

    return handmade_run(
        tmp_path_factory.mktemp("runs"),
        task_span("align10", 0, 10, usage=used(2), request=Request(4, 8 * GIB), more={attr.HOST: "node1"}),
        task_span("align2", 1, 7201, usage=used(6, partial=True), error="x", more={attr.CAUSE: "killed"}),
        task_span("sort[1]", 2, 100, usage=used(4), more={attr.HOST: "node12"}),
        task_span("unmeasured", 3, 4, more={attr.HOST: "login"}),
    )


def test_json_has_every_attempt_with_its_exact_figures(tmp_path):
    run = synthetic_run(tmp_path, 150)
    rows = json.loads(tasks(run, "--json").stdout)
    assert {row["id"]: (row["status"], row["cpu_s"], row["peak_memory_bytes"]) for row in rows} == {
        a.id: (a.status, a.usage.cpu_s, a.usage.peak_memory_bytes) for a in run.attempts
    }
    assert len(rows) == 150


def test_the_table_has_units_and_marks_unknowns_and_lower_bounds(small):
    result = tasks(small)
    assert [" ".join(line.split()) for line in result.stdout.splitlines()] == [
        "NAME TRY STATUS HOST TIME CORES OF MEMORY OF CAUSE",
        "align10 1 succeeded node1 10.0 s 2.00 4 2.0 GiB 8.0 GiB",
        "align2 1 failed - 2h 00m 0.00 - ≥6.0 GiB - killed",
        "sort[1] 1 succeeded node12 1m 38s 0.20 - 4.0 GiB -",
        "unmeasured 1 succeeded login 1.0 s - - - -",
    ]
    assert "≥ marks" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--sort memory", "align10 sort[1] align2 unmeasured"),
        ("--sort -memory", "align2 sort[1] align10 unmeasured"),
        ("--sort name", "align2 align10 sort[1] unmeasured"),
        ("--sort -status,-duration_s --limit 2", "sort[1] align10"),
        ("--step align*", "align10 align2"),
        ("--step sort[1] --step unmeasured", "sort[1] unmeasured"),
        ("--status FAILED", "align2"),
        ("--where memory>=4Gi", "align2 sort[1]"),
        ("--where memory<3G", "align10"),
        ("--where memory=null", "unmeasured"),
        ("--where host!=null --where time>1m30s", "sort[1]"),
        ("--where host=node1*", "align10 sort[1]"),
        ("--where host!=node*", "unmeasured"),
        ("--where cores==2", "align10"),
        ("--where usage_partial=true", "align2"),
    ],
)
def test_it_sorts_and_filters(small, arguments, expected):
    assert names(small, *arguments.split()) == expected.split()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--sort memroy", "Did you mean memory?"),
        ("--columns name,,step", "there is no column ''"),
        ("--where memory", "is not a condition"),
        ("--where memory>lots", "is not a size"),
        ("--where time>soon", 'like "90m", "2h"'),
        ("--where host>3", "host is text"),
        ("--json --csv", "choose one"),
    ],
)
def test_a_wrong_option_names_the_fix(small, arguments, message):
    assert message in tasks(small, *arguments.split(), status=1).stderr


@pytest.mark.parametrize(("flag", "separator"), [("--csv", ","), ("--tsv", "\t")])
def test_separated_values_have_the_json_columns_and_leave_unknowns_empty(small, flag, separator):
    rows = list(csv.DictReader(io.StringIO(tasks(small, flag).stdout), delimiter=separator))
    assert list(rows[0]) == list(json.loads(tasks(small, "--json").stdout)[0])
    assert [row["peak_memory_bytes"] for row in rows] == [str(2 * GIB), str(6 * GIB), str(4 * GIB), ""]
    assert tasks(small, flag, "--columns=name,time", "--limit=1").stdout.split("\n") == [
        f"name{separator}duration_s",
        f"align10{separator}10.0",
        "",
    ]


def test_names_stay_text_in_spreadsheets_and_terminals(tmp_path):
    awkward = ["=1+1", "\t@SUM(A1)", 'a,"b"\nc', "\x1b[2Jred"]
    run = handmade_run(tmp_path, *(task_span(name, n, 9) for n, name in enumerate(awkward)))
    assert names(run) == awkward
    for flag, separator in (("--csv", ","), ("--tsv", "\t")):
        lines = tasks(run, flag).stdout.splitlines()
        cells = [row[0] for row in csv.reader(lines[1:], delimiter=separator)]
        assert cells == ["'=1+1", "'\\t@SUM(A1)", 'a,"b"\\nc', "\\x1b[2Jred"]
    assert "\\x1b[2Jred" in tasks(run).stdout


def test_an_empty_run_and_an_empty_match_say_so(tmp_path, small):
    empty = handmade_run(tmp_path)
    assert "has recorded no tasks" in tasks(empty).stdout
    assert tasks(empty, "--json").stdout == "[]\n"
    assert tasks(empty, "--csv").stdout.startswith("name,step,")
    assert "No task of run handmade matches" in tasks(small, "--step=none").stdout


def test_a_damaged_run_shows_what_is_readable(tmp_path):
    run = handmade_run(tmp_path)
    a, b, c, d = (spans_frame([task_span(name, n, 9)]) for n, name in enumerate("abcd"))
    (run.folder.path / "spans-1-routine.rec").write_bytes(a + b[:40] + b"\xff\0" + b[60:] + c + d[:-30])
    (run.folder.path / "run.json").write_text("{")
    result = tasks(run, "--json")
    assert [row["name"] for row in json.loads(result.stdout)] == ["a", "c"]
    assert "2 damaged parts" in result.stderr and "run.json is missing or damaged" in result.stderr


def test_the_rows_of_a_dead_leader_come_with_a_warning(tmp_path):
    assert "The leader is dead" in tasks(synthetic_run(tmp_path, 40, leader="dead")).stderr


@pytest.mark.parametrize("command", ["tasks", "status", "report"])
def test_a_missing_run_gets_a_clear_message(workspace, command):
    assert "no runs in" in workspace.cli(command, status=1).stderr
    handmade_run(workspace.path / ".otel-wf")
    assert "no run 'nope'" in workspace.cli(command, "nope", status=1).stderr


def test_a_closed_pipe_is_no_error(workspace):
    synthetic_run(workspace.path / ".otel-wf", 600, curve_points=2)
    result = workspace.run("sh", "-c", "otel-wf tasks --csv | head -1")
    assert result.stdout.startswith("name,") and result.stderr == ""


@pytest.mark.parametrize(
    "command", ["tasks --csv", "tasks --tsv", "tasks", "status", "why", "runs", "advise", "incidents"]
)
def test_a_name_outside_the_locale_stops_no_command(workspace, command):
    workspace.cli("exec", "--name=größe-样本", "--", "false", status=1)
    said = workspace.cli(
        *command.split(), env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    ).stdout
    assert "größe-样本" in said or "gr\\xf6\\xdfe" in said


def test_parquet_has_types_and_nulls_and_answers_the_manuals_query(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tasks(small, "--parquet", "tasks.parquet")
    expected = json.loads(tasks(small, "--json").stdout)
    database = duckdb.connect()
    kinds = dict(row[:2] for row in database.execute("DESCRIBE FROM 'tasks.parquet'").fetchall())
    assert list(kinds) == list(expected[0])
    assert [kinds[name] for name in ("peak_memory_bytes", "cpu_s", "internal", "start_time")] == [
        *("BIGINT", "DOUBLE", "BOOLEAN", "TIMESTAMP WITH TIME ZONE")
    ]
    rows = database.execute(
        "SELECT * REPLACE (epoch(start_time) AS start_time) FROM 'tasks.parquet'"
    ).fetchall()
    assert rows == [tuple(row.values()) for row in expected]
    (query,) = re.findall(
        r"(?s)```sql\n(.*?)```", (Path(__file__).parents[2] / "docs/reference/commands.md").read_text()
    )
    assert {row[0] for row in duckdb.sql(query).fetchall()} == {
        row["step"] for row in expected if row["status"] == "succeeded"
    }
    assert Path("tasks.parquet").stat().st_mode & 0o077 == 0


def test_a_try_that_was_given_less_than_it_declared_is_shown_against_what_it_had(tmp_path):
    lowered = task_span("a", request=Request(1, 4 * GIB), more={attr.RESERVED_MEMORY: GIB})
    run = handmade_run(tmp_path, lowered)
    assert tasks(run).stdout.split()[-2:] == ["1.0", "GiB"]
    assert json.loads(tasks(run, "--json").stdout)[0]["requested_memory_bytes"] == 4 * GIB


def test_names_and_patterns_are_never_taken_for_sql(tmp_path):
    odd = ["a'); DROP TABLE read_tasks; --", '$value_0 "?" \\ %_', "{0}"]
    run = handmade_run(tmp_path / "a[1]=*'", *(task_span(name, n, 9) for n, name in enumerate(odd)))
    for name in odd:
        assert names(run, "--step", name) == names(run, "--where", f"name={name}") == [name]
