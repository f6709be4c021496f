"""The report, in Chromium and Firefox."""

import statistics

import pytest

from otel_wf.analysis.sizing import Bounds, advise_step, observed_steps
from otel_wf.analysis.task_table import task_table
from otel_wf.base.units import GIB, format_duration, format_size
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.usage import Request, Usage
from otel_wf.report.html import write_report
from tests.support.report_page import close_task, open_task, rows_of, text_of, traces_of
from tests.support.synthetic import handmade_run, synthetic_run, task_span


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return synthetic_run(tmp_path_factory.mktemp("runs"), 240)


@pytest.fixture(scope="module")
def report(run):
    path = run.folder.path.parent / "report.html"
    write_report(run.recording(), path)
    return path


@pytest.fixture
def page(open_report, report):
    return open_report(report)


def succeeded(run, step):
    return [a for a in run.attempts if a.step.name == step and a.status == kinds.SUCCEEDED]


def test_it_leads_with_the_outcome_and_failures_even_without_scripts(open_report, report, run):
    page = open_report(report, java_script_enabled=False)
    failed = [attempt for attempt in run.attempts if attempt.cause]
    assert text_of(page, "#outcome") == "Succeeded"
    engines = sum(attempt.step.internal for attempt in run.attempts)
    counts = (
        f"{240 - engines - len(failed)} succeeded {len(failed)} failed and {engines} jobs of the engine's own"
    )
    assert text_of(page, "#total-tasks") == f"Task attempts {240 - engines} {counts}"
    assert page.locator("section").first.get_attribute("id") == "failures"
    failures = page.text_content("#failures")
    assert all(attempt.name in failures for attempt in failed)
    assert "SIGSEGV" in failures and "out of memory" in failures


def test_hours_allocated_and_used_are_those_of_the_plan(open_report, report, run):
    page = open_report(report, java_script_enabled=False)
    cpu_hours = sum(attempt.usage.cpu_s for attempt in run.attempts) / 3600
    allocated = sum(a.request.cores * (a.end_s - a.start_s) for a in run.attempts) / 3600
    (total,) = rows_of(page, "#request-table tfoot")
    assert [float(cell.strip("≥ ").replace(",", "")) for cell in total[1:3]] == pytest.approx(
        [allocated, cpu_hours], abs=1
    )


def test_the_engines_own_jobs_are_in_totals_but_out_of_the_way(page, run):
    own = sum(attempt.step.internal for attempt in run.attempts)
    rows = rows_of(page, "#step-table tbody")
    assert rows[-1][:2] == ["The engine's own jobs", str(own)]
    assert sum(int(row[1]) for row in rows) == 240
    assert text_of(page, "#task-count").endswith(f"of {240 - own} tasks, and {own} of the engine's own")
    page.check("#task-internal")
    assert text_of(page, "#task-count").endswith("of 240 tasks")


def test_the_timeline_zooms_and_opens_a_task(page):
    canvas = page.locator("#timeline canvas")
    canvas.scroll_into_view_if_needed()
    box, whole = canvas.bounding_box(), text_of(page, "#timeline-range")
    assert whole.startswith("240 tasks")
    first_lane_y = box["y"] + 92
    page.mouse.move(box["x"] + 171, first_lane_y)
    page.mouse.down()
    page.mouse.move(box["x"] + 190, first_lane_y)
    page.mouse.up()
    assert text_of(page, "#timeline-range").startswith("1 task in")
    page.mouse.move(box["x"] + 700, first_lane_y)
    assert "index_reference.GRCh38" in text_of(page, "#tooltip")
    page.mouse.click(box["x"] + 700, first_lane_y)
    assert text_of(page, "#task-name") == "index_reference.GRCh38"
    close_task(page)
    page.click("#timeline-reset")
    assert text_of(page, "#timeline-range") == whole
    page.click("#critical-path summary")
    path = [row[0] for row in rows_of(page, "#critical-path tbody")]
    assert (path[0], path[-1]) == ("index_reference.GRCh38", "joint_genotype.cohort")


def test_spreads_are_drawn_raw_and_as_a_share_of_the_request(page, run):
    def drawn(statistic):
        box = traces_of(page, "#spread-chart")["box"]
        return box[statistic][box["y"].index(2)]

    align = succeeded(run, "align")
    assert page.locator("#spread-chart .ytick").all_text_contents()[2] == "align"
    assert drawn("median") == pytest.approx(statistics.median(a.usage.peak_memory_bytes for a in align) / GIB)
    page.click("#spread-scale >> text=Share of request")
    page.click("#spread-figure >> text=Cores used")
    assert drawn("upperfence") == pytest.approx(
        max(a.usage.cpu_s / (a.end_s - a.start_s) for a in align) / 0.16
    )
    page.click("#spread-figure button:text-is('Time')")
    assert "No task has both this figure and a request" in text_of(page, "#spread-chart")
    page.click("#spread-figure >> text=Written")
    page.check("#spread-log")
    assert drawn("lowerfence") == pytest.approx(min(a.usage.written_bytes for a in align) / GIB)


