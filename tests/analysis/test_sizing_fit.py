import random

import pytest
from hypothesis import given, strategies as st

from otel_wf.analysis.request_plan import formula
from otel_wf.analysis.sizer import Sizer
from otel_wf.analysis.sizing_fit import SAFE, Point, fit, tries

G = 10**9


def fit_line(seen, headroom=None):
    return fit(seen, retries=not headroom)


def points(need, count=40, noise=0.03, seed=0):
    """Tasks on inputs of 1 to 10 G whose peaks are near need(input), in G."""
    rng = random.Random(seed)
    sizes = [rng.uniform(1, 10) for _ in range(count)]
    return [Point(round(size * G), need(size) * G * rng.lognormvariate(0, noise), 100) for size in sizes]


@pytest.mark.parametrize(("need", "cost"), [(1, 4), (4, 4), (5, 4 + 8), (17, 4 + 8 + 16 + 32)])
def test_every_failed_attempt_is_paid_for(need, cost):
    assert sum(tries(4, need)) == cost


@pytest.mark.parametrize("count", [4, 40, 5000])
def test_a_clear_line_is_found_and_holds_at_ten_times_the_size(count):
    line = fit_line(points(lambda size: 2 + 0.5 * size, count, noise=0.005))
    for size in (4, 10, 100):
        assert 1 < line.at(size * G) / ((2 + 0.5 * size) * G) < 1.3


def test_noise_is_seldom_taken_for_a_slope():
    lines = [fit_line(points(lambda size: 4, 12, noise=0.3, seed=seed)) for seed in range(100)]
    assert sum(not line.is_level for line in lines) <= 5


def test_two_tasks_lower_nothing_but_are_safe_past_the_larger():
    curve = fit_line([Point(G, G), Point(9 * G, 9 * G)])
    assert curve.at(G) > 9 * G and curve.at(90 * G) > 90 * G
    assert fit_line([Point(G + n, G + n * 10**7) for n in range(30)]).is_level


def test_a_reference_that_every_input_holds_does_not_flatten_the_slope():
    curve = fit_line([Point(8 * G + n * 10**8, n * 10**8) for n in range(1, 12)])
    assert 72 * G < curve.at(80 * G) < 85 * G


@pytest.mark.parametrize("power", [0.3, 0.5])
def test_small_inputs_of_a_tool_that_flattens_get_small_requests(power):
    seen = [Point(10**n, 10**7 * 10 ** (n * power)) for n in range(4, 11)]
    curve = fit_line(seen)
    assert all(point.value <= curve.at(point.input_bytes) < 2.5 * point.value for point in seen)
    for size in (0, 5 * 10**5, 10**9, 10**12):
        pasted = eval(formula(curve, 1, "mib"), {"mib": size / 2**20})
        assert 0.9999 < pasted / curve.at(size) < 1.02


def test_a_tool_that_levels_off_is_not_projected_to_grow():
    line = fit_line(points(lambda size: min(size, 3)))
    assert 3 * G < line.at(20 * G) < 4.5 * G


def test_a_rare_large_task_is_left_to_a_retry_unless_it_runs_long_or_retries_are_off():
    usual = [Point(None, G, 100)] * 50
    assert fit_line([*usual, Point(None, 8 * G, 100)]).at(0) < 1.2 * G
    assert fit_line([*usual, Point(None, 8 * G, 100_000)]).at(0) > 8 * G
    assert fit_line([*usual, Point(None, 8 * G, 100)], headroom=SAFE).at(0) >= 8.8 * G


def test_among_few_tasks_none_is_left_to_fail():
    assert fit_line([*[Point(None, G, 100)] * 8, Point(None, 8 * G, 100)]).at(0) > 8 * G


@pytest.mark.parametrize("need", [0.1, 0.7, 9.746577520965307e17])
def test_equal_needs_whose_mean_is_rounded_give_a_level_line(need):
    line = fit_line([Point(n * G, need) for n in (1, 2, 3)])
    assert line.is_level and line.beyond == 0


def test_a_killed_task_does_not_flatten_the_slope():
    killed = Point(30 * G, 11 * G, 5, lower_bound=True, next_try=22 * G)
    assert 30 * G < fit_line([*points(lambda size: size), killed]).at(30 * G) < 40 * G


@given(
    st.lists(
        st.builds(
            Point,
            st.none() | st.integers(0, 2**62),
            st.floats(0, 2**62),
            st.none() | st.floats(0, 1e9),
            st.booleans(),
        ),
        min_size=1,
        max_size=14,
    )
)
def test_any_tasks_give_a_usable_line_and_headroom_covers_them_all(seen):
    line, covering = fit_line(seen), fit_line(seen, headroom=SAFE)
    assert 0 < line.at(0) < float("inf") and 0 <= line.beyond < float("inf")
    largest = max(point.input_bytes or 0 for point in seen)
    if not any(point.lower_bound or point.input_bytes is None for point in seen):
        assert line.at(largest) <= 1.1001 * max(1, *(point.value for point in seen))
    for point in seen:
        assert covering.at(largest if point.input_bytes is None else point.input_bytes) >= 1.099 * point.value


NEEDS = {
    "level": lambda size: 4,
    "line": lambda size: 0.5 + size,
    "levels off": lambda size: min(3, 0.2 + 8 * size),
    "unrelated": lambda size: 1 + int(size * 1e6) % 5,
}


@pytest.mark.parametrize("kind", NEEDS)
@pytest.mark.parametrize("count", [1, 3, 8, 40])
def test_inputs_that_halve_waste_no_more_than_under_the_simple_rule_and_are_seldom_killed(kind, count):
    rng, held, killed = random.Random(0), [0, 0], [0, 0]

    def task():
        size = 8 * 0.5 ** rng.randrange(10) * rng.uniform(0.9, 1.1)
        return Point(round(size * G), NEEDS[kind](size) * G * rng.lognormvariate(0, 0.03), 10 + 100 * size)

    for _ in range(60):
        seen, sizer = [task() for _ in range(count)], Sizer("table")
        for point in seen:
            sizer.learn_need("a", None, point)
        for new in (task() for _ in range(20)):
            requests = sizer.first_request("a", None, new.input_bytes), 1.1 * max(p.value for p in seen)
            for side, request in enumerate(requests):
                held[side] += sum(tries(request, new.value)) * new.duration_s
                killed[side] += (request < new.value) / 1200
    assert held[0] < 1.02 * held[1] and killed[0] < killed[1] + 0.02


def test_a_thin_margin_is_earned_by_many_tasks_that_agree():
    def margin(count, noise):
        seen = points(lambda size: 4, count, noise)
        return fit_line(seen).at(0) / max(point.value for point in seen)

    assert margin(8, 0.001) == pytest.approx(1.1) and 1.02 < margin(200, 0.001) < 1.03
    assert fit_line([*[Point(None, G)] * 30, Point(None, 1.09 * G)]).at(0) == pytest.approx(1.1 * 1.09 * G)
