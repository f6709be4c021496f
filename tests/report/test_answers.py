"""The right task behind every click, and the answers that people come to the page for."""

import math

import pytest

from otel_wf.base.units import GIB
from otel_wf.conventions import attributes as attr
from otel_wf.recording.span import Link
from otel_wf.recording.usage import Request, Usage
from otel_wf.report.html import write_report
from tests.support.report_page import close_task, open_task, rows_of, text_of
from tests.support.synthetic import handmade_run, synthetic_run, task_span

PREFIX = "NFCORE_RNASEQ:RNASEQ:"
STEPS = [
    f"{PREFIX}ALIGN_STAR:BAM_SORT_STATS_SAMTOOLS:BAM_STATS_SAMTOOLS:SAMTOOLS_{end}"
    for end in ("STATS", "IDXSTATS")
]
TRACE = f"""\
hash\tname\tstatus\texit\tsubmit\tduration\trealtime\t%cpu\tpeak_rss
ab/12cd34\t{STEPS[0]} (a)\tCOMPLETED\t0\t2025-01-01 10:00:00.000\t5s\t0ms\t90.0%\t1 MB
cd/56ef78\t{STEPS[1]} (a)\tFAILED\t137\t2025-01-01 10:00:00.000\t9s\t8s\t-\t-
ef/90ab12\t{PREFIX}MULTIQC\tFAILED\t-\t2025-01-01 10:00:00.000\t9s\t8s\t-\t-
"""
PIXELS_OF = """(canvas, tone) => {
  const wanted = colour(tone).match(/\\w\\w/g).map((hex) => parseInt(hex, 16));
  const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const found = [];
  for (let at = 0; at < data.length; at += 4) {
    if (wanted.every((value, n) => data[at + n] === value) && data[at + 3] === 255) found.push([(at / 4) % width, Math.floor(at / 4 / width)]);
  }
  return found;
}"""


def timeline(page):
    canvas = page.locator("#timeline canvas")
    canvas.scroll_into_view_if_needed()
    return canvas, canvas.bounding_box()


def stop_the_clock(page):
    page.clock.install(time=0)
    page.clock.pause_at(3600)


@pytest.fixture
def crowded(page_of, tmp_path):
    """2,000 bars in one lane, of which the critical one lies among the rest."""
    spans = [task_span(f"align.{n}", n / 100, 60 + n / 100) for n in range(2000)]
    spans[777] = last = task_span("align.777", 7.77, 100)._replace(links=())
    job = last._replace(
        attributes={attr.SPAN_TYPE: "job"}, links=(Link(last.trace_id, "f" * 16, "depends_on"),)
    )
    for n, span in enumerate(spans):
        spans[n] = span.with_attributes({attr.STEP: "align", attr.JOB_SPAN_ID: f"{n:016x}"})
    return page_of(handmade_run(tmp_path, *spans, job._replace(span_id=f"{777:016x}")))


def test_a_click_on_the_critical_bar_opens_that_task(crowded):
    canvas, box = timeline(crowded)
    pixels = canvas.evaluate(PIXELS_OF, "critical")
    for x, y in (pixels[100], pixels[-700]):
        crowded.mouse.click(box["x"] + x + 0.5, box["y"] + y + 0.5)
        crowded.wait_for_selector("dialog[open]")
        assert text_of(crowded, "#task-name") == "align.777"
        close_task(crowded)


def test_a_double_click_only_resets_and_the_keyboard_reaches_a_task(crowded):
    whole = text_of(crowded, "#timeline-range")
    crowded.click("#timeline-in")
    canvas, box = timeline(crowded)
    crowded.mouse.move(box["x"] + box["width"] - 1, box["y"] + 50)
    assert "0 running" not in text_of(crowded, "#tooltip").replace("00 running", "")
    stop_the_clock(crowded)  # Or a stall between the two clicks would make them single ones.
    crowded.mouse.dblclick(box["x"] + 400, box["y"] + 120)
    crowded.clock.run_for(crowded.evaluate("2 * DOUBLE_CLICK_MS"))
    assert text_of(crowded, "#timeline-range") == whole and crowded.evaluate("location.hash") == ""
    canvas.focus()
    for key in ("ArrowRight", "ArrowRight", "ArrowRight", "Enter"):
        crowded.keyboard.press(key)
    crowded.wait_for_selector("dialog[open]")
    assert text_of(crowded, "#task-name") == "align.2"


