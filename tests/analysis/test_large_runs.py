"""Readers keep little for each task, also when every task has failed or has long names."""

import tracemalloc

import pytest

from otel_wf.analysis.backtest import backtest, by_step
from otel_wf.analysis.failures import root_failures
from otel_wf.analysis.live import LiveView
from otel_wf.analysis.sizer import Sizer
from otel_wf.analysis.task_table import task_table
from otel_wf.base.units import GIB
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.usage import Request, Usage
from tests.support.synthetic import handmade_run, task_span

FEW, MANY = 6000, 12_000
NAME = "NFCORE_SAREK:SAREK:BAM_VARIANT_CALLING_GERMLINE_ALL:BAM_VARIANT_CALLING_HAPLOTYPECALLER:GATK4"


def failed(number):
    facts = {attr.STEP: "call", attr.CAUSE: "exception", attr.EXCEPTION_STACKTRACE: "at line 1\n" * 300}
    return task_span(f"call{number}", error="exception", more=facts)


def passed(number):
    usage = Usage(cpu_s=number / 7, peak_memory_bytes=GIB + number, input_bytes=number, read_bytes=number)
    more = {attr.STEP: NAME, attr.JOB_ID: f"kind-{NAME}/{number}", attr.HOST: "node1.cluster.example.org"}
    return task_span(
        f"{NAME} ({number})", number, number + 1, usage=usage, request=Request(1, GIB), more=more
    )


def failed_with_its_job(number):
    return failed(number), failed(number).with_attributes({attr.SPAN_TYPE: kinds.JOB})


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    def run(spans):
        return handmade_run(tmp_path_factory.mktemp("run"), *spans)

    return {
        "failed": [run(s for n in range(count) for s in failed_with_its_job(n)) for count in (FEW, MANY)],
        "passed": [run(map(passed, range(count))) for count in (FEW, MANY)],
    }


def sorted_rows(recording):
    with task_table([recording], "tasks") as table:
        return sum(1 for _ in table.query("FROM tasks ORDER BY name"))


def sized_steps(recording):
    with task_table([recording], "tasks") as table:
        return by_step(table, backtest(table, Sizer("toil"), frozen=True))


@pytest.mark.parametrize(
    ("kind", "read", "most_bytes"),
    [
        ("failed", root_failures, 300),
        ("failed", LiveView, 300),
        ("passed", sorted_rows, 400),
        ("passed", sized_steps, 800),
    ],
    ids=["why", "status", "tasks", "backtest"],
)
def test_a_reader_holds_few_bytes_for_each_task(runs, kind, read, most_bytes):
    def peak_bytes(recording):
        tracemalloc.start()
        try:
            read(recording)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few, many = map(peak_bytes, runs[kind])
    assert (many - few) / (MANY - FEW) < most_bytes


def test_rows_come_back_whole_and_in_order(runs):
    recording = runs["passed"][1]
    with task_table([recording], "tasks") as table:
        assert table.tasks("ORDER BY peak_memory_bytes DESC") == recording.tasks()[::-1]
