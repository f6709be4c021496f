"""The page on narrow screens, and under a keyboard, two fingers and the Back button."""

import pytest

from otel_wf.analysis.prices import load_prices
from otel_wf.base.units import GIB
from otel_wf.conventions import attributes as attr
from otel_wf.recording.usage import Request, Usage
from otel_wf.report.html import write_report
from tests.support.report_page import close_task, open_task, rows_of, text_of
from tests.support.synthetic import handmade_run, synthetic_run, task_span

PAINTED = """() => {
  const painted = [];
  const pen = document.querySelector("#timeline canvas").getContext("2d");
  pen.fillText = (text, x) => x === 0 && painted.push(text);
  byId("timeline-reset").click();
  return painted;
}"""
IS_UNCOVERED = """() => {
  const { left, top, height } = document.activeElement.getClientRects()[0];
  return document.elementFromPoint(left + 2, top + height / 2) === document.activeElement;
}"""


def sized(width, height=800):
    return {"viewport": {"width": width, "height": height}}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return synthetic_run(tmp_path_factory.mktemp("runs"), 120)


@pytest.fixture(scope="module")
def report(run):
    (prices := run.folder.path.parent / "prices.toml").write_text(
        'currency = "EUR"\n[default]\ncore_hour = 3.5\ngb_hour = 0.5\n'
    )
    write_report(run.recording(), path := prices.with_name("report.html"), prices=load_prices(prices))
    return path


@pytest.fixture(scope="module")
def many_steps(tmp_path_factory):
    """Forty steps, of which each shares its start with half of the others and its end with one."""
    ways, usage = ("QUANTIFY_STAR_SALMON", "QUANTIFY_PSEUDO_ALIGNMENT"), Usage(peak_memory_bytes=GIB, cpu_s=1)
    names = [f"NFCORE:RNASEQ:{way}:SALMON_QUANT_AND_MERGE_{n}" for n in range(20) for way in ways]
    spans = [task_span(name, n, 50, usage=usage, request=Request(2, 2 * GIB)) for n, name in enumerate(names)]
    folder = tmp_path_factory.mktemp("steps")
    write_report(handmade_run(folder, *spans), folder / "report.html")
    return folder / "report.html"


@pytest.mark.parametrize("width", [360, 800])
def test_no_two_steps_get_the_same_label(open_report, many_steps, width):
    page = open_report(many_steps, **sized(width))
    assert len(set(page.locator("#spread-chart .ytick").all_text_contents())) == 40
    painted = page.evaluate(PAINTED)
    assert len(set(painted)) == len(painted) == 26


def test_a_scrolled_table_keeps_its_names_and_shows_what_has_the_focus(open_report, many_steps):
    page = open_report(many_steps, **sized(600))
    name = page.locator("#request-table tbody th").first
    before = name.bounding_box()["x"]
    assert page.locator("#request-table").evaluate(
        "t => (t.parentNode.scrollLeft = 300, t.parentNode.scrollLeft)"
    )
    assert name.bounding_box()["x"] == pytest.approx(before, abs=1)
    page.locator("#step-table tbody a").first.focus()
    for key in ["Tab"] * 39 + ["Shift+Tab"] * 39:
        page.keyboard.press(key)
        assert page.evaluate(IS_UNCOVERED)


def test_prices_fit_and_a_phone_opens_on_the_failure(open_report, report):
    page = open_report(report, **sized(1100))
    assert page.evaluate(
        "[...document.querySelectorAll('.scroll')].every(s => s.scrollWidth <= s.clientWidth)"
    )
    page.set_viewport_size({"width": 1280, "height": 800})
    boxes = [tile.bounding_box() for tile in page.locator(".tile .value").all()]
    assert len(boxes) == 6 and len({(box["y"], round(box["height"] / 10)) for box in boxes}) == 1
    page.set_viewport_size({"width": 360, "height": 640})
    assert page.locator("#failures summary").first.bounding_box()["y"] < 500


