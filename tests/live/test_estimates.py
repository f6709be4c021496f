"""Stragglers, limits and the time left, on figures whose answer is known."""

import random

import pytest

from otel_wf.analysis.activity import open_tasks
from otel_wf.analysis.concerns import concerns
from otel_wf.analysis.time_left import EarlierRun, OpenStep, time_left
from otel_wf.base.units import GIB, NS_PER_S
from otel_wf.conventions import attributes as attr, outcomes
from otel_wf.recording.span import Span
from otel_wf.recording.step_digest import StepDigest
from otel_wf.recording.usage import CurvePoint

NOW_S = 10**6
DICE = random.Random()  # A step's sample is chosen by its tasks' IDs.


@pytest.fixture(autouse=True)
def seeded():
    DICE.seed(0)


def task(seconds, size=GIB, step="align", *, ended=True, **more):
    facts = {
        attr.SPAN_TYPE: "task",
        attr.STEP: step,
        attr.INPUT_SIZE: size,
        attr.LAST_SEEN: NOW_S,
        attr.QUIET: 0,
    }
    start_ns, end_ns = (NOW_S - seconds) * NS_PER_S, NOW_S * NS_PER_S if ended else None
    return Span("t", DICE.randbytes(8).hex(), None, step, start_ns, end_ns, {**facts, **more})


def steps(*finished):
    return StepDigest().with_spans(finished).steps


def found(finished, *running, curve=()):
    items = open_tasks(running, NOW_S * NS_PER_S)
    return [each.kind for each in concerns(items, steps(*finished), {running[0].span_id: curve})]


def test_a_straggler_is_judged_by_its_input_and_its_company():
    usual = [task(600 + n) for n in range(8)]
    assert found(usual, task(4000, ended=False)) == ["straggler"]
    assert found(usual, task(4000, 5 * GIB, ended=False)) == []
    assert found(usual, task(1500, ended=False)) == []
    assert found(usual, *(task(4000, ended=False) for _ in range(8))) == []
    assert found(usual[:2], task(4000, ended=False)) == []
    assert found([task(1) for _ in range(8)], task(30, ended=False)) == []


def test_an_ended_job_needs_a_look_once_its_engine_should_have_noticed():
    def cancelled(ago_s):
        facts = {attr.BATCH_OUTCOME: outcomes.CANCELLED, attr.LAST_SEEN: NOW_S - ago_s}
        return task(1000, ended=False, **facts)

    assert (found([], cancelled(180)), found([], cancelled(900))) == ([], ["ended"])


def test_a_large_input_that_cannot_make_its_time_limit():
    limited = {attr.BATCH_TIME_LIMIT: 3600}
    growing, level = [task(600 * n, n * GIB) for n in (1, 2, 3)], [task(600, n * GIB) for n in (1, 2, 3)]
    assert found(growing, task(60, 10 * GIB, ended=False, **limited)) == ["time_limit"]
    assert found(level, task(60, 10 * GIB, ended=False, **limited)) == []
    assert found([], task(3500, ended=False, **limited)) == ["time_limit"]


def test_memory_that_levels_off_or_is_usual_for_the_step_is_no_concern():
    running = task(1000, ended=False, **{attr.REQUEST_MEMORY: 12 * GIB, attr.MEMORY_LAST: 10 * GIB})

    def curve(level):
        return [CurvePoint(s, level(s) * GIB // 100, None, None, None, None) for s in range(0, 1001, 10)]

    assert found([], running, curve=curve(lambda s: s)) == ["memory_limit"]
    assert found([], running, curve=curve(lambda s: min(1000, 1.3 * s))) == []
    assert found([task(1100, **{attr.MEMORY_PEAK: 11 * GIB})], running, curve=curve(lambda s: s)) == []


def test_the_time_left_has_an_end_only_where_the_total_is_known():
    done, now = steps(*(task(100) for _ in range(20))), {"align": OpenStep([50] * 10, 70)}
    alone = time_left(done, now, 250)
    assert alone.high_s is None and 400 < alone.low_s <= 750 and str(alone).startswith("at least")
    assert time_left({}, {"align": OpenStep([50], 3)}, 50).low_s is None
    waves = [
        task(100)._replace(start_ns=n // 10 * 100 * NS_PER_S, end_ns=(n // 10 + 1) * 100 * NS_PER_S)
        for n in range(100)
    ]
    merge = task(500, step="merge")._replace(start_ns=1000 * NS_PER_S, end_ns=1500 * NS_PER_S)
    earlier = EarlierRun(steps(*waves, merge), 0, 1500 * NS_PER_S)
    left = time_left(done, now, 250, earlier)
    assert left.low_s <= 1250 <= left.high_s < 3000
    assert time_left(done, {**now, "new": OpenStep([1])}, 250, earlier).high_s is None
    assert time_left(done, now, 250, planned={"align": 100}).high_s >= 750
    assert time_left(done, now, 250, planned={"align": 100, "merge": 1}).high_s is None
