import pytest

G = 10**9
HEADER = "step,name,start_time,duration_s,input_bytes,peak_memory_bytes,requested_memory_bytes\n"


def imported(workspace, *rows):
    """Each row is a start, a duration, and an input and a peak in G."""
    lines = (
        f"a,t{n},{1.7e9 + s},{d},{int(i * G)},{int(p * G)},{8 * G}\n" for n, (s, d, i, p) in enumerate(rows)
    )
    return workspace.json("import", "-", input=HEADER + "".join(lines))[0]["id"]


def firsts(workspace, *words):
    return [row["first_request_bytes"] / G for row in workspace.json("backtest", *words)]


def test_a_task_sees_only_what_ended_before_it_started(workspace):
    run = imported(workspace, (0, 1000, 1, 3), (1, 10, 1, 1), (20, 10, 1, 1), (2000, 10, 1, 1))
    assert firsts(workspace, run) == pytest.approx([8, 8, 1.1, 3.3], rel=0.01)


def test_a_failed_try_is_wasted_whole_and_followed_by_what_was_declared(workspace):
    earlier, other = imported(workspace, (0, 10, 1, 1)), imported(workspace, (0, 10, 1, 0.5))
    run = imported(workspace, (0, 100, 1, 2), (200, 100, 1, 2))
    first, second = workspace.json("backtest", run, "--history", earlier, other, "--frozen")
    assert first["first_request_bytes"] == second["first_request_bytes"] == pytest.approx(1.1 * G)
    assert first["first_request_bytes"] == workspace.json("advise", earlier, other)[0]["memory_bytes"]
    assert (first["name"], first["retries"]) == ("t0", 1)
    assert first["wasted_byte_s"] == pytest.approx((1.1 + 8 - 2) * G * 100)
    total = workspace.cli("backtest", run, "--history", earlier, other, "--frozen").stdout.splitlines()[2]
    assert total.split()[-2:] == [f"{2 / 9.1:.1%}", "25.0%"]


def test_a_first_try_follows_a_slope_only_a_short_way_past_the_largest_input(workspace):
    growing = imported(workspace, *((0, 10, n, 0.1 + n / 10) for n in range(1, 7)))
    run = imported(workspace, (0, 10, 8, 0.9), (0, 10, 50, 5.1))
    assert firsts(workspace, run, "--history", growing) == pytest.approx([1.1 * 0.9, 1.5 * 1.1 * 0.7])


def test_tasks_learn_from_those_that_declared_about_as_much(workspace):
    rows = [(1, 4.5), (20, 64), (1, 4.5), (1, 6), (20, 64), (1, 16)]
    lines = (f"a,t{n},{1.7e9 + 100 * n},10,,{p * G},{int(d * G)}\n" for n, (p, d) in enumerate(rows))
    workspace.cli("import", "-", input=HEADER + "".join(lines))
    assert firsts(workspace) == pytest.approx([4.5, 64, 1.1, 1.1 * 6 / 4.5, 22, 16])


def test_a_run_is_not_its_own_history(workspace):
    run = imported(workspace, (0, 10, 1, 1))
    assert "its own history" in workspace.cli("backtest", run, "--history", run, status=1).stderr
    assert "--history" in workspace.cli("backtest", "--frozen", status=1).stderr