def test_the_last_page_of_tasks_keeps_the_focus(open_report, report):
    page = open_report(report)
    page.focus("#task-next")
    while page.is_enabled("#task-next"):
        page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.id") == "task-previous"


def test_search_finds_and_sorting_follows_what_the_page_shows(page_of, tmp_path):
    def failed(name, cause, **more):
        return task_span(name, error="failed", more={attr.CAUSE: cause, **more})

    crashed = failed("align.a", "crash", **{attr.SIGNAL: "SIGSEGV", attr.JOB_ATTEMPT: 2})
    others = failed("align.b", "time_limit"), task_span("realign.a"), failed("sort", "out_of_memory")
    page = page_of(handmade_run(tmp_path, crashed, *others))
    for search, names in {
        "SIGSEGV": ["align.a attempt 2"],
        crashed.span_id: ["align.a attempt 2"],
        "align.a (attempt 2)": ["align.a attempt 2"],
        "align*": ["align.a attempt 2", "align.b"],
        "*align*a": ["align.a attempt 2", "realign.a"],
    }.items():
        page.fill("#task-search", search)
        assert sorted(row[0] for row in rows_of(page, "#task-table tbody")) == names
    page.fill("#task-search", "")
    page.click("#task-table th >> text=Status")
    shown = [row[1] for row in rows_of(page, "#task-table tbody")]
    assert shown == ["crash", "out of memory", "succeeded", "time limit"]
    assert page.evaluate("figureIn({ innerText: '6 of 7' })") == 6


def test_a_closed_task_leaves_no_step_to_go_back_and_an_unknown_one_is_named(open_report, report):
    page = open_report(report)
    page.click("nav >> text=Steps")
    page.click("nav >> text=Tasks")
    for search in ("align", "trim"):
        open_task(page, search)
        close_task(page)
    page.evaluate("history.back()")
    page.wait_for_function("() => location.hash === '#steps'")
    page.evaluate("location.hash = 'task-0123'")
    page.wait_for_selector("dialog[open]")
    assert "no task with the ID 0123" in text_of(page, "dialog")


def test_two_fingers_zoom_both_ways(open_report, report, browser):
    if browser.browser_type.name != "chromium":
        pytest.skip("only Chromium can be sent real touches")
    page = open_report(report, has_touch=True)
    (canvas := page.locator("#timeline canvas")).scroll_into_view_if_needed()
    box, touches = canvas.bounding_box(), page.context.new_cdp_session(page)
    whole = text_of(page, "#timeline-range")

    def pinch(*half_widths):
        page.evaluate("lifted = 0; document.onpointerup = document.onpointercancel = () => lifted++")
        for number, half in enumerate(half_widths):
            points = [{"x": 700 + side * half, "y": box["y"] + 150, "id": side + 1} for side in (-1, 1)]
            kind = "touchMove" if number else "touchStart"
            touches.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        touches.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        page.wait_for_function("() => lifted >= 2")  # The browser answers before the page has had a touch.
        return text_of(page, "#timeline-range")

    def seconds(text):
        return page.evaluate("text => figureIn({ innerText: text })", text.partition(" in ")[2])

    assert seconds(pinch(50, 100, 200)) == pytest.approx(seconds(whole) / 4, rel=0.05)
    assert pinch(200, 100, 40) == whole


def test_the_sizing_chart_opens_on_a_step_that_has_input(page_of, tmp_path):
    def task(step, number, input_bytes):
        usage = Usage(peak_memory_bytes=GIB, input_bytes=input_bytes)
        return task_span(f"{step}.{number}", usage=usage, more={attr.STEP: step})

    page = page_of(handmade_run(tmp_path, *(task("make", n, 0) for n in range(5)), task("count", 0, GIB)))
    assert page.locator("#sizing-step option").all_inner_texts() == ["count"]
