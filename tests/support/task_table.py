"""A task table of given records, for tests of the queries over it."""

from contextlib import contextmanager

from otel_wf.analysis.task_table import Wait, task_table
from otel_wf.recording.records import TaskRecord


@contextmanager
def table_of(tasks, waits=()):
    with task_table([]) as table:
        table.load("given", TaskRecord, tasks)
        table.load("waits", Wait, waits)
        table.query("CREATE VIEW tasks AS FROM given")
        yield table
