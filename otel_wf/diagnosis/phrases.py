"""What a cause's rule returns, and the phrases that rules share."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from otel_wf.base.text import one_line
from otel_wf.base.units import GIB, MIB, format_duration, format_size
from otel_wf.conventions import causes, spans as kinds
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.failure import wording_of
from otel_wf.diagnosis.stderr import faults_in

HANG = "hang"
SHORTEST_HANG_S = 10
_MOST_CHARACTERS = 1200
_AT_THE_LIMIT = 0.95


class Diagnosis(NamedTuple):
    cause: str
    evidence: Sequence[str | None]  # Empty entries are dropped.
    advice: str
    secondary: bool = False  # It failed only because something else did.
    reason: str | None = None
    next_memory_bytes: int | None = None


CauseRule = Callable[[Facts], Diagnosis | None]


class Quote(str):
    """A line of evidence that repeats what a program said. Failures are grouped by their first one."""

    wording: str


def who(facts: Facts) -> str:
    if facts.kind != kinds.SUBPROCESS and facts.closed_by is not None:
        return "The worker"
    if candidates := facts.candidates:
        return f"One of {', '.join(candidates)}"
    return facts.program or ("The command" if facts.kind == kinds.SUBPROCESS else "The worker")


def sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def quoted(facts: Facts, line: str) -> Quote:
    shown = with_user_paths(facts, line)
    quote = Quote(f"It said: {shown}")
    quote.wording = wording_of(shown)
    return quote


def with_user_paths(facts: Facts, text: str) -> str:
    """Put the user's own paths for a container's, and leave out staging folders, which are gone by now."""
    if own := dict(each.split("\t", 1) for each in facts.user_paths):
        seen = "|".join(map(re.escape, sorted(own, key=len, reverse=True)))
        text = re.sub(rf"(?<![\w.-])(?:{seen})(?![\w-])", lambda path: own[path[0]], text)
    return one_line(re.sub(facts.engine.staging_folders, "…/", text), _MOST_CHARACTERS)


def quotes(facts: Facts) -> list[str]:
    """Return the lines of evidence that repeat what the command said of its failure."""
    lines: list[str] = [quoted(facts, line) for line in facts.said]
    lines += [f"Its stderr ends: {with_user_paths(facts, facts.last_line)}"] if facts.last_line else []
    if not lines and faults_in(facts.stderr).has_usage:
        return ["It printed its usage text, so an argument is wrong or missing."]
    if not lines and facts.stderr_shared:
        return ["Other tasks wrote to the same stderr, so none of it is quoted. A replay shows its own."]
    return lines


def out_of_time(facts: Facts, evidence: Sequence[str | None], advice: str) -> Diagnosis:
    """Tell a hang from a task that was still working, which ``advice`` is for."""
    # A short limit leaves no time for a whole stall.
    most_of_its_time_s = max(SHORTEST_HANG_S, facts.busy_for_s or 0)
    if facts.quiet_s is None or facts.quiet_s < min(most_of_its_time_s, facts.stall_after_s or math.inf):
        request = facts.requested_memory_bytes
        if facts.batch_id and request and (facts.peak_rss_bytes or 0) >= _AT_THE_LIMIT * request:
            # Schedulers seldom limit swap, so a job that lacks memory may crawl and never be killed for it.
            evidence = [*evidence, memory_evidence(facts), "At its memory limit a job can swap, and crawl."]
            advice = sentences(advice, "It may need more memory as well.")
        return Diagnosis(causes.TIME_LIMIT, evidence, advice)
    waiting = f", waiting on {facts.waits_on}" if facts.waits_on else ""
    idle = f"It was idle for its last {format_duration(facts.quiet_s)}{waiting}."
    advice = "It hung, so a longer limit would only hold the node longer. Find what it was waiting for."
    return Diagnosis(causes.TIME_LIMIT, [*evidence[:1], idle, *evidence[1:]], advice, reason=HANG)


def disk_evidence(facts: Facts) -> str | None:
    used, asked = facts.peak_disk_bytes or 0, facts.requested_disk_bytes
    if not asked or used <= asked:
        return None
    return f"The task used {format_size(used)} of disk, more than the {format_size(asked)} that it asked for."


def memory_evidence(facts: Facts) -> str | None:
    if facts.peak_rss_bytes is None:
        return None
    request = facts.requested_memory_bytes
    asked = f" of {format_size(request)} requested" if request else ""
    return f"Highest memory reading: {format_size(facts.peak_rss_bytes)}{asked}."


def out_of_memory(facts: Facts, evidence: Sequence[str | None]) -> Diagnosis:
    seen_bytes = max(facts.peak_rss_bytes or 0, facts.requested_memory_bytes or 0)
    if not seen_bytes:
        return Diagnosis(
            causes.OUT_OF_MEMORY, evidence, sentences("Ask for more memory.", facts.engine.more_memory)
        )
    request = after_a_kill(seen_bytes)
    advice = sentences(
        f"Ask for {format_size(request)}; it died before reaching its peak.", facts.engine.more_memory
    )
    if (node_bytes := facts.largest_node_bytes) and request > node_bytes:
        request = node_bytes // MIB * MIB
        advice = f"Ask for {request // MIB} MiB, which is all that the largest node has."
        advice = sentences(advice, facts.engine.more_memory)
        if (facts.requested_memory_bytes or 0) >= _AT_THE_LIMIT * node_bytes:
            advice = "No node has more memory. Give the step fewer threads, or split its input."
    return Diagnosis(causes.OUT_OF_MEMORY, evidence, advice, next_memory_bytes=request)


def after_a_kill(seen_bytes: float) -> int:
    """Return the request to try next. The need is unknown, and doubling finds it in few tries."""
    unit = GIB if seen_bytes >= GIB else 64 * MIB
    return math.ceil(2 * seen_bytes / unit) * unit
