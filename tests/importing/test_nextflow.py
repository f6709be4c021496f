"""Nextflow is not run here. Version 24.10.5 wrote nextflow-raw-all-fields.txt; the rest are made up."""

from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from otel_wf.base.errors import UserError
from otel_wf.base.units import GIB, KIB, MIB, NS_PER_S
from tests.support.importing import imported

SAMPLE = (Path(__file__).parent / "nextflow-trace.txt").read_text()


def read(text):
    return imported(text.replace("→", "\t").encode())


def test_the_default_trace_gives_each_figure_in_our_units():
    task = read(SAMPLE).tasks[1]
    assert (task.name, task.step, task.failed) == ("RNASEQ:FASTQC (liver)", "RNASEQ:FASTQC", False)
    assert task.duration_s == 123
    assert task.start_ns == int(datetime(2025, 3, 14, 10, 0, 31).timestamp()) * NS_PER_S + 250_000_000
    assert task.usage.cpu_s == pytest.approx(0.987 * 123)
    assert task.usage.peak_memory_bytes == 412.5 * MIB
    assert (task.usage.read_bytes, task.usage.written_bytes) == (1.5 * GIB, 980 * KIB)
    assert task.batch_id == "90562"


def test_what_nextflow_did_not_measure_is_unknown():
    trace = read(SAMPLE)
    too_short, killed = trace.tasks[2:4]
    assert too_short.usage.peak_memory_bytes is None
    assert killed.usage.attributes() == {}
    assert {task.usage.input_bytes for task in trace.tasks} == {None}
    assert {task.queue_s for task in trace.tasks} == {None}
    assert "Nextflow records no input size" in trace.notes[0]


def test_a_cached_task_keeps_its_usage_but_not_the_earlier_runs_time():
    task = read(SAMPLE).tasks[0]
    assert (task.failed, task.start_ns, task.duration_s) == (False, None, 827)
    assert task.cached


def test_a_retry_is_the_next_attempt_of_the_same_job():
    first, other, second = read(SAMPLE).tasks[3:]
    assert (first.attempt, other.attempt, second.attempt) == (1, 1, 2)
    assert first.job_id == second.job_id != other.job_id
    assert (first.cause, first.signal, first.exit_code) == ("killed", "SIGKILL", 137)


@pytest.mark.parametrize(("peak", "cause"), [("3 GB", "out_of_memory"), ("1 GB", "killed")])
def test_memory_is_blamed_only_when_the_retry_used_more_than_the_killed_attempt_had(peak, cause):
    rows = f"A (1)→COMPLETED→0→2→4 GB→{peak}\nA (1)→FAILED→137→1→2 GB→-\n"
    assert read("name→status→exit→attempt→memory→peak_rss\n" + rows).tasks[1].cause == cause


def test_a_raw_trace_is_in_bytes_and_milliseconds():
    (task,) = read(
        "process→tag→status→exit→submit→start→complete→realtime→%cpu→peak_rss→cpus→memory→time\n"
        "A→s1→ABORTED→2147483647→1741946400000→1741946430000→1741946500000→61500→150.0→1024→2→4096→3600000\n"
    ).tasks
    assert (task.name, task.cause, task.exit_code) == ("A (s1)", "cancelled", None)
    assert (task.start_ns, task.duration_s) == (1741946430 * NS_PER_S, 61.5)
    assert (task.queue_s, task.usage.cpu_s) == (30, 92.25)
    assert (task.request.cores, task.request.memory_bytes, task.request.walltime_s) == (2, 4096, 3600)


def test_time_since_submission_is_not_passed_off_as_running_time():
    trace = read("name→duration\nA (1)→5m\n")
    assert trace.tasks[0].duration_s is None
    assert any("Add realtime" in note for note in trace.notes)


def test_an_input_size_joined_to_the_trace_is_used():
    trace = read("name→rchar→input_bytes\nA (1)→9 GB→1000\n")
    assert (trace.tasks[0].usage.input_bytes, trace.notes) == (1000, ())


@pytest.mark.parametrize("order", ["task_id script peak_rss name", "task_id name peak_rss script"])
def test_a_script_may_hold_line_ends_quotes_and_separators(order):
    script = '\n  cut -d"\t" -f1 "a\n\n\tsort\tx\ty\tz\tw\n  '
    rows = [{"task_id": n, "name": f"A ({n})", "peak_rss": f"{n} GB", "script": script} for n in "12"]
    lines = [order.split(), *([row[column] for column in order.split()] for row in rows)]
    tasks = read("".join("\t".join(line) + "\n" for line in lines)).tasks
    assert [(t.name, t.usage.peak_memory_bytes) for t in tasks] == [("A (1)", GIB), ("A (2)", 2 * GIB)]


