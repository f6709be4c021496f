from otel_wf.conventions import attributes as attr
from tests.support.report_page import rows_of
from tests.support.synthetic import handmade_run, task_span


def test_5000_samples_take_a_few_rows_and_their_names_stay_text(page_of, tmp_path):
    def tasks(label, failed=None):
        for number, step in enumerate(("trim", "align")):
            span = task_span(step, number, number + 1, error=failed and "crash", more={attr.LABEL: label})
            yield span.with_attributes({attr.CAUSE: failed and "crash"})
            if failed:
                return

    spans = [span for number in range(4999) for span in tasks(f"S{number}")]
    page = page_of(handmade_run(tmp_path, *spans, *tasks("<b>odd</b>", failed=True)))
    failed, passed = rows_of(page, "#sample-grid tbody")
    assert failed[:2] == ["<b>odd</b>", "failed crash"] and passed[0].startswith("4,999 samples")
    assert page.locator("#sample-grid .mark.failed").count() == 1
    page.click("#sample-grid summary")
    assert "S4998" in page.inner_text("#sample-grid details")
