"""Submits one small job to each partition, to see a node as a worker would.

The answer is the job's exit status, a bit for each test, since the node may share no folder at all.
"""

import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import NamedTuple

from otel_wf.base.errors import UserError
from otel_wf.base.text import one_line
from otel_wf.leader.checkup import FAILED, OK, WARNING, Check, nearest_existing
from otel_wf.schedulers.commands import PATIENCE_S, ask
from otel_wf.schedulers.routes import Rule
from otel_wf.schedulers.scheduler import Scheduler

_FIRST_STATUS = 3  # The submitting programs use the lower ones.
_TESTS = 5  # There is room for 6, since Grid Engine gives the statuses 99 and 100 a meaning.
_POLL_S = 2.0


class Needs(NamedTuple):
    worker_program: str
    job_store: Path | None  # None where it is not a folder.
    log_folder: Path
    run_folder: Path
    shared_logs: str  # How to tell the engine of another log folder.


def check_nodes(
    scheduler: Scheduler, site_args: Sequence[str], rules: Sequence[Rule | None], needs: Needs, timeout_s: int
) -> list[Check]:
    """Probe where each rule sends its jobs, all at once. None stands for where a job goes without a rule."""
    options, give_up = [*scheduler.submit_probe.split(), *site_args], Event()
    with ExitStack() as stack:
        tests = [
            _sees(needs.job_store, stack) if needs.job_store else "true",
            _sees(needs.log_folder, stack),
            f"test -d {shlex.quote(str(needs.log_folder))} -a -w {shlex.quote(str(needs.log_folder))}",
            _sees(needs.run_folder, stack),
            f"{shlex.quote(needs.worker_program)} --help",
        ]
        lines = (f"{{ {test}; }} </dev/null || status=$((status + {2**n}))" for n, test in enumerate(tests))
        script = "\n".join(("#!/bin/sh", f"status={_FIRST_STATUS}", *lines, "exit $status\n"))

        def probe(rule: Rule | None) -> list[Check]:
            argv = scheduler.routed(options, rule) if rule else options
            checks = _probe(scheduler, argv, script, needs, give_up)
            return [check._replace(partition=rule.partition if rule else "(default)") for check in checks]

        pool = stack.enter_context(ThreadPoolExecutor(len(rules)))
        stack.callback(give_up.set)  # Also on Ctrl-C, so that no probe stays in the queue.
        wait(probes := [pool.submit(probe, rule) for rule in rules], timeout_s)
    return [check for done in probes for check in done.result()]


def _sees(folder: Path, stack: ExitStack) -> str:
    """Give a test that a node sees this very folder, and not its own at the same path."""
    place = nearest_existing(folder)
    try:
        marker = stack.enter_context(tempfile.NamedTemporaryFile(dir=place, prefix=".otel-wf-probe-"))  # noqa: SIM115
    except OSError as error:
        raise UserError(f"cannot write in {place}, where {folder} would be: {error.strerror}") from error
    return f"test -f {shlex.quote(marker.name)} -a -w {shlex.quote(str(place))}"


def _probe(scheduler: Scheduler, argv: list[str], script: str, needs: Needs, give_up: Event) -> list[Check]:
    """Run the script on a node. The job is cancelled when ``give_up`` is set."""
    issued_ns = time.time_ns()
    # The script stays until the job has ended, since a scheduler that does not wait reads it only then.
    with tempfile.NamedTemporaryFile() as source, tempfile.TemporaryFile() as output:
        source.write(script.encode(errors="surrogateescape"))
        source.seek(0)
        argv = [word.replace("={script}", f"={source.name}") for word in argv]
        try:
            process = subprocess.Popen(argv, stdin=source, stdout=output, stderr=output)
        except OSError as error:
            return [Check("probe", FAILED, f"cannot run {argv[0]}: {error.strerror}")]
        while (code := process.poll()) is None and not give_up.wait(0.1):
            pass
        process.kill()
        process.wait()
        output.seek(0)
        said = output.read().decode(errors="replace")
        if not (match := re.search(scheduler.job_id_in_answer, said)):
            answer = one_line(said, 400) or "no answer"
            return [Check("probe", FAILED, f"{argv[0]} did not take the probe: {answer}")]
        status = scheduler.statuses({(job_id := match[1]): issued_ns}, PATIENCE_S).get(job_id)
        while not (scheduler.probe_waits or (status and status.is_final) or give_up.wait(_POLL_S)):
            status = scheduler.statuses({job_id: issued_ns}, PATIENCE_S).get(job_id)
    if not scheduler.probe_waits:
        code = int(status.exit or 0) if status and status.is_final else None
    if code is None or code < 0:
        cancelled = ask([*scheduler.cancel_command, job_id]).output is not None
        why = f" ({status.why_pending})" if status and status.why_pending else ""
        fate = "so it was cancelled" if cancelled else "and could not be cancelled"
        return [Check("probe", WARNING, f"job {job_id} did not run in time{why}, {fate}")]
    if not 0 <= code - _FIRST_STATUS < 2**_TESTS:
        end = status.state if status else f"status {code}"
        return [Check("probe", FAILED, f"job {job_id} did not finish: {end}")]
    checks = _checks(code - _FIRST_STATUS, needs, returns_logs=scheduler.returns_logs)
    return [check._replace(node=status and status.node) for check in checks]


def _checks(failed_bits: int, needs: Needs, *, returns_logs: bool) -> Iterator[Check]:
    has_store, shares_logs, has_logs, has_runs, has_worker = (not failed_bits >> n & 1 for n in range(_TESTS))
    store, logs, runs, worker = needs.job_store, needs.log_folder, needs.run_folder, needs.worker_program

    def check(name: str, passed: bool, well: str, ill: str, status: str = FAILED) -> Check:
        return Check(name, OK, well) if passed else Check(name, status, ill)

    if store:
        no_store = f"{store} is not shared. Put the job store where every node can write."
        yield check("job store", has_store, f"{store} is shared", no_store)
    if not returns_logs:
        own, missing = "the node's own, so a failed job's log stays there", "missing, so no job can start"
        no_logs = f"{logs} is {own if has_logs else missing}. {needs.shared_logs}"
        yield check("log folder", shares_logs, f"{logs} is shared", no_logs, WARNING if has_logs else FAILED)
    no_runs = f"{runs} is not shared, so records go through the job store."
    yield check("run folder", has_runs, f"{runs} is shared", no_runs, WARNING)
    no_worker = f"{worker} does not run. Install it on a shared disk, and on PATH."
    yield check("worker", has_worker, f"{worker} runs", no_worker)
