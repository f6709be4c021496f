"""Runs functions as the tasks of one real worker process, without an engine's start-up time."""

import sys
import textwrap

from otel_wf.conventions import attributes as attr

SCRIPT = """\
import asyncio, os, signal, subprocess, sys, threading, time
from pathlib import Path
from otel_wf.worker.task import Task, current_task
from otel_wf.worker.worker import Worker
from otel_wf.recording.assignment import Assignment
from otel_wf.recording.folder import RunInfo, create_run

MIB = 2**20

def python(code):
    return [sys.executable, "-S", "-E", "-c", code]

def until(condition):
    while not condition():
        time.sleep(0.01)

def sampled():
    "Wait for a whole sample that begins after now."
    meter, began = current_task().meter, []
    meter.sample = lambda **how: (type(meter).sample(meter, **how), began.append(1))
    until(lambda: began)
    del meter.sample

def unsampled():
    "Give a context in which no sample is taken."
    return current_task().sampler.busy

def stages_seen(count):
    until(lambda: sum(len(command.stages) for command in current_task().meter.commands) >= count)
    sampled()

{body}

if __name__ == "__main__":
    home, info = Path.cwd(), RunInfo("run", "flow", "test")
    folder = create_run(home / ".otel-wf", info)
    worker = Worker(Assignment(
        str(folder.path), folder.info().marker, "run", "flow", "a" * 32, "b" * 16, 1, False, ("copy", 2**30, 2**30)
    ))
    for name, function in list(globals().items()):
        if name.startswith("task_"):
            (scratch := home / name).mkdir()
            os.chdir(scratch)
            span = worker.task_span(name[5:], name[5:], {{"wf.request.memory": 200 * MIB}})
            task, error = Task(worker, span, scratch=str(scratch)), None
            try:
                function()
            except Exception as raised:
                error = raised
            task.end(error)
    worker.close()
"""


class Ran:
    """What the task_* functions in body recorded, by the rest of their names."""

    def __init__(self, workspace, body, **how):
        script = workspace.write("tasks.py", SCRIPT.format(body=textwrap.dedent(body)))
        self.workspace = workspace
        self.output = workspace.run(sys.executable, script, **how)
        self.spans = workspace.spans()
        self.tasks = {span.name: span for span in self.spans if span.type == "task"}

    def below(self, name, kind="subprocess"):
        return [span for span in self.spans if span.type == kind and span.text(attr.TASK_NAME) == name]

    def command(self, name):
        (only,) = self.below(name)
        return only

    def passed(self, name):
        """The task, whose own assertions held."""
        assert not self.tasks[name].failed, self.tasks[name].text(attr.EXCEPTION_STACKTRACE)
        return self.tasks[name]

    def note(self, name, file="note"):
        return (self.workspace.path / f"task_{name}" / file).read_text()
