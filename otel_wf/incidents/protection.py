"""Keeps a replay from writing outside its folder, since rewriting cannot find every path."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from otel_wf.incidents.plan import Plan
from otel_wf.text import for_terminal

START = 'otel_wf_start "$@"'
UNPROTECTED = "--unprotected"
# A script's argument where its caller has seen to the protection. The mirror's root follows it.
CONFINED = "--confined"
_IN_TEMPORARY_FOLDER = r"/(?:tmp|var/tmp|dev/shm)/[^/]+"


def protecting(plan: Plan, lines: Iterable[str]) -> Iterator[str]:
    """The head of a script in which ``START`` runs ``lines``. They must end the script."""
    incident = plan.incident
    yield from ("otel_wf_run() {", *lines, "}")
    yield f"otel_wf_containers={'yes' * plan.starts_containers}"
    yield from _for_each("exposed", plan.exposed)
    originals = (*plan.folders, *plan.exposed, *incident.outputs, *(each.path for each in incident.inputs))
    tops = (re.match(_IN_TEMPORARY_FOLDER, path) for path in originals)
    yield from _for_each("temporary", sorted({top[0] for top in tops if top}))
    yield Path(__file__).with_name("protect.sh").read_text()


def _for_each(kind: str, paths: Iterable[str]) -> Iterator[str]:
    yield f"otel_wf_each_{kind}() {{"
    for path in paths:
        while kind == "exposed" and for_terminal(path) != path:  # It is printed.
            path = os.path.dirname(path)
        yield f'    "$1" {shlex.quote(path)}'
    yield from ("    :", "}")