def test_an_address_is_its_tasks_among_namesakes_and_after_the_report_is_written_again(page_of, tmp_path):
    failed = task_span("shard", 20, 30, error="unknown", more={attr.JOB_ATTEMPT: 2, attr.HOST: "the-one"})
    page = page_of(handmade_run(tmp_path, task_span("shard", 10, 15), failed, task_span("shard", 40, 50)))
    assert "failed, cause unknown" in text_of(page, "#failures") and "failed" in text_of(page, "#task-table")
    page.fill("#task-search", "attempt 2")
    assert [row[2] for row in rows_of(page, "#task-table tbody")] == ["the-one"]
    page.click("#theme")
    page.click("#failures dd a")
    page.wait_for_selector("dialog[open]")
    assert "the-one" in text_of(page, "dialog")
    write_report(handmade_run(tmp_path, task_span("earlier", 0, 5)), tmp_path / "report.html")
    page.reload()
    page.wait_for_selector("dialog[open]")
    assert "the-one" in text_of(page, "dialog") and "4" in text_of(page, "#total-tasks")
    assert page.evaluate("document.documentElement.dataset.theme") == "dark"


def test_an_nf_core_trace_keeps_the_ends_of_names_and_says_what_it_knows(page_of, workspace):
    workspace.cli("import", workspace.write("trace.txt", TRACE))
    page = page_of(workspace.recording())
    names = page.locator("#step-table tbody a")
    assert names.all_inner_texts()[::2] == [step.removeprefix(PREFIX) for step in reversed(STEPS)]
    assert names.first.get_attribute("title") == STEPS[1]
    assert page.locator(".name").evaluate_all(
        "cells => cells.every((cell) => cell.scrollWidth <= cell.clientWidth)"
    )
    card = text_of(page, "#failures")
    assert "exit status 137: it got SIGKILL" in card and "work/cd/56ef78" in card and "memory or time" in card
    open_task(page, "SAMTOOLS_STATS succeeded")
    assert text_of(page, "#task-name") == f"{STEPS[0]} (a)"
    assert "CPU time" not in text_of(page, "dialog") and "curve" not in text_of(page, "body")
    assert text_of(page, "#total-cpu .value") == "not measured"


def test_queued_jobs_show_their_wait(page_of, tmp_path):
    page = page_of(synthetic_run(tmp_path, 100, leader="alive").recording())
    page.select_option("#task-status", "queued")
    waits = [row[3] for row in rows_of(page, "#task-table tbody")]
    assert waits and all(wait[0].isdigit() for wait in waits) and rows_of(page, "#queued-table tbody")


def test_the_most_wasteful_step_leads_with_a_request_to_copy_and_tables_sort(page_of, tmp_path):
    def step(name, asked_gib, seconds):
        usage = Usage(peak_memory_bytes=GIB, cpu_s=1, input_bytes=1)
        return task_span(name, 0, seconds, usage=usage, request=Request(1, asked_gib * GIB))

    page = page_of(handmade_run(tmp_path, step("a", 2, 50), step("b", 64, 90), step("c", 4, 4000)))
    assert [row[0] for row in rows_of(page, "#request-table tbody")] == ["c", "b", "a"]
    stop_the_clock(page)  # The button answers for two seconds only.
    page.locator("#advice-table .copyable button").first.focus()
    page.keyboard.press("Enter")
    page.wait_for_selector("#advice-table button:text-matches('Copied|Ctrl-C')")
    assert page.evaluate("getSelection().toString()") == "--mem=1127M"
    for heading, order in (("longest", "cba"), ("longest", "abc"), ("Step", "abc"), ("Step", "cba")):
        page.click(f"#step-table th:has-text('{heading}')")
        assert "".join(row[0] for row in rows_of(page, "#step-table tbody")) == order
    assert not [tick for tick in page.locator("#sizing-chart .xtick").all_text_contents() if "." in tick]


def test_the_request_to_copy_is_that_of_advise_though_the_largest_task_was_not_measured(page_of, workspace):
    rows = "".join(f"a,a{n},succeeded,60,{n * GIB},{n * GIB},1\n" for n in range(1, 21))
    header = "step,name,status,duration_s,peak_memory_bytes,input_bytes,requested_cores"
    table = f"{header}\n{rows}a,big,failed,,,{90 * GIB},1\n"
    workspace.cli("import", workspace.write("tasks.csv", table))
    (advice,) = workspace.json("advise")
    shown = text_of(page_of(workspace.recording()), "#advice-table .copyable")
    assert f"--mem={math.ceil(advice['memory_bytes'] / 2**20)}M" in shown


def test_tiny_figures_are_not_shown_as_zero(page_of, tmp_path):
    span = task_span("a", 0, 0.1, usage=Usage(peak_memory_bytes=58_500_000), request=Request(1, 10**6))
    assert "5850% <0.01 of <0.01 GB-seconds" in text_of(
        page_of(handmade_run(tmp_path, span)), "#total-memory"
    )


def test_a_command_is_readable_on_a_phone(open_report, tmp_path):
    write_report(synthetic_run(tmp_path, 30).recording(), tmp_path / "report.html")
    page = open_report(tmp_path / "report.html", viewport={"width": 390, "height": 800})
    open_task(page, "align")
    assert page.locator("#task-commands td.command").first.bounding_box()["width"] > 280
