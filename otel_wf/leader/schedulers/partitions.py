"""Checks routing rules against the cluster that they are for."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from otel_wf.base.text import one_line
from otel_wf.routing.file import BadRoutes
from otel_wf.routing.rules import Rule
from otel_wf.routing.submit_line import GRID_ENGINE, LSF, SLURM, TORQUE, partition_options, take
from otel_wf.routing.values import nearest
from otel_wf.scheduler_queries.commands import ask

# Each prints a partition a line, with its name first.
_LISTINGS = {
    SLURM: ("sinfo", "--all", "--noheader", "--format=%R"),
    GRID_ENGINE: ("qconf", "-sql"),
    LSF: ("bqueues", "-w"),
    TORQUE: ("qstat", "-Q"),
}
_HEADING = r"QUEUE_NAME\s|Queue\s|-"
# Other refusals of a trial may be for want of what only a real job has, such as its account.
_WRONG_ARGUMENT = r"(?i).*(?:(?:unrecognized|invalid|ambiguous) option|option .* (?:ambiguous|requires an)).*"
_WRONG_ARGUMENT += r"|.*Invalid (?:feature|generic resource).*"
_BREAKS_THE_JOB = ("--wrap", "--array", "-a", "--output", "-o", "--error", "-e")


def installed_system() -> str | None:
    """The scheduler whose programs are on PATH."""
    return next((system for system, argv in _LISTINGS.items() if shutil.which(argv[0])), None)


def check_rules(rules: Sequence[Rule], path: Path, system: str, site_args: Sequence[str] = ()) -> str | None:
    """Raises ``BadRoutes``. Returns why the partitions could not be checked, if they could not."""
    for rule in rules:
        if take(rule.args, partition_options(system))[1]:
            raise BadRoutes(path, rule.line, f'{rule.name}: args name a partition. Use partition = "NAME".')
        for option in _BREAKS_THE_JOB if system == SLURM else ():
            if take(rule.args, [option])[1]:
                raise BadRoutes(path, rule.line, f"{rule.name}: the engine controls {option}. Remove it.")
    if not rules:
        return None
    answer = ask(_LISTINGS[system])
    lines = (answer.output or "").splitlines()
    known = list(
        dict.fromkeys(line.split()[0] for line in lines if line.strip() and not re.match(_HEADING, line))
    )
    if not known:
        return one_line(answer.complaint) or f"{_LISTINGS[system][0]} listed none"
    for rule in rules:
        if system == SLURM and _is_for_another_cluster([*site_args, *rule.args]):
            continue
        for name in rule.partition.split(","):
            if not _may_exist(name, known, system):
                problem = f'there is no partition "{name}".{nearest(name, known)}'
                raise BadRoutes(path, rule.line, f"{rule.name}: {problem} There are: {', '.join(known)}.")
        if system == SLURM and rule.args:
            trial = ask(["sbatch", "--test-only", f"--partition={rule.partition}", *rule.args, "--wrap=true"])
            if trial.output is None and (said := re.search(_WRONG_ARGUMENT, trial.complaint)):
                problem = f"Slurm refuses {shlex.join(rule.args)} ({one_line(said[0])}). Correct args."
                raise BadRoutes(path, rule.line, f"{rule.name}: {problem}")
    return None


def _is_for_another_cluster(args: Sequence[str]) -> bool:
    return "SLURM_CLUSTERS" in os.environ or any(re.match("-M|--cluster(?:s|=|$)", word) for word in args)


def _may_exist(name: str, known: Sequence[str], system: str) -> bool:
    if name in known or system == SLURM:
        return name in known
    # A pattern or another server's queue cannot be looked up, and qstat cuts long names.
    is_cut = system == TORQUE and any(len(k) >= 15 and name.startswith(k.rstrip("*")) for k in known)
    return "*" in name or "@" in name or is_cut
