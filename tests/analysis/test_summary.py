from otel_wf.analysis.summary import Total, summaries
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.usage import Request, Usage
from tests.support.synthetic import task_span
from tests.support.task_table import table_of

GB = 10**9
ASKED = Request(cores=4, memory_bytes=10 * GB)


def summary_of(*spans):
    with table_of(map(TaskRecord.of, spans)) as table:
        return summaries(table, "(place % 2)::VARCHAR")[-1]


def test_an_unmeasured_task_does_not_count_as_idle():
    summary = summary_of(
        task_span("a", 0, 3600, request=ASKED, usage=Usage(read_bytes=4 * 3600)),
        task_span("a", 0, 3600, request=ASKED),
        task_span("a", 0, 3600, usage=Usage(read_bytes=100)),
    )
    assert summary.read_bytes == Total(14500, at_least=True)
    assert summary.written_bytes.value is None
    assert (summary.median_memory_bytes, summary.most_memory_bytes) == (None, Total(None, False))


def test_a_killed_task_gives_lower_bounds_and_stays_out_of_the_median():
    killed = Usage(read_bytes=1, peak_memory_bytes=9 * GB, partial=True)
    summary = summary_of(
        task_span("a", request=ASKED, usage=Usage(read_bytes=1, peak_memory_bytes=1 * GB)),
        task_span("a", request=ASKED, usage=Usage(read_bytes=1, peak_memory_bytes=3 * GB)),
        task_span("a", request=ASKED, usage=killed, error="killed"),
    )
    assert (summary.median_memory_bytes, summary.most_memory_bytes) == (2 * GB, Total(9 * GB, at_least=True))
    assert summary.read_bytes.at_least


def test_a_job_that_never_ran_leaves_the_totals_exact():
    job = {attr.SPAN_TYPE: kinds.JOB, attr.JOB_STANDS_IN: True}
    summary = summary_of(
        task_span("ran", usage=Usage(read_bytes=5)),
        task_span("queued", 0, None, more=job),
        task_span("rejected", more=job, error="rejected"),
    )
    assert (summary.tasks.value, summary.read_bytes) == (3, Total(5, at_least=False))


def test_a_figure_that_is_not_a_number_is_left_out():
    summary = summary_of(
        task_span("a", usage=Usage(read_bytes=5)), task_span("a", usage=Usage(read_bytes=float("nan")))
    )
    assert summary.read_bytes == Total(5, at_least=True)
