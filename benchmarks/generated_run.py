"""Drives generated jobs through the real journal and leader code: python -m benchmarks.generated_run JOBS.

Prints the leader's CPU seconds, and the bytes by which its memory peak rose.
"""

import os
import random
import sys
import time

from otel_wf.base.settings import read_settings
from otel_wf.base.units import GIB, MIB
from otel_wf.conventions import attributes as attr, causes
from otel_wf.leader import session as sessions
from otel_wf.leader.history import JobHistory
from otel_wf.recording import journal
from otel_wf.recording.span import Span
from otel_wf.recording.usage import CurvePoint, Request, Usage
from otel_wf.worker.usage import procfs
from otel_wf.worker.worker import Worker

AT_ONCE = 1000  # Jobs queued or running, as on a cluster with a limit for each user.
ONE_FAILS_IN = 1000
REQUEST = Request(4.0, 16 * GIB, 50 * GIB).attributes()


def work(session: sessions.Session, job: Span, dice: random.Random, fails: bool) -> None:
    worker = Worker(session.jobs.assignment(job))
    task = worker.task_span(
        job.text(attr.TASK_NAME), job.text(attr.STEP), {**REQUEST, attr.JOB_ID: job.span_id}
    )
    words = ["bwa", "mem", "-t", "4", "reference.fa", f"{task.name}.fq.gz"]
    command = task.child("subprocess", "bwa", task.start_ns, {attr.PROGRAM: "bwa", attr.COMMAND_ARGS: words})
    size = dice.randrange(MIB, 8 * GIB)
    peak, cpu_s = GIB + size // 2, size / 1e7
    usage = Usage(
        cpu_s, cpu_s, 0.0, peak, peak // 2, None, peak, read_bytes=size, written_bytes=size, input_bytes=size
    )
    curve = tuple(CurvePoint(n, peak * n // 20, size, cpu_s * n / 20, size, size) for n in range(1, 21))
    facts = {**usage.attributes(), attr.CAUSE: causes.CRASH if fails else None}
    ends = [
        journal.Final(span.with_attributes(facts).ended(time.time_ns(), "crash" if fails else None))
        for span in (command, task)
    ]
    worker.write(
        journal.Draft(task), journal.Draft(command), journal.UsageSoFar(task.span_id, {}, curve), *ends
    )
    worker.close()


def main(count: int) -> None:
    sessions._QUICKEST_STEP_S = sessions._SLOWEST_STEP_S = 0.05  # Five days' jobs arrive in a minute.
    before_bytes, workers_s = procfs.read_memory(os.getpid()).rss_bytes, 0.0
    began_s, dice, history = time.process_time(), random.Random(1), JobHistory()
    session = sessions.Session(read_settings(endpoint="local"), "generated", "generated", "toil", {})
    for first in range(0, count, AT_ONCE):
        jobs = {}
        for number in range(first, min(first + AT_ONCE, count)):
            history.follows(str(number), "root")
            step = f"step{number % 20}"
            facts = {
                attr.STEP: step,
                attr.TASK_NAME: f"{step}.{number}",
                attr.BATCH_JOB_ID: str(number),
                **REQUEST,
            }
            jobs[number] = session.jobs.issue(
                f"job {step}", facts, history.issue(str(number), str(number))[1], on_other_host=True
            )
        for number, job in jobs.items():
            fails, started_s = number % ONE_FAILS_IN == 0, time.thread_time()
            work(session, job, dice, fails)
            workers_s += time.thread_time() - started_s
            history.ran(str(number), job.ref)
            history.done(str(number), ["root"])
            session.jobs.finish(job.span_id, time.time_ns(), {attr.JOB_EXIT_CODE: int(fails)}, failed=fails)
        while session.jobs.get(job.span_id):
            time.sleep(0.02)
    session.finish(None)
    print(
        time.process_time() - began_s - workers_s,
        procfs.read_memory(os.getpid()).high_water_bytes - before_bytes,
    )


if __name__ == "__main__":
    main(int(sys.argv[1]))
