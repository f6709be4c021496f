from collections import Counter

import pytest

from otel_wf.base.units import GIB, format_size
from otel_wf.report.html import write_report
from tests.support.report_page import open_task, rows_of, text_of, traces_of
from tests.support.synthetic import synthetic_run


@pytest.mark.timeout(1800)
@pytest.mark.long
def test_100000_tasks_stay_under_30_mb_and_lose_no_failure_and_no_total(tmp_path, open_report):
    run, path = synthetic_run(tmp_path, 100_000, curve_points=9), tmp_path / "report.html"
    write_report(run.recording(), path)
    assert path.stat().st_size < 30_000_000

    page = open_report(path)
    failed = [attempt for attempt in run.attempts if attempt.cause]
    (total,) = rows_of(page, "#step-table tfoot")
    assert total[1:3] == ["100,000", f"{len(failed):,}"]
    assert total[-2] == "≥ " + format_size(sum(attempt.usage.read_bytes for attempt in run.attempts))
    assert f"{sum(a.usage.cpu_s for a in run.attempts) / 3600:,.0f} h" in text_of(page, "#total-cpu")
    assert text_of(page, "#timeline-range").startswith("100,000 tasks")
    for count in Counter(attempt.cause for attempt in failed).values():
        assert f"{count:,} attempts" in text_of(page, "#failures")

    page.click("#total-tasks .failed")
    every_page = """() => {
        const names = [];
        for (let more = true; more; byId("task-next").click()) {
            names.push(...[...document.querySelectorAll("#task-table tbody a")].map(a => a.textContent));
            more = !byId("task-next").disabled;
        }
        return names;
    }"""
    assert sorted(page.evaluate(every_page)) == sorted(attempt.name for attempt in failed)

    assert "95,000 tasks did not fit" in text_of(page, "#detail-note")
    ordinary = max(
        (a for a in run.attempts if a.step.name == "call_variants"), key=lambda a: a.usage.peak_memory_bytes
    )
    page.select_option("#task-status", "")
    open_task(page, ordinary.name)
    assert ordinary.sample in rows_of(page, "#task-commands tbody")[0][0]
    peak_gib = max(traces_of(page, "dialog .js-plotly-plot")["memory"]["y"])
    assert peak_gib == pytest.approx(ordinary.usage.peak_memory_bytes / GIB, rel=1e-3)


def test_a_larger_run_is_sampled_says_so_and_keeps_its_totals(tmp_path, open_report):
    run, whole, sampled = (
        synthetic_run(tmp_path, 2000, curve_points=2),
        tmp_path / "a.html",
        tmp_path / "b.html",
    )
    write_report(run.recording(), whole)
    write_report(run.recording(), sampled, most_listed=200)
    parts = ("#step-table", "#failures", "#critical-path")
    page = open_report(whole)
    expected = [text_of(page, part) for part in parts]
    page = open_report(sampled)
    assert [text_of(page, part) for part in parts] == expected
    listed = int(text_of(page, "#timeline-range").split()[0])
    assert 200 <= listed < 400 and f"show {listed} of 2,000 tasks" in text_of(page, "#summarised")
