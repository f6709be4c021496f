from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.usage import CurvePoint
from otel_wf.report.details import command_rows
from otel_wf.report.packing import curve_series
from tests.support.synthetic import at, task_span


def test_a_coarse_curve_keeps_its_peak_and_leaves_out_what_was_not_measured():
    points = [CurvePoint(s, 9000 if s == 123 else 900, None, 2 * s, None, None) for s in range(1, 401)]
    assert curve_series(points, most=4, steps=100) == {
        "time": [400, 25, 50, 75, 100],
        "memory": [9000, 10, 100, 10, 10],
        "cores": [2, 100, 100, 100, 100],
    }


def test_cores_are_not_taken_from_single_clock_ticks():
    points = [CurvePoint(ms / 1000, None, None, ms // 10 / 100, None, None) for ms in range(3, 2000, 3)]
    assert 0.95 < curve_series(points, most=1000, steps=100)["cores"][0] < 1.05


def test_of_many_commands_the_failed_and_the_longest_are_kept_in_order():
    task = task_span("task")

    def command(name, start_s, end_s, error=None, **facts):
        attributes = {attr.EXIT_CODE: int(bool(error)), attr.HANDLED: facts.get("handled")}
        return task.child(kinds.SUBPROCESS, name, at(start_s), attributes).ended(at(end_s), error)

    commands = [
        command("brief", 0, 1),
        command("instant", 1, 1),
        command("grep", 1, 50, "no match", handled=True),
        command("broken", 60, 61, "crash"),
    ]
    rows = command_rows(commands, most=2, longest_line=100)
    assert [row[:4] for row in rows] == [["grep", "exit 1, handled", 0, 0], ["broken", "exit 1", 0, 1]]
