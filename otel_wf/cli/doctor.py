import sys

import click

from otel_wf.base.errors import UserError
from otel_wf.base.settings import read_settings
from otel_wf.base.text import counted
from otel_wf.cli.common import echo, json_option, print_json, warn
from otel_wf.engines.toil.checkup import check_toil, site_arguments, worker_needs
from otel_wf.leader import checkup
from otel_wf.leader.checkup import FAILED, Check
from otel_wf.leader.node_checks import check_nodes
from otel_wf.leader.schedulers.partitions import installed_system
from otel_wf.routing import values
from otel_wf.routing.rules import Rule
from otel_wf.routing.submit_line import SYSTEMS


@click.command()
@click.option(
    "--batch-system",
    "--batchSystem",
    "system",
    type=click.Choice(SYSTEMS),
    help="Also submit one small probe to each partition.",
)
@click.option(
    "--partition",
    "partitions",
    multiple=True,
    help="Probe this one; may be repeated. Default: the usual partition and those of the routes.",
)
@click.option("--job-store", "--jobStore", "job_store", help="As for Toil. Default: in this folder.")
@click.option(
    "--batch-logs-dir", "--batchLogsDir", "logs", help="As for Toil, whose default is its --workDir."
)
@click.option(
    "--scheduler-args", help="For each probe, such as an account. Default: TOIL_SLURM_ARGS or its like."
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
    chosen = [values.partition(name) for name in partitions]
    settings, scheduler = read_settings(), system or installed_system()
    site_args = site_arguments(scheduler, scheduler_args)
    checks = [checkup.check_activation(), *check_toil(system), *checkup.check_endpoint(settings)]
    checks.append(checkup.check_folder(settings.directory))
    if settings.notify or notify:
        checks.append(checkup.check_notify(settings, send=notify))
    rules: list[Rule] = []
    if settings.routes is not None:
        routes, rules = checkup.check_routes(settings.routes, scheduler, site_args)
        checks.append(routes)
    if not as_json:
        _show(checks)
    if system is not None:
        # A partition may need its route's arguments, such as a QOS.
        first_rules = {rule.partition: rule for rule in reversed(rules)}
        named = dict.fromkeys(chosen or (rule.partition for rule in rules))
        targets = [first_rules.get(name, Rule(name, None, name)) for name in named]
        probed: list[Rule | None] = [*targets] if chosen else [None, *targets]
        warn(f"waiting up to {timeout_s} s for {counted(len(probed), 'probe')}")
        needs = worker_needs(job_store or ".", logs, settings.directory)
        seen = check_nodes(system, site_args, probed, needs, timeout_s)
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
