"""Figures as the page words them. A lower bound always says that it is one."""

import shlex
from collections.abc import Callable
from datetime import datetime
from typing import Any

from otel_wf.analysis.cost import S_PER_HOUR
from otel_wf.analysis.orphans import orphan_lines
from otel_wf.analysis.sizing import size_range
from otel_wf.analysis.summary import Total
from otel_wf.base.text import counted, one_line
from otel_wf.base.units import (
    NOT_MEASURED,
    NS_PER_S,
    format_duration,
    format_hours,
    format_money,
    format_size,
)


def amount(value: float | None) -> str:
    """Three significant digits, and every whole one."""
    if value is None:
        return NOT_MEASURED
    if value <= -0.00995:
        return "\N{MINUS SIGN}" + amount(-value)
    if 0 < abs(value) < 0.00995:
        return format_hours(value)
    return f"{value:,.0f}" if value >= 999.5 else f"{value:.3g}"


def hours_in(hours: float | None, unit: str) -> str:
    return amount(hours * S_PER_HOUR if hours and unit == "seconds" else hours)


def cpu_time(hours: float) -> str:
    """Show CPU time in hours at most, as clusters count it, and never in days."""
    return f"{amount(hours)} h" if hours >= 10 else format_duration(hours * S_PER_HOUR)


def cores(value: float | None) -> str:
    return NOT_MEASURED if value is None else f"{value:.2f}"


def percent(share: float | None) -> str:
    if share is None:
        return NOT_MEASURED
    return "< 1%" if 0 < share < 0.005 else f"{share:.0%}"


def total(figure: Total, spelling: str, *arguments: object) -> str:
    """Spell a total with the filter of that name."""
    return figure.spelt(lambda value: FILTERS[spelling](value, *arguments)) or NOT_MEASURED


def clock(time_ns: int) -> str:
    return datetime.fromtimestamp(time_ns / NS_PER_S).astimezone().strftime("%Y-%m-%d %H:%M %Z")


_OWN = (amount, clock, cores, counted, cpu_time, hours_in, orphan_lines, percent, size_range, total)
FILTERS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in _OWN},
    "duration": format_duration,
    "grouped": "{:,}".format,
    "line": one_line,
    "money": format_money,
    "shell": shlex.join,
    "size": format_size,
}
