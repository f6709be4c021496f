"""Compares what two runs of a command said of their failure, apart from what differs in any two runs."""

import re

from otel_wf.diagnosis.stderr import faults_in, own_lines
from otel_wf.redaction import PLACEHOLDER

_MOST_STATEMENTS = 5
_VARYING = (
    rf"""[^\s'"]*(?:/|{PLACEHOLDER})[^\s'"]*"""  # A path, or a secret.
    r"|[\w.-]*(?i:te?mp[._-]|\.te?mp|\btmp)[\w.-]*"  # A temporary name.
    r"|(?<=\w[._-])(?!\w*Error\b)(?=\w*[A-Z\d])\w{6,10}\b"  # The random end of a name.
    r"|\b(?:0x[\da-fA-F]+|(?=[a-f]*\d)[\da-f]{4,})\b|\b(?=\w*\d[A-Za-z])\w{6,}"  # An address, or an ID.
    r"|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|[AP]M)\b"
    r"|\d+(?: ?(?:[mnµu]?s|[kKMGT]i?B?)\b)?"  # A number, and its unit.
)


def fault_lines(stderr: str, *, only_statements: bool = False) -> list[str]:
    """Return the last lines that state a fault, and the last line of all, which may do so in plain words."""
    faults = faults_in(stderr)
    last = [] if only_statements else [faults.after] if faults.statements else own_lines(stderr)[-1:]
    return list(filter(None, (*(each.text for each in faults.statements[-_MOST_STATEMENTS:]), *last)))


def not_said(lines: list[str], *texts: str) -> list[str]:
    """Return those of ``lines`` that none of the texts has."""
    said: set[tuple[str, ...]] = set()
    for text in texts:
        faults = faults_in(text)
        statements = (each.text for each in (*faults.earlier, *faults.statements))
        said.update(map(_wording, (*own_lines(text), *statements)))
    return [line for line in lines if _wording(line) not in said]


def _wording(line: str) -> tuple[str, ...]:
    """Return a line's words, without its numbers, paths, dates and temporary names."""
    return tuple(re.findall(r"[^\W\d_]+", re.sub(_VARYING, " ", line)))
