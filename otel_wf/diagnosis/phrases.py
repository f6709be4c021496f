"""What a cause's rule returns, and the phrases that rules share."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from otel_wf.conventions import spans as kinds
from otel_wf.diagnosis.facts import Facts
from otel_wf.text import one_line
from otel_wf.units import GIB, MIB, format_size

_WRAPPERS_REPORT = (
    r"(?:\S+: [^:]*\d+:)? +\d+ .*(?: {2,}|\| )\S"  # Bash lists a pipe's stages.
    r"|Command (?:exited with|terminated by)|\t[A-Z][^\t]*: |[\d.]+user |\d+inputs\+"  # GNU time.
)


class Diagnosis(NamedTuple):
    cause: str
    evidence: Sequence[str | None]  # Empty entries are dropped.
    advice: str
    secondary: bool = False  # It failed only because something else did.


CauseRule = Callable[[Facts], Diagnosis | None]


def who(facts: Facts) -> str:
    if facts.kind != kinds.SUBPROCESS and facts.closed_by is not None:
        return "The worker"
    if candidates := facts.candidates:
        return f"One of {', '.join(candidates)}"
    return facts.program or ("The command" if facts.kind == kinds.SUBPROCESS else "The worker")


def own_lines(facts: Facts) -> list[str]:
    """The program's own stderr, without what a shell or `time` added."""
    lines = (facts.stderr or "").splitlines()
    return [line for line in lines if line.strip() and not re.match(_WRAPPERS_REPORT, line)]


def last_line(facts: Facts) -> str | None:
    lines = own_lines(facts)
    return f"Its stderr ends: {one_line(lines[-1])}" if lines else None


def memory_evidence(facts: Facts) -> str | None:
    if facts.peak_rss_bytes is None:
        return None
    request = facts.requested_memory_bytes
    asked = f" of {format_size(request)} requested" if request else ""
    return f"Highest memory reading: {format_size(facts.peak_rss_bytes)}{asked}."


def memory_advice(facts: Facts) -> str:
    """It died before its peak, so the need is unknown. Doubling finds it in few tries."""
    seen_bytes = max(facts.peak_rss_bytes or 0, facts.requested_memory_bytes or 0)
    if not seen_bytes:
        return "Ask for more memory."
    unit = GIB if seen_bytes >= GIB else 64 * MIB
    return (
        f"Ask for {format_size(math.ceil(2 * seen_bytes / unit) * unit)}; it died before reaching its peak."
    )
