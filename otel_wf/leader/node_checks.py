"""What a node of each partition sees of the things that a worker needs."""

import shlex
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import NamedTuple

from otel_wf.base.errors import UserError
from otel_wf.leader.checkup import FAILED, OK, WARNING, Check, nearest_existing
from otel_wf.schedulers.probe import Probe, probe
from otel_wf.schedulers.routes import Rule
from otel_wf.schedulers.scheduler import Scheduler

_DEFAULT, _LOG_FOLDER = "(default)", "log folder"


class Needs(NamedTuple):
    worker_program: str
    job_store: Path | None  # None where it is not a folder.
    log_folder: Path
    run_folder: Path
    shared_logs: str  # How to tell the engine of another log folder.


def check_nodes(
    scheduler: Scheduler,
    site_args: Sequence[str],
    targets: Sequence[Rule | None],
    needs: Needs,
    timeout_s: float,
) -> list[Check]:
    """Probe all targets at once. The target None is where a job goes without a rule."""
    options, give_up = [*scheduler.submit_probe.split(), *site_args], Event()
    with ExitStack() as stack:
        tests = [
            _sees(needs.job_store, stack) if needs.job_store else "true",
            _sees(needs.log_folder, stack),
            f"test -d {shlex.quote(str(needs.log_folder))} -a -w {shlex.quote(str(needs.log_folder))}",
            _sees(needs.run_folder, stack),
            f"{shlex.quote(needs.worker_program)} --help",
        ]
        pool = stack.enter_context(ThreadPoolExecutor(len(targets)))
        stack.callback(give_up.set)  # Also on Ctrl-C, so that no probe stays in the queue.
        probes = [
            pool.submit(
                probe, scheduler, scheduler.routed(options, rule) if rule else options, tests, give_up
            )
            for rule in targets
        ]
        wait(probes, timeout_s)
    return [
        check
        for rule, done in zip(targets, probes, strict=True)
        for check in _checks(done.result(), rule.partition if rule else _DEFAULT, needs)
        if not (scheduler.returns_logs and check.check == _LOG_FOLDER)
    ]


def _sees(folder: Path, stack: ExitStack) -> str:
    """Give a test that a node sees this very folder, and not its own at the same path."""
    place = nearest_existing(folder)
    try:
        marker = stack.enter_context(tempfile.NamedTemporaryFile(dir=place, prefix=".otel-wf-probe-"))  # noqa: SIM115
    except OSError as error:
        raise UserError(f"cannot write in {place}, where {folder} would be: {error.strerror}") from error
    return f"test -f {shlex.quote(marker.name)} -a -w {shlex.quote(str(place))}"


def _checks(seen: Probe, partition: str, needs: Needs) -> list[Check]:
    if seen.problem:
        return [Check("probe", WARNING if seen.timed_out else FAILED, seen.problem, partition)]
    has_store, shares_logs, has_logs, has_run_folder, has_worker = seen.passed
    logs_are = (
        "the node's own, so a failed job's log stays there" if has_logs else "missing, so no job can start"
    )
    store, logs, runs, worker = needs.job_store, needs.log_folder, needs.run_folder, needs.worker_program

    def check(name: str, passed: bool, well: str, ill: str, *, fatal: bool = True) -> Check:
        status = OK if passed else FAILED if fatal else WARNING
        return Check(name, status, well if passed else ill, partition, seen.node)

    no_store = f"{store} is not shared. Put the job store where every node can write."
    no_logs = f"{logs} is {logs_are}. {needs.shared_logs}"
    no_runs = f"{runs} is not shared, so records go through the job store."
    no_worker = f"{worker} does not run. Install it on a shared disk, and on PATH."
    return [
        *([check("job store", has_store, f"{store} is shared", no_store)] if store else []),
        check(_LOG_FOLDER, shares_logs, f"{logs} is shared", no_logs, fatal=not has_logs),
        check("run folder", has_run_folder, f"{runs} is shared", no_runs, fatal=False),
        check("worker", has_worker, f"{worker} runs", no_worker),
    ]