def test_the_advice_is_that_of_advise_with_its_line_drawn(page, run):
    with task_table([run.recording()], "tasks") as table:
        advice = {
            each[0].name: advise_step(*each, Bounds(), retries=False)
            for each in observed_steps(table, "NOT internal")
        }
    rows = [row for row in rows_of(page, "#advice-table tbody") if row[0]]
    assert {row[0]: row[1] for row in rows} == {
        name: format_size(step.request().memory_bytes) for name, step in advice.items()
    }
    page.click("#advice-table a:text-is('align')")
    traces = traces_of(page, "#sizing-chart")
    line, fit = traces["advised request"], advice["align"].memory
    assert line["y"] == pytest.approx([fit.at(line["x"][-1] * GIB) / GIB] * 2)
    inputs = sorted(a.usage.input_bytes / GIB for a in succeeded(run, "align"))
    assert sorted(traces["succeeded"]["x"]) == pytest.approx(inputs)


def test_the_table_searches_filters_sorts_and_turns_pages(page, run):
    page.click("#task-table th >> text=Peak memory")
    largest = sorted(run.attempts, key=lambda attempt: -attempt.usage.peak_memory_bytes)
    assert rows_of(page, "#task-table tbody")[0][0].startswith(largest[0].name)
    page.click("#task-next")
    assert rows_of(page, "#task-table tbody")[0][0].startswith(largest[25].name)
    page.fill("#task-search", "hg00007 TRIM")
    assert [row[0] for row in rows_of(page, "#task-table tbody")] == ["trim_reads.HG00007"]
    page.click("#total-tasks .failed")
    rows = rows_of(page, "#task-table tbody")
    assert sorted(row[0] for row in rows) == sorted(a.name for a in run.attempts if a.cause)
    assert all(row[6].startswith("≥") == (row[1] == "out of memory") for row in rows)


def test_a_task_opens_with_its_curves_commands_and_stderr(page, run):
    crashed = next(attempt for attempt in run.attempts if attempt.cause == "crash")
    open_task(page, f"{crashed.name} crash")
    assert "Segmentation fault" in text_of(page, "dialog")
    commands = rows_of(page, "#task-commands tbody")
    assert [row[0].split()[0] for row in commands] == ["bash", "bwa", "samtools"]
    assert commands[0][1] == "SIGSEGV"
    memory = traces_of(page, "dialog .js-plotly-plot")["memory"]
    recorded = [point.memory_bytes / GIB for point in run.recording().curves()[crashed.id]]
    assert memory["y"][1:] == pytest.approx(recorded, rel=1e-3)


