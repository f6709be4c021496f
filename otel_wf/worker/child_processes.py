"""Carries a task into the processes that multiprocessing spawns. A fork has it already."""

import json
import os

from otel_wf.base import bundle
from otel_wf.base.guard import guard
from otel_wf.base.hooks import Call, Steps
from otel_wf.recording.assignment import Assignment
from otel_wf.recording.span import Span
from otel_wf.worker.task import Task, current_task
from otel_wf.worker.worker import Worker

# A child that cannot import otel-wf must start all the same.
_JOIN = "try: from otel_wf.worker.child_processes import join\nexcept ImportError: pass\nelse: join(given)"


def pass_task_on(call: Call) -> Steps:
    """Put the task in the data that a spawned child unpickles first, which ignores unknown entries."""
    task = current_task()
    if task is None or task.worker.channel.name != "folder":
        return
    span = task.span._replace(links=(), events=())
    given = json.dumps([task.worker.assignment, task.worker.journal_name, span, task.scratch, task.propagate])
    loader = bundle.loader_from(bundle.folder, bundle.name) if bundle.folder and bundle.name else ""

    class Joining:
        def __reduce__(self) -> tuple[object, ...]:
            return exec, (loader + _JOIN, {"given": given})

    yield
    if call.error is None:
        task.has_children = True
        call.result["otel_wf"] = Joining()


def join(given: str) -> None:
    with guard("joining a task"):
        fields, journal_name, span, scratch, propagate = json.loads(given)
        worker = Worker(Assignment(*fields), joins=journal_name)
        if os.path.exists(os.path.join(worker.assignment.folder, "journals", journal_name)):
            Task(worker, Span(*span), scratch=scratch, propagate=propagate, joins=True)
