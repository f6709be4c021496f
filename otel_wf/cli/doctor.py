import sys
from importlib.util import find_spec

import click

from otel_wf.base.engine import engines, load
from otel_wf.base.errors import UserError
from otel_wf.base.settings import read_settings
from otel_wf.base.text import counted
from otel_wf.cli.common import echo, json_option, print_json, warn
from otel_wf.leader import checkup
from otel_wf.leader.checkup import FAILED, OK, WARNING, Check
from otel_wf.leader.node_checks import check_nodes
from otel_wf.schedulers import NAMES, installed_scheduler, scheduler_named
from otel_wf.schedulers.routes import Rule
from otel_wf.schedulers.routes_file import partition


@click.command()
@click.option(
    "--batch-system",
    "--batchSystem",
    "system",
    type=click.Choice(NAMES),
    help="Also submit one small probe to each partition.",
)
@click.option(
    "--partition",
    "partitions",
    multiple=True,
    help="Probe this one; may be repeated. Default: the usual partition and those of the routes.",
)
@click.option(
    "--job-store", "--jobStore", "job_store", help="As the run will have it. Default: in this folder."
)
@click.option(
    "--batch-logs-dir", "--batchLogsDir", "logs", help="As the run will have it. Default: the engine's."
)
@click.option(
    "--scheduler-args", help="For each probe, such as an account. Default: what the engine adds to each job."
)
@click.option(
    "--timeout",
    "timeout_s",
    type=click.IntRange(1, 86400),
    default=300,
    show_default=True,
    help="Seconds to wait for the probes.",
)
@click.option("--notify", is_flag=True, help="Send a test message to OTEL_WF_NOTIFY.")
@json_option
def command(
    system: str | None,
    partitions: tuple[str, ...],
    job_store: str | None,
    logs: str | None,
    scheduler_args: str | None,
    timeout_s: int,
    notify: bool,
    as_json: bool,
) -> None:
    """Check the set-up before a long run. Exits 1 if a check fails."""
    if system is None and (partitions or job_store or logs or scheduler_args):
        raise UserError("those options are for a probe. Add --batch-system, as in --batch-system slurm.")
    chosen = [partition(name) for name in partitions]
    settings, scheduler = read_settings(), scheduler_named(system) or installed_scheduler()
    if partitions and scheduler and scheduler.route_key != "partition":
        key = scheduler.route_key
        raise UserError(f"{system} has no partitions. Give {key} in a rule of OTEL_WF_ROUTES.")
    patched = [engine for engine in engines().values() if engine.checkup]
    installed = [(engine, load(engine.checkup or "")) for engine in patched if find_spec(engine.name)]
    prober = next((module for engine, module in installed if engine.probes_nodes), None)
    if system is not None and prober is None:
        titles = " or ".join(engine.title for engine in engines().values() if engine.probes_nodes)
        raise UserError(f"a probe looks for the worker of {titles}, which is not installed in this Python")
    site_args = prober.site_arguments(scheduler and scheduler.name, scheduler_args) if prober else []
    checks = [
        checkup.check_activation(),
        checkup.check_kernel(),
        *checkup.check_programs(),
        *(check for _, module in installed for check in module.checks(system)),
    ]
    if not installed:
        titles = " or ".join(engine.title for engine in patched)
        checks.append(Check("engine", WARNING, f"to record {titles}, install otel-wf in the same Python"))
    checks += checkup.check_endpoint(settings)
    checks.append(checkup.check_folder(settings.directory))
    if settings.notify or notify:
        checks.append(checkup.check_notify(settings, send=notify))
    rules: list[Rule] = []
    if settings.routes is not None:
        routes, rules = checkup.check_routes(settings.routes, scheduler, site_args)
        checks.append(routes)
    if system and scheduler and not scheduler.submit_probe:
        problem = scheduler.why_unreachable()
        detail = problem or "it answers; it takes no probe"
        checks.append(Check("scheduler", FAILED if problem else OK, detail))
    if not as_json:
        _show(checks)
    if system and scheduler and scheduler.submit_probe and prober:
        # A partition may need its route's arguments, such as a QOS.
        first_rules = {rule.partition: rule for rule in reversed(rules)}
        named = dict.fromkeys(chosen or (rule.partition for rule in rules))
        targets = [first_rules.get(name, Rule(name, None, name)) for name in named]
        probed: list[Rule | None] = [*targets] if chosen else [None, *targets]
        warn(f"waiting up to {timeout_s} s for {counted(len(probed), 'probe')}")
        needs = prober.worker_needs(job_store or ".", logs, settings.directory)
        seen = check_nodes(scheduler, site_args, probed, needs, timeout_s)
        checks += seen
        if not as_json:
            _show(seen)
    if as_json:
        print_json(check._asdict() for check in checks)
    sys.exit(int(any(check.status == FAILED for check in checks)))


def _show(checks: list[Check]) -> None:
    partition = None
    for check in checks:
        if check.partition != partition:
            partition = check.partition
            echo(f"\npartition {partition}" + (f", on {check.node}" if check.node else ""), bold=True)
        echo(f"{check.status:<8} {check.check:<12} {check.detail}", bold=check.status == FAILED)
