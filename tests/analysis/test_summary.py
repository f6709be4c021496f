from otel_wf.analysis.summary import Figures, Spread, Total
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.usage import Request, Usage
from tests.support.synthetic import task_span

GB = 10**9
ASKED = Request(cores=4, memory_bytes=10 * GB)


def summary_of(*spans):
    parts = [Figures(), Figures()]
    for number, span in enumerate(spans):
        parts[number % 2].add(TaskRecord.of(span))
    return Figures.summary(parts)


def test_an_unmeasured_task_does_not_count_as_idle():
    summary = summary_of(
        task_span("a", 0, 3600, request=ASKED, usage=Usage(cpu_s=4 * 3600)),
        task_span("a", 0, 3600, request=ASKED),
        task_span("a", 0, 3600, usage=Usage(cpu_s=100)),
    )
    assert summary.cpu_s == Total(14500, at_least=True)
    assert summary.read_bytes.value is None
    assert summary.peak_memory_bytes == Spread(None, None, False)


def test_a_killed_task_gives_lower_bounds_and_stays_out_of_the_median():
    killed = Usage(cpu_s=1, peak_memory_bytes=9 * GB, partial=True)
    summary = summary_of(
        task_span("a", request=ASKED, usage=Usage(cpu_s=1, peak_memory_bytes=1 * GB)),
        task_span("a", request=ASKED, usage=Usage(cpu_s=1, peak_memory_bytes=3 * GB)),
        task_span("a", request=ASKED, usage=killed, error="killed"),
    )
    assert summary.peak_memory_bytes == Spread(2 * GB, 9 * GB, at_least=True)
    assert summary.cpu_s.at_least


def test_a_job_that_never_ran_leaves_the_totals_exact():
    job = {attr.SPAN_TYPE: kinds.JOB, attr.JOB_STANDS_IN: True}
    summary = summary_of(
        task_span("ran", usage=Usage(cpu_s=5)),
        task_span("queued", 0, None, more=job),
        task_span("rejected", more=job, error="rejected"),
    )
    assert (summary.tasks, summary.started, summary.cpu_s) == (3, 1, Total(5, at_least=False))


def test_a_figure_that_is_not_a_number_is_left_out():
    summary = summary_of(
        task_span("a", usage=Usage(cpu_s=5)), task_span("a", usage=Usage(cpu_s=float("nan")))
    )
    assert summary.cpu_s == Total(5, at_least=True)
