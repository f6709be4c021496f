import csv
import random
import sys
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from otel_wf.analysis.sizing_cost import held
from otel_wf.analysis.sizing_fit import Point, fit_line

G = 10**9


def points(need, count=40, noise=0.03, seed=0):
    """Tasks on inputs of 1 to 10 G whose peaks are near need(input), in G."""
    rng = random.Random(seed)
    sizes = [rng.uniform(1, 10) for _ in range(count)]
    return [Point(round(size * G), need(size) * G * rng.lognormvariate(0, noise), 100) for size in sizes]


@pytest.mark.parametrize(("need", "cost"), [(1, 4), (4, 4), (5, 4 + 8), (17, 4 + 8 + 16 + 32)])
def test_every_failed_attempt_is_paid_for(need, cost):
    assert held(4, need) == cost


@pytest.mark.parametrize("count", [4, 40, 5000])
def test_a_clear_line_is_found_and_holds_at_ten_times_the_size(count):
    line = fit_line(points(lambda size: 2 + 0.5 * size, count, noise=0.005))
    for size in (1, 10, 100):
        assert 1 < line.at(size * G) / ((2 + 0.5 * size) * G) < 1.3


def test_noise_is_seldom_taken_for_a_slope():
    lines = [fit_line(points(lambda size: 4, 12, noise=0.3, seed=seed)) for seed in range(100)]
    assert sum(line.per_input_byte > 0 for line in lines) <= 5


def test_two_tasks_or_inputs_of_one_size_give_no_slope():
    assert fit_line([Point(G, G), Point(9 * G, 9 * G)]).per_input_byte == 0
    assert fit_line([Point(G + n, G + n * 10**7) for n in range(30)]).per_input_byte == 0


def test_a_tool_that_levels_off_is_not_projected_to_grow():
    line = fit_line(points(lambda size: min(size, 3)))
    assert 3 * G < line.at(20 * G) < 4 * G


def test_a_rare_large_task_is_left_to_a_retry_unless_it_runs_long_or_retries_are_off():
    usual = [Point(None, G, 100)] * 50
    assert fit_line([*usual, Point(None, 8 * G, 100)]).base < 1.2 * G
    assert fit_line([*usual, Point(None, 8 * G, 100_000)]).base > 8 * G
    assert fit_line([*usual, Point(None, 8 * G, 100)], headroom=1.1).base >= 8.8 * G


def test_among_few_tasks_none_is_left_to_fail():
    assert fit_line([*[Point(None, G, 100)] * 8, Point(None, 8 * G, 100)]).base > 8 * G


def test_a_killed_task_does_not_flatten_the_slope():
    killed = Point(30 * G, 11 * G, 5, lower_bound=True, exceeded=True)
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
    line, covering = fit_line(seen), fit_line(seen, headroom=1.1)
    assert 0 < line.base < float("inf") and 0 <= line.per_input_byte < float("inf")
    largest = max(point.input_bytes or 0 for point in seen)
    for point in seen:
        assert covering.at(largest if point.input_bytes is None else point.input_bytes) >= 1.099 * point.value


def test_the_benchmark_shows_less_waste_than_both_rules_on_mixed_steps(workspace):
    needs = {"flat": lambda size: 4, "linear": lambda size: 1 + size, "levels off": lambda size: min(size, 2)}
    with (workspace.path / "tasks.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["workflow", "task_type", "input_bytes", "memory_bytes", "runtime_s"])
        for name, need in needs.items():
            writer.writerows([name, "step", p.input_bytes, p.value, p.duration_s] for p in points(need, 60))
    script = Path(__file__).parents[2] / "benchmarks/sizing.py"
    lines = workspace.run(sys.executable, script, "tasks.csv", "--seeds", 3).stdout.splitlines()
    means = [[float(cell.rstrip("%")) for cell in line.split()[1::2]] for line in lines if line[:4] == "mean"]
    assert len(means) == 2
    assert all(ours > max(others) for ours, *others in means)
