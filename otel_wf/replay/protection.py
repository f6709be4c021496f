"""Keeps a replay from writing outside its folder, since rewriting cannot find every path."""

import os
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from otel_wf.base.text import for_terminal
from otel_wf.replay.plan import ReplayPlan
from otel_wf.shell.container_line import DAEMON_RUNTIMES

START = 'otel_wf_start "$@"'
UNPROTECTED = "--unprotected"
# A script's argument where its caller has seen to the protection. The mirror's root follows it.
CONFINED = "--confined"
REFUSED_STATUS = 125
REFUSED_FILE = ".refused"  # The shell scripts leave it in the replay's folder when they refuse to run.


def protecting(plan: ReplayPlan, lines: Iterable[str], python: str = "python3") -> Iterator[str]:
    """Yield the head of a script in which ``START`` runs ``lines``. They must end the script."""
    incident, here = plan.incident, Path(__file__).parent
    yield from ("otel_wf_run() {", *lines, "}")
    settings = {
        "docker": "yes" if plan.runtimes & set(DAEMON_RUNTIMES) else "",
        "apptainer": "yes" if plan.runtimes - set(DAEMON_RUNTIMES) else "",
        "only_docker": "yes" if plan.runs_only_docker else "",
        "python": python,
        "landlock": (here / "landlock.py").read_text(),
        "wrapper": (here / "read_only_mounts.sh").read_text(),
    }
    yield from (f"otel_wf_{name}={shlex.quote(value)}" for name, value in settings.items())
    yield from _for_each("exposed", plan.exposed)
    files = (*incident.outputs, *(each.path for each in incident.inputs))
    values = (value for launch in incident.launches for value in launch.environment.values())
    in_variables = (part for value in values for part in value.split(":") if part.startswith("/"))
    yield from _for_each(
        "used", sorted({*plan.folders, *plan.exposed, *map(os.path.dirname, files), *in_variables})
    )
    yield (here / "protect.sh").read_text()


def _for_each(kind: str, paths: Iterable[str]) -> Iterator[str]:
    yield f"otel_wf_each_{kind}() {{"
    for path in paths:
        while kind == "exposed" and for_terminal(path) != path:  # It is printed.
            path = os.path.dirname(path)
        yield f'    "$1" {shlex.quote(path)}'
    yield from ("    :", "}")
