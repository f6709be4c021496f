"""Runs 1,000 real Toil jobs, and checks that each is recorded and delivered once."""

import tempfile
from collections import Counter

from benchmarks.measure import as_users_run_it
from tests.support.receiver import Receiver
from tests.support.trees import assert_whole

BODY = """
def root(job):
    return sum_of(job, [job.addChildJobFn(echo, number).rv() for number in range(1000)])

def echo(job, number):
    return int(subprocess.check_output(["echo", str(number)]))

def sum_of(job, numbers):
    return job.addFollowOnJobFn(total, numbers).rv()

def total(job, numbers):
    return sum(numbers)
"""

with tempfile.TemporaryDirectory() as folder:
    workspace, receiver = as_users_run_it(folder), Receiver()
    done = workspace.toil(BODY, "--logLevel=WARNING", env={"TOIL_OTEL_ENDPOINT": receiver.url})
    spans = workspace.spans()
    assert done.stdout.strip() == "499500" and "otel-wf: warning" not in done.stderr, done.stderr
    assert Counter(task.status for task in workspace.recording().tasks()) == {"succeeded": 1002}
    assert_whole(workspace.recording())
    assert receiver.span_ids == sorted(span.span_id for span in spans)
    traces = Counter(span.trace_id for span in spans)
    print(
        f"1,002 tasks, {len(spans):,} spans delivered once, "
        f"{len(traces)} traces of at most {max(traces.values()):,} spans"
    )
