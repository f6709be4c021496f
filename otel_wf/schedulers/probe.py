"""Submits one small job to see a node as a worker would.

The answer is the job's exit status, a bit for each test, since the node may share no folder at all.
"""

import re
import subprocess
import tempfile
import time
from collections.abc import Sequence
from threading import Event
from typing import NamedTuple

from otel_wf.base.text import one_line
from otel_wf.schedulers.commands import PATIENCE_S, ask
from otel_wf.schedulers.scheduler import Scheduler

_FIRST_STATUS = 3  # The submitting programs use the lower ones.
_POLL_S = 2.0
_MOST_TESTS = 6  # GridEngine gives 99 and 100 a meaning.


class Probe(NamedTuple):
    passed: tuple[bool, ...] = ()  # Empty if it did not run.
    node: str | None = None
    problem: str | None = None
    timed_out: bool = False


def probe(scheduler: Scheduler, argv: Sequence[str], tests: Sequence[str], give_up: Event) -> Probe:
    """Run these shell commands on a node. The job is cancelled when ``give_up`` is set."""
    assert len(tests) <= _MOST_TESTS
    script = ["#!/bin/sh", f"status={_FIRST_STATUS}"]
    script += [f"{{ {test}; }} </dev/null || status=$((status + {2**n}))" for n, test in enumerate(tests)]
    issued_ns = time.time_ns()
    # The script stays until the job has ended, since a scheduler that does not wait reads it only then.
    with tempfile.NamedTemporaryFile() as source, tempfile.TemporaryFile() as output:
        source.write("\n".join([*script, "exit $status\n"]).encode(errors="surrogateescape"))
        source.seek(0)
        argv = [word.replace("={script}", f"={source.name}") for word in argv]
        try:
            process = subprocess.Popen(argv, stdin=source, stdout=output, stderr=output)
        except OSError as error:
            return Probe(problem=f"cannot run {argv[0]}: {error.strerror}")
        while process.poll() is None and not give_up.wait(0.1):
            pass
        code = process.poll()
        process.kill()
        process.wait()
        output.seek(0)
        said = output.read().decode(errors="replace")
        job_id = match[1] if (match := re.search(scheduler.job_id_in_answer, said)) else None
        if job_id is None:
            return Probe(problem=f"{argv[0]} did not take the probe: {one_line(said, 400) or 'no answer'}")
        status = scheduler.statuses({job_id: issued_ns}, PATIENCE_S).get(job_id)
        while not (scheduler.probe_waits or (status and status.is_final) or give_up.wait(_POLL_S)):
            status = scheduler.statuses({job_id: issued_ns}, PATIENCE_S).get(job_id)
    if not scheduler.probe_waits:
        code = int(status.exit or 0) if status and status.is_final else None
    if code is None or code < 0:
        cancelled = ask([*scheduler.cancel_command, job_id]).output is not None
        why = f" ({status.why_pending})" if status and status.why_pending else ""
        fate = "so it was cancelled" if cancelled else "and could not be cancelled"
        return Probe(problem=f"job {job_id} did not run in time{why}, {fate}", timed_out=True)
    if not 0 <= code - _FIRST_STATUS < 2 ** len(tests):
        return Probe(problem=f"job {job_id} did not finish: {status.state if status else f'status {code}'}")
    passed = tuple(not (code - _FIRST_STATUS) >> n & 1 for n in range(len(tests)))
    return Probe(passed, status.node if status else None)
