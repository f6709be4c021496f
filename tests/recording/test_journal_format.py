"""docs/reference/journal.md describes what the code writes and reads."""

import re
from pathlib import Path
from typing import get_args

from otel_wf.conventions import attributes as attr, journal_only
from otel_wf.recording import journal
from otel_wf.recording.folder import RunInfo, create_run
from otel_wf.recording.span import Event, Link, Span
from otel_wf.recording.usage import CurvePoint

PAGE = (Path(__file__).parents[2] / "docs/reference/journal.md").read_text()
EXAMPLE = PAGE.partition("```text\n")[2].partition("```")[0].encode()


def table(heading):
    """Each row's first name, with the names in its second column."""
    rows = PAGE.partition(f"\n| {heading} |")[2].partition("\n\n")[0]
    return {
        name: tuple(re.findall(r"`(\w+)`", rest))
        for name, rest in re.findall(r"(?m)^\| `(.+?)` \|(.*?)\|", rows)
    }


def test_the_page_lists_every_kind_with_its_fields_in_order():
    written = {}
    for kind in get_args(journal.Record):
        names = Span._fields if kind._fields == ("span",) else kind._fields
        line = journal.encode(kind(Span(*names)) if names is Span._fields else kind(*names))
        name, _, *fields = re.findall(r"\w+", line[9:].decode())
        written[name] = tuple(fields)
    assert table("Kind") == written
    assert table("Part") == {"links": Link._fields, "events": Event._fields, "points": CurvePoint._fields}


def test_the_page_lists_every_attribute_that_only_a_journal_has():
    assert table("Name").keys() == journal_only.ALL
    assert table("Value").keys() == {journal_only.TASK_FAILS, journal_only.JOB_DECIDES, journal_only.SUCCESS}


def test_the_example_is_what_a_worker_would_write_and_resolves_to_a_cause(workspace):
    for line in EXAMPLE.splitlines(keepends=True):
        time_ns, record = journal.decode(line)
        assert journal.encode(record, time_ns) == line
    run = create_run(workspace.path / ".otel-wf", RunInfo("run", "flow", "test"))
    (run.journals / f"{'b' * 16}.0.journal").write_bytes(EXAMPLE)
    (task,) = workspace.spans("task")
    assert (task.text(attr.CAUSE), task.text(attr.FAILED_PROGRAM)) == ("crash", "bwa")