def test_a_real_trace_with_every_field_and_commas_in_its_tags_loses_no_task():
    tasks = read((Path(__file__).parent / "nextflow-raw-all-fields.txt").read_text()).tasks
    assert [(task.name, task.attempt, task.failed, task.request.memory_bytes / MIB) for task in tasks] == [
        ("INNER:HOLD (s1, lane 1)", 1, False, 178),
        ("INNER:HOLD (s2, lane 1)", 1, False, 178),
        ("INNER:HOLD (s3, lane 1)", 1, True, 178),
        ("INNER:HOLD (s3, lane 1)", 2, False, 356),
    ]
    assert (tasks[0].usage.peak_memory_bytes, tasks[0].duration_s) == (64135168, 2.233)


def test_the_last_line_of_a_trace_that_is_still_written_is_left_out():
    trace = read(SAMPLE + "7\tab/123456\t905")
    assert len(trace.tasks) == 6
    assert "Line 8, the last, is cut short and was left out." in trace.notes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task_id→status\n1→COMPLETED\n", "neither name nor process"),
        ("name→status→exit\nA→COMPLETED→0\nB→0\nC→COMPLETED→0\n", "line 3 has 2 cells"),
    ],
)
def test_a_bad_trace_is_refused_with_the_cause(text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def as_size(size):
    power = (size.bit_length() - 1) // 10
    return f"{size / 1024**power:.1f}".removesuffix(".0") + " " + ("B", "KB", "MB", "GB", "TB")[power]


def as_duration(ms):
    if ms < 60_000:
        return f"{ms}ms" if ms < 1000 else f"{ms / 1000:.1f}".removesuffix(".0") + "s"
    s = round(ms / 1000)
    parts = zip((s // 86400, s // 3600 % 24, s // 60 % 60, s % 60), "dhms", strict=True)
    return " ".join(f"{count}{unit}" for count, unit in parts if count)


TASKS = st.tuples(
    st.from_regex(r"[A-Z]{3,8}(:[A-Z_]{1,8})?", fullmatch=True).filter(
        lambda s: s not in ("NAN", "NONE", "NULL")
    ),
    st.from_regex(r"[a-z0-9]{3}([,;|] ?[a-z0-9]{1,3})?", fullmatch=True),
    st.integers(0, 10**9),
    st.integers(1, 2**43),
)


@given(
    st.lists(TASKS, min_size=1, max_size=5),
    st.permutations(["task_id", "name", "tag", "status", "realtime", "peak_rss", "%cpu", "future_field"]),
    st.sampled_from(["\t", ",", ";", "|", "~", " || "]),
    st.booleans(),
)
def test_any_order_of_columns_and_any_separator_give_the_tasks_back(tasks, columns, separator, raw):
    rows = [
        {
            "task_id": str(number),
            "name": f"{process} ({tag})",
            "tag": tag,
            "status": "COMPLETED",
            "realtime": str(ms) if raw else as_duration(ms),
            "peak_rss": str(size) if raw else as_size(size),
            "%cpu": "50.0" if raw else "50.0%",
            "future_field": "-",
        }
        for number, (process, tag, ms, size) in enumerate(tasks, 1)
    ]
    lines = [columns, *([row[column] for column in columns] for row in rows)]
    found = read("".join(separator.join(line) + "\n" for line in lines)).tasks
    for task, (process, tag, ms, size) in zip(found, tasks, strict=True):
        assert (task.step, task.name) == (process, f"{process} ({tag})")
        assert task.duration_s == pytest.approx(ms / 1000, abs=0 if raw else 0.501)
        assert task.usage.peak_memory_bytes == pytest.approx(size, rel=0 if raw else 0.051)
        assert task.usage.cpu_s == (task.duration_s / 2 or None)


@given(st.integers(0, len(SAMPLE)), st.integers(0, 30), st.text('\t\n ,;."()-:/%e019GBms\u0663', max_size=12))
def test_a_damaged_trace_is_read_or_refused_and_never_crashes(start, length, noise):
    try:
        tasks = read(SAMPLE[:start] + noise + SAMPLE[start + length :]).tasks
    except UserError as error:
        assert str(error).endswith(".")
    else:
        assert all(task.step and (task.duration_s or 0) >= 0 for task in tasks)


def test_a_bad_cell_is_unknown_and_a_spreadsheets_id_is_whole_again(workspace):
    trace = "task_id\tnative_id\tname\tstatus\trealtime\tpeak_rss\n1\t4711.0\tA (a)\tCOMPLETED\t-120\t3 GB\n2\t4712\tA (b)\tCOMPLETED\t5\t#REF!\n"
    notes = workspace.cli("import", "-", input=trace).stderr
    assert "line 2, column realtime: '-120' is negative" in notes and "column peak_rss" in notes
    rows = [(row["batch_id"], row["duration_s"], row["peak_memory_bytes"]) for row in workspace.json("tasks")]
    assert rows == [("4711", None, 3 * 2**30), ("4712", 0.005, None)]
