import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from otel_wf.base.units import GIB
from otel_wf.cli.main import main
from otel_wf.conventions import attributes as attr
from otel_wf.recording.usage import Request, Usage
from tests.support.synthetic import handmade_run, task_span

MONTH_S = 31 * 86400
MEMORY, NODES, COST = re.findall(
    r"(?s)```sql\n(.*?)```", (Path(__file__).parents[2] / "docs/guides/report.md").read_text()
)


def align(start_s, gib, host, label="NA12878", cause=None, cached=None):
    more = {attr.HOST: host, attr.LABEL: label}
    usage = Usage(peak_memory_bytes=gib * GIB)
    span = task_span(
        "align", start_s, start_s + 3600, usage=usage, request=Request(4), error=cause, more=more
    )
    return span.with_attributes({attr.CAUSE: cause, attr.TASK_CACHED: cached})


@pytest.fixture
def run(tmp_path, monkeypatch):
    first = align(0, 2, "n1"), align(0, 4, "n2", "other"), align(0, 9, "n2", cause="crash")
    handmade_run(tmp_path / "runs", *first, run_id="november")
    handmade_run(
        tmp_path / "runs", align(MONTH_S, 8, "n1"), align(MONTH_S, 8, "n1", cached=True), run_id="december"
    )
    monkeypatch.chdir(tmp_path)

    def invoke(*words, status=0):
        environment = {"OTEL_WF_DIR": str(tmp_path / "runs")}
        result = CliRunner().invoke(main, words, env=environment, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in words else result

    return invoke


def test_the_manuals_three_questions_span_runs(run):
    def answer(query):
        return [tuple(row.values()) for row in run("sql", query, "--json")]

    assert answer(MEMORY) == [("2023-11", 2, 3, 4), ("2023-12", 2, 8, 8)]
    assert answer(NODES) == [("n2", 1, 2, 0.5, "crash")]
    assert answer(COST) == [("handmade", 2, 12, pytest.approx(0.36))]


def test_the_views_have_the_json_fields_and_the_run(run):
    tasks = [{"run": "november", **row} for row in run("tasks", "november", "--json")]
    assert run("sql", "from tasks where run = 'november'", "--json") == tasks
    assert run("sql", "select * from runs;", "--json") == [
        {"run": r["id"], **r} for r in run("runs", "--json")
    ]
    assert [row["column_name"] for row in run("sql", "describe tasks", "--json")] == list(tasks[0])


def test_any_type_is_printed_and_text_stays_text(run):
    query = "select date '2026-01-31' d, to_timestamp(0) is null t, 1.50 n, 'nan'::double n, [1] l, chr(27) || '[2J' e"
    assert list(run("sql", query, "--json")[0].values()) == ["2026-01-31", False, 1.5, None, [1], "\x1b[2J"]
    assert run("sql", query).stdout.split()[6:] == ["2026-01-31", "false", "1.5", "-", "[1]", "\\x1b[2J"]
    assert run("sql", "select to_timestamp(start_time) t from tasks", "--json")[0]["t"].startswith(
        "2023-11-1"
    )


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("select memroy from tasks", "memroy"),
        ("selec 1", "selec"),
        ("select step::int from tasks", "align"),
        ("", "one SELECT"),
        ("select 1; select 2", "one SELECT"),
        ("copy tasks to 'out.csv'", "one SELECT"),
        ("drop view tasks", "one SELECT"),
        ("from read_text('runs/november/run.json')", "only the views"),
    ],
)
def test_a_bad_query_is_told_why_and_writes_nothing(run, tmp_path, query, said):
    before = sorted(tmp_path.rglob("*"))
    assert said in run("sql", query, status=1).stderr
    assert sorted(tmp_path.rglob("*")) == before


def test_without_runs_the_views_are_empty(workspace):
    result = workspace.cli("sql", "select count(*) n from tasks", "--json")
    assert json.loads(result.stdout) == [{"n": 0}] and "no runs in" in result.stderr
