"""What a person sees at now-7d, of a five-day run and of a two-minute run, both with known figures."""

import time
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.backends.backfill import TRACE, Backfill
from tests.backends.dashboards import Viewer
from tests.backends.stack import running_stack

HOUR_S, DAY_S = 3600, 86400
TASKS = 30
NOW_S = round(time.time())
LONG_START_S = NOW_S - 6 * DAY_S


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder, backfill = tmp_path_factory.mktemp("stack"), Backfill()
    backfill.add_run("long", LONG_START_S, tasks=TASKS, task_s=4 * HOUR_S, every_s=240, crashes=(3, 20))
    backfill.add_run("short", NOW_S - 130, tasks=1, task_s=120, every_s=15)
    for number, start_s in enumerate((0, 0, 240)):
        backfill.add_run(
            f"few{number}", (NOW_S // HOUR_S - 5) * HOUR_S + 10 + start_s, tasks=1, task_s=120, every_s=15
        )
    backfill.load(folder)
    with running_stack(folder, "prometheus") as stack:
        yield stack


def distinct(viewer, board, title):
    return {legend: set(texts) for legend, texts in viewer.lines(board, title).items()}


@pytest.mark.parametrize("run", ["long", "short"])
def test_graphs_show_the_true_levels(stack, run):
    viewer = Viewer(stack, run=run)
    assert viewer.step_s >= 600
    assert distinct(viewer, "resources", "Cores in use") == {"align": {"8"}}
    assert distinct(viewer, "resources", "IO") == {"align read": {"1 MiB/s"}}
    # The run's last export, when nothing runs any more, may fall into an interval of its own.
    for board, title, legend, level, nothing in [
        ("resources", "Memory in use", "align", "6 GiB", "0 B"),
        ("resources", "Memory against the request", "align", "75%", "0%"),
        ("runs", "Jobs", "running", "1", "0"),
        ("cluster", "Jobs running", "bigmem", "1", "0"),
    ]:
        texts = viewer.lines(board, title)[legend]
        assert texts[0] == level and set(texts[:-2]) <= {level} and set(texts) <= {level, nothing}, title
    assert distinct(viewer, "resources", "Peak memory of tasks") == {"align": {"6 GiB"}}
    assert viewer.lines("runs", "Progress")["succeeded"][-1] == {"long": "28", "short": "1"}[run]


def test_a_graph_covers_the_whole_run_and_misses_no_failure(stack):
    viewer = Viewer(stack, run="long")
    assert len(viewer.lines("resources", "Cores in use")["align"]) == pytest.approx(
        5 * DAY_S / viewer.step_s, abs=1
    )
    assert [text for text in viewer.lines("failures", "Failures over time")["tasks"] if text != "0"] == [
        "1",
        "1",
    ]


def test_short_runs_add_up_only_if_they_ran_together(stack):
    for runs, cores in ((["few0", "few1"], "16"), (["few0", "few2"], "8")):
        assert Viewer(stack, run=runs).lines("resources", "Cores in use") == {"align": [cores]}


def test_totals_and_tables_read_as_they_should(stack):
    viewer = Viewer(stack, run="long")
    assert viewer.lines("resources", "CPU time") == {"CPU time": ["5.71 weeks"]}
    assert viewer.lines("resources", "Memory request used") == {"Memory request used": ["75%"]}
    assert viewer.lines("failures", "Failed tasks by cause") == {"crash": ["2"]}
    (run,) = viewer.table("runs", "Runs", "texts")
    assert [run[name] for name in ("Run", "Status", "Duration", "Succeeded", "Failed")] == [
        "long",
        "succeeded",
        "5 days",
        "28",
        "2",
    ]
    assert run["Started"] == time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(LONG_START_S))
    (step,) = viewer.table("resources", "Memory by step", "texts")
    assert list(step.values()) == [
        "align",
        "6 GiB",
        "6 GiB",
        "8 GiB",
        "960 GiB·h",
        "720 GiB·h",
        "75%",
        "240 GiB·h",
    ]
    (incident,) = viewer.table("failures", "Recent incidents", "texts")
    assert (incident["Program"], incident["Count"], incident["Replay"]) == ("bwa", "2", "otel-wf replay i20")


def test_buckets_are_found_as_prometheus_3_spells_them(stack):
    viewer = Viewer(stack, run="long")
    for title, filled in (
        ("Tasks by peak memory", "4.0 GiB to 8.0 GiB"),
        ("Tasks by duration", "2h 00m to 4h 00m"),
    ):
        bars = viewer.lines("resources", title)
        assert len(bars) == 17 and {name: texts for name, texts in bars.items() if texts != ["0"]} == {
            filled: ["30"]
        }


def test_the_task_table_has_a_row_for_each_task(stack):
    viewer = Viewer(stack, run="long")
    rows = {row["Sample"]: row for row in viewer.table("tasks", "Tasks", "texts")}
    assert len(rows) == TASKS and rows["NA0"]["Cause"] in ("", "-")
    assert rows["NA3"] == {
        "Sample": "NA3", "Step": "align", "Status": "failed",
        "Ended": time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(LONG_START_S + 16 * HOUR_S)),
        "Duration": "4 hours", "Peak memory": "6 GiB", "Request": "8 GiB", "Share used": "75%",
        "Host": "node7", "Batch ID": "4003", "Partition": "bigmem", "Cause": "crash",
        "Replay": "otel-wf replay i3", "Trace": TRACE, "Run": "long",
    }  # fmt: skip
    assert viewer.link("tasks", "Tasks", "Trace", "Show the trace").endswith(f"&var-trace={TRACE}")


@pytest.mark.parametrize("table", [("runs", "Runs"), ("failures", "Recent incidents"), ("tasks", "Tasks")])
def test_a_link_to_a_run_zooms_to_it(stack, table):
    link = parse_qs(urlsplit(Viewer(stack, run="long").link(*table, "Run", "Resources")).query)
    from_s, to_s = (int(link[name][0]) / 1000 for name in ("from", "to"))
    assert (link["var-run"], from_s, to_s) == (["long"], LONG_START_S - 60, LONG_START_S + 5 * DAY_S + 60)
    zoomed = Viewer(stack, later_s=to_s - time.time(), range_s=to_s - from_s, run="long")
    assert distinct(zoomed, "resources", "Cores in use") == {"align": {"8"}}


def test_a_link_to_a_run_that_may_be_live_ends_now(stack):
    soon_after = Viewer(stack, later_s=NOW_S - time.time(), run="short")  # However late this test runs.
    assert "&to=now&" in soon_after.link("runs", "Runs", "Run", "Resources")
