"""Says when otel-wf does not support an engine's version, in the same words in a run and in doctor."""

import re
from typing import NamedTuple

from otel_wf.base.guard import warn_once


class Supported(NamedTuple):
    """The releases of one engine that otel-wf is made for. A bound such as "9" takes in all of 9.x."""

    title: str
    oldest: str
    newest: str

    def misfit(self, version: str) -> str | None:
        """Return a sentence about a version that does not fit, or None if it does."""
        found, oldest, newest = (_numbers(each) for each in (version, self.oldest, self.newest))
        if oldest <= found and found[: len(newest)] <= newest:
            return None
        releases = self.oldest if oldest == newest else f"{self.oldest} to {self.newest}"
        problem = "too old" if found < oldest else "newer than any that was tested"
        return (
            f"{self.title} {version} is {problem}, so its runs may be recorded in part or not at all. "
            f"otel-wf supports {self.title} {releases}."
        )

    def warn_unless_fitting(self, version: str) -> None:
        if misfit := self.misfit(version):
            warn_once(f"{self.title}'s version", misfit)


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))
