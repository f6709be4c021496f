"""Finds where in a WDL document an exception arose."""

from otel_wf.worker.exceptions import chain_of


def place_of(error: BaseException) -> str | None:
    positions = (
        vars(each).get("pos") for each in chain_of(error) if type(each).__module__.startswith("WDL.")
    )
    return next((f"{position.uri}, line {position.line}" for position in positions if position), None)
