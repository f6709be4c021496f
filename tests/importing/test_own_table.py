import csv
import gzip
import io

import pytest
from hypothesis import given, strategies as st

from otel_wf.base.errors import UserError
from otel_wf.base.text import for_spreadsheet
from otel_wf.base.units import NS_PER_S
from otel_wf.importing import source
from otel_wf.importing.kinds import read_run
from tests.support.importing import imported

PLAIN = "step,status,duration_s,peak_memory_bytes\ntrié,succeeded,1234.5,1500000\nsort,failed,2.125,2048\n"
GERMAN = PLAIN.replace(",", ";").replace(".", ",")


def read(content, mark=None):
    return imported(content.encode() if isinstance(content, str) else content, mark)


def figures(content):
    return [(t.step, t.failed, t.duration_s, t.usage.peak_memory_bytes) for t in read(content).tasks]


SAVED = {
    "as written": PLAIN,
    "semicolons and decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234,5", "1.234,5")
    .replace("1500000", "1.500.000")
    .replace("2048", "2.048"),
    "thousands commas": PLAIN.replace("1234.5", '"1,234.5"').replace("2048", '"2,048"'),
    "thousands spaces": GERMAN.replace("1500000", "1\u202f500\u202f000"),
    "scientific": GERMAN.replace("1500000", "1,50E+06"),
    "units": PLAIN.replace("1234.5", "20m 34.5s").replace("1500000", "1.5 MB").replace("2048", "2 KiB"),
    "clock": PLAIN.replace("1234.5", "0:20:34.5"),
    "BOM and CRLF": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old Mac line ends": PLAIN.replace("\n", "\r"),
    "no last line end": PLAIN.rstrip(),
    "title and blank rows": "Memory by step, March\n,,,\n\n" + PLAIN.replace("\n", "\n,,,\n\n"),
    "sep line": "sep=;\n" + GERMAN,
    "letter case": PLAIN.replace("step,status", "Step, STATUS")
    .replace("peak_mem", "Peak Mem")
    .replace("fai", "Fai"),
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "totals": PLAIN + "Total,,1236.625,1502048\n",
    "repeated header": PLAIN.replace("sort", PLAIN.partition("\n")[0] + "\nsort"),
    "Windows-1252": PLAIN.encode("cp1252"),
    "UTF-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(PLAIN.encode()),
}


@pytest.mark.parametrize("way", SAVED)
def test_however_it_was_saved_the_table_reads_the_same(way):
    assert figures(SAVED[way]) == [("trié", False, 1234.5, 1_500_000), ("sort", True, 2.125, 2048)]


def test_a_step_alone_is_a_task_that_succeeded_and_nothing_more():
    (task,) = read("step\nalign, then sort\n").tasks
    assert (task.name, task.failed, task.attempt) == ("align, then sort", False, 1)
    assert (task.start_ns, task.duration_s, task.usage.attributes()) == (None, None, {})


def test_a_space_is_dropped_after_a_closing_quote_and_kept_within_a_cell():
    assert [task.step for task in read('step\n"a" \n"b"" \nc"\n').tasks] == ["a", 'b" \nc']


def test_a_step_may_be_called_total():
    assert [task.step for task in read("step,status\nadd,succeeded\ntotal,succeeded\n").tasks] == [
        "add",
        "total",
    ]


@pytest.mark.parametrize("text", ['step,cpu_s\na,"1,234"\n', "step;cpu_s\na;1.234\n"])
def test_a_number_that_reads_two_ways_is_not_guessed(text):
    with pytest.raises(UserError, match=r"line 2, column cpu_s.*--decimal-mark"):
        read(text)
    assert {read(text, mark).tasks[0].usage.cpu_s for mark in ".,"} == {1234, 1.234}


@pytest.mark.parametrize(
    "cell", ["1741946401.25", "1741946401250", "2025-03-14T10:00:01.250Z", "14.03.2025 15:30:01,25 +05:30"]
)
def test_times_are_read_in_the_usual_spellings(cell):
    assert read(f"step;start_time\na;{cell}\n").tasks[0].start_ns == 1741946401 * NS_PER_S + 250_000_000


@pytest.mark.parametrize("cell", ["00:01.3", "1.74E+12", "03/04/2025 10:00:01", "2025-13-40 10:00:01"])
def test_a_time_that_a_spreadsheet_spoiled_is_unknown_and_the_rest_is_kept(cell):
    trace = read(f"step,start_time,duration_s\na,{cell},5\n")
    assert (trace.tasks[0].start_ns, trace.tasks[0].duration_s) == (None, 5)
    assert f"{cell!r} on line 2" in trace.notes[0]


def test_nothing_is_read_of_a_task_that_has_not_ended():
    trace = read("step,status,start_time,duration_s\na,Running,today,so far 5\na,queued,soon,?\na,ok,,7\n")
    assert [task.duration_s for task in trace.tasks] == [7]
    assert trace.notes == ("2 running or queued tasks left out.",)


def test_a_spreadsheets_failed_formula_for_cores_used_counts_only_where_it_is_needed():
    trace = read("step,duration_s,cpu_s,cores_used\na,0,0,#DIV/0!\na,,,#DIV/0!\na,10,,2\n")
    assert [task.cpu_s for task in trace.tasks] == [0, None, 20]
    with pytest.raises(UserError, match="line 2, column cores_used"):
        read("step,duration_s,cores_used\na,10,#DIV/0!\n")


