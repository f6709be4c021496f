"""What a cause's rule returns, and the phrases that rules share."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from otel_wf.conventions import attributes as attr
from otel_wf.conventions import spans as kinds
from otel_wf.recording.span import Span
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


Rule = Callable[[Span], Diagnosis | None]


def who(span: Span) -> str:
    if span.type != kinds.SUBPROCESS and attr.CLOSED_BY in span.attributes:
        return "The worker"
    if candidates := span.texts(attr.CANDIDATES):
        return f"One of {', '.join(candidates)}"
    return span.text(attr.FAILED_PROGRAM) or (
        "The command" if span.type == kinds.SUBPROCESS else "The worker"
    )


def own_lines(span: Span) -> list[str]:
    """The program's own stderr, without what a shell or `time` added."""
    lines = (span.text(attr.STDERR_TAIL) or "").splitlines()
    return [line for line in lines if line.strip() and not re.match(_WRAPPERS_REPORT, line)]


def last_line(span: Span) -> str | None:
    lines = own_lines(span)
    return f"Its stderr ends: {one_line(lines[-1])}" if lines else None


def memory_evidence(span: Span) -> str | None:
    if attr.RSS_PEAK not in span.attributes:
        return None
    request = span.integer(attr.REQUEST_MEMORY)
    asked = f" of {format_size(request)} requested" if request else ""
    return f"Highest memory reading: {format_size(span.integer(attr.RSS_PEAK))}{asked}."


def memory_advice(span: Span) -> str:
    """It died before its peak, so the need is unknown. Doubling finds it in few tries."""
    seen_bytes = max(span.integer(attr.RSS_PEAK) or 0, span.integer(attr.REQUEST_MEMORY) or 0)
    if not seen_bytes:
        return "Ask for more memory."
    unit = GIB if seen_bytes >= GIB else 64 * MIB
    return (
        f"Ask for {format_size(math.ceil(2 * seen_bytes / unit) * unit)}; it died before reaching its peak."
    )
