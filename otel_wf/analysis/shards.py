"""Tells which tasks of a CWL or WDL workflow's successive scatters work on the same item."""

from collections.abc import Iterable

from otel_wf.conventions import attributes as attr
from otel_wf.recording.span import Span


class Chains:
    """Holds a run's lists of steps that are scattered over the same items."""

    def __init__(self, runs: Iterable[Span]) -> None:
        self.all = [each.split("\t") for run in runs for each in run.texts(attr.RUN_SCATTER_CHAINS)]

    def item_of(self, step: str, task_name: str) -> tuple[str, str] | None:
        """Give the first step of the task's chain and the task's number in its scatter, if it is in one."""
        first = next((chain[0] for chain in self.all if any(has_step([step], name) for name in chain)), None)
        return None if first is None else (first, task_name.removeprefix(f"{step}.").partition(".")[0])


def has_step(steps: Iterable[str], name: str) -> bool:
    """True if one of the steps has this name, or lies in a sub-workflow that has."""
    return any(f"{step}.".startswith(f"{name}.") for step in steps)
