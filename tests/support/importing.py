"""Reads a table as `otel-wf import` does, with all its tasks at hand."""

import io
from types import SimpleNamespace

from otel_wf.importing.kinds import read_run


def imported(content, decimal_mark=None):
    run = read_run(io.BytesIO(content), decimal_mark)
    tasks = sorted(run.tasks, key=lambda task: task.imported_row)
    return SimpleNamespace(engine=run.engine, tasks=tasks, notes=tuple(run.notes))