def test_it_follows_the_systems_theme_and_fits_a_phone(open_report, report):
    page = open_report(report, color_scheme="dark", viewport={"width": 390, "height": 800})

    def colours():
        return page.evaluate(
            "[getComputedStyle(document.body).backgroundColor, byId('spread-chart').layout.font.color]"
        )

    if not page.evaluate("matchMedia('(prefers-color-scheme: dark)').matches"):  # Firefox cannot be told to.
        page.click("#theme")
    assert colours() == ["rgb(14, 17, 23)", "#97a1b4"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.click("#theme")
    assert colours() == ["rgb(246, 247, 249)", "#626c7f"]


def test_the_page_words_figures_as_the_commands_do(page):
    values = [0, 0.9994, 0.9996, 59.94, 59.96, 1023.4, 1023.6, 3599.7, 86399.9, None]
    values += [1.37**power for power in range(-20, 120)]
    assert page.evaluate("values => values.map(formatSize)", values) == list(map(format_size, values))
    assert page.evaluate("values => values.map(formatDuration)", values) == list(map(format_duration, values))


def test_users_text_stays_text(page_of, tmp_path):
    names = ["<script>", "=1+1", "</script><b id=made>", "<a href='x'>{{ 7*7 }}</a>", '"&amp;%{x}']
    spans = []
    for number, name in enumerate(names):
        texts = (attr.HOST, attr.STDERR_TAIL, attr.EVIDENCE, attr.FAILED_PROGRAM, attr.INCIDENT_ID)
        usage = Usage(peak_memory_bytes=GIB, input_bytes=GIB, note=name)
        task = task_span(name, number, 9, usage=usage, error=name, more=dict.fromkeys(texts, name))
        facts = {attr.COMMAND_ARGS: [name], attr.TASK_ID: task.span_id}
        spans += [task, task.child(kinds.SUBPROCESS, name, task.start_ns, facts).ended(task.end_ns)]
    page = page_of(handmade_run(tmp_path, *spans, workflow=names[2], notes=(names[2],)))
    assert text_of(page, "h1") == names[2]
    assert page.locator("#spread-chart .ytick").all_text_contents() == names
    for table in ("#step-table", "#advice-table", "#task-table"):
        assert [row[0] for row in rows_of(page, f"{table} tbody") if row[0]] == names
    open_task(page, "id=made")
    assert text_of(page, "#task-name") == names[2]
    assert rows_of(page, "#task-commands tbody")[0][0] == f"'{names[2]}'"
    assert page.locator("#made, a[href=x]").count() == 0


def test_a_live_run_shows_what_is_queued_and_running(page_of, tmp_path):
    run = synthetic_run(tmp_path, 100, leader="alive")
    page = page_of(run.recording())
    running = [attempt for attempt in run.attempts if attempt.status == kinds.RUNNING]
    assert text_of(page, "#outcome") == "Running"
    assert f"{len(running)} running" in text_of(page, "#total-tasks")
    assert text_of(page, "#timeline-range").startswith(f"{len(run.attempts)} tasks")
    open_task(page, min(running, key=lambda attempt: attempt.start_s).name + " running")
    assert "lower bounds" in text_of(page, "dialog")
    assert rows_of(page, "#task-commands tbody")[0][1] == "running"
    assert "memory" in traces_of(page, "dialog .js-plotly-plot")


def test_a_dead_leader_and_damage_are_said_first(page_of, tmp_path):
    run = synthetic_run(tmp_path, 60, leader="dead")
    with run.folder.records("curves")[0].open("ab") as file:
        file.write(b"torn")
    page = page_of(run.recording())
    assert text_of(page, "#outcome") == "Leader died"
    first, second = page.locator("main > .notice:visible").all_inner_texts()
    assert "The leader is dead" in first and "1 damaged part" in second


def test_what_an_imported_run_lacks_is_not_shown_as_zero(page_of, workspace):
    workspace.cli("import", workspace.write("tasks.csv", "step,requested_cores\na,2\nb,2\n"))
    assert "Started" not in workspace.cli("status").stdout
    page = page_of(workspace.recording())
    assert page.locator(".tile .value").all_inner_texts() == ["2", *["not measured"] * 4]
    assert rows_of(page, "#step-table tfoot") == [["All", "2", "0", *["\N{EN DASH}"] * 8]]
    for section in ("#timeline", "#steps", "#requests", "#sizing"):
        assert page.locator(f"{section} .empty").is_visible()
    open_task(page, "a")
    assert "curve" not in text_of(page, "dialog") + text_of(page, "#tasks")


def test_a_brief_run_counts_core_seconds(page_of, tmp_path):
    page = page_of(handmade_run(tmp_path, task_span("a", 0, 10, usage=Usage(cpu_s=5), request=Request(2))))
    assert text_of(page, "#total-cores") == "Allocated cores used 25% 5 of 20 core-seconds"


def test_an_empty_run_says_so(page_of, tmp_path):
    assert "This run has recorded no tasks yet." in text_of(page_of(handmade_run(tmp_path)), "main")


def test_a_thousand_steps_lose_no_task(page_of, tmp_path):
    spans = [task_span(f"step{n}", n, 2 * n, usage=Usage(peak_memory_bytes=GIB)) for n in range(1000)]
    page = page_of(handmade_run(tmp_path, *(span._replace(error="x") for span in spans)))
    rows = rows_of(page, "#step-table tbody")
    assert (len(rows), rows[-1][:3]) == (201, ["800 shorter steps", "800", "800"])
    assert text_of(page, "#timeline-range").startswith("1,000 tasks")
    assert "1,000 failed attempts" in text_of(page, "#failures")


def test_over_budget_curves_give_way_and_failures_do_not(page_of, tmp_path):
    run = synthetic_run(tmp_path, 1500, curve_points=100)
    page = page_of(run.recording(), budget_bytes=2_900_000)
    assert (tmp_path / "report.html").stat().st_size < 2_910_000
    assert "did not fit" in text_of(page, "#detail-note")
    open_task(page, [attempt for attempt in run.attempts if attempt.cause][-1].name + " failed")
    assert "memory" in traces_of(page, "dialog .js-plotly-plot")
    close_task(page)
    open_task(page, "ResolveIndirect.HG00100")
    assert "did not fit" in text_of(page, "dialog")