@pytest.mark.parametrize(
    "table",
    [
        "step;duration_s;peak_memory_bytes\na;1.234;1.500.000\n",
        "step\tduration_s\tpeak_memory_bytes\na\t1.234\t1,5 GB\n",
        "step\tduration_s\tcpu_s\tcores_used\na\t1.234\t617\t0,5\n",
        "name\trealtime\t%mem\na\t1.234s\t0,1%\n",
        "s\tmax_rss\tmax_vms\n1.234\t20\t30,5\n",
    ],
)
def test_any_column_of_numbers_may_show_the_decimal_mark(table):
    assert read(table).tasks[0].duration_s == 1234


def test_what_is_left_out_is_named():
    assert read("step,status,peak_memory\na,,5\nb,running,6\n").notes == (
        "1 running or queued task left out.",
        "Columns not read: peak_memory (is it peak_memory_bytes?).",
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("step,status\n", "no tasks"),
        ("a,b\n1,2\n", "header that we know"),
        ("name,duration_s\na,1\n", "no column called step"),
        ("step,cpu_s,CPU_s\na,1,2\n", "cpu_s twice"),
        ("step,cpu_s\na,1,5\n", "line 2 has 3 cells.*quotes"),
        ("step,cpu_s\n,1\n", "line 2, column step"),
        ("step,cpu_s\na,-1\n", "is negative"),
        ("step,cpu_s\na,inf\n", "is not a duration"),
        ("step,input_bytes\na,1e99\n", "too large"),
        ("step,status\na,fine\n", "not one of succeeded"),
        (b"PK\x03\x04", "Save the sheet as CSV"),
        ("<!DOCTYPE html>", "not the report"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-9], "damaged"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_a_file_past_a_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("w+b") as file:
        file.truncate(source.MAX_BYTES + 1)
        with pytest.raises(UserError, match="limit of 256 MiB"):
            read_run(file)
        assert file.tell() == 0
    with pytest.raises(UserError, match="limit of 1,000,000 lines"):
        read("step\n" + "a\n" * source.MAX_LINES)


def test_the_limit_holds_for_what_a_compressed_file_unpacks_to(monkeypatch):
    monkeypatch.setattr(source, "MAX_BYTES", 1000)
    with pytest.raises(UserError, match="larger than the limit"):
        read(gzip.compress(b"step\n" + b"a\n" * 1000))


STEPS = (
    st.text("ab=+@\"',; é漢\n", max_size=8).map(lambda text: f"{text}x".strip()).filter(lambda s: s[0] != "'")
)
ROWS = st.tuples(STEPS, st.none() | st.floats(0, 1e8), st.none() | st.integers(0, 2**62))


@given(
    st.lists(ROWS, min_size=1, max_size=5),
    st.sampled_from([(",", "."), ("\t", "."), (";", ",")]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_table_that_a_csv_writer_saves_comes_back_exactly(rows, marks, quoting, encoding):
    separator, decimal_mark = marks
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    writer.writerow(["step", "duration_s", "peak_memory_bytes"])
    for step, seconds, size in rows:
        duration = "" if seconds is None else repr(seconds).replace(".", decimal_mark)
        writer.writerow([for_spreadsheet(step), duration, size])
    assert figures(text.getvalue().encode(encoding)) == [(step, False, *rest) for step, *rest in rows]


@given(st.sampled_from(["duration_s", "input_bytes", "attempt", "requested_cores", "start_time"]), st.data())
def test_any_cell_is_read_or_refused_and_never_crashes(column, data):
    cell = data.draw(st.text("0123456789.,' e+-:/%smkiB\u0663\u00b2", max_size=24))
    try:
        (task,) = read(f"step\t{column}\na\t{cell}\n").tasks
    except UserError as error:
        assert f"line 2, column {column}" in str(error)
    else:
        assert min(task.duration_s or 0, task.usage.input_bytes or 0, task.start_ns or 0) >= 0


def test_every_repeated_column_is_named():
    with pytest.raises(UserError, match="the columns step, cpu_s, host twice"):
        imported(b"step,cpu_s,host,step,cpu_s,host\na,1,n,a,1,n\n")


@pytest.mark.parametrize(
    "text", ["name\tchrom\tstart_pos\tdepth\nab\tchr1\nc\td\te\tf\n", "time of day, wind\n1\n2\n"]
)
def test_a_file_that_only_happens_to_hold_a_columns_name_is_not_to_be_completed(text):
    with pytest.raises(UserError, match="`import` reads") as refusal:
        imported(text.encode())
    assert "Complete" not in str(refusal.value)


def test_a_kill_has_its_peak_and_only_slurms_jobs_are_looked_up_with_sacct():
    rows = "step,status,exit_code,peak_memory_bytes,batch_id,batch_system\na,failed,137,2 GiB,7,slurm\nb,failed,137,,8,\n"
    on_slurm, other = imported(rows.encode()).tasks
    assert "Highest memory reading: 2.0 GiB." in on_slurm.evidence and on_slurm.advice.endswith("sacct -j 7")
    assert other.cause == "killed" and "sacct" not in other.advice
