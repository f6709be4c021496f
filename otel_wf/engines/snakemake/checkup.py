"""What `otel-wf doctor` needs to know of Snakemake."""

from collections.abc import Iterator

from otel_wf.engines.snakemake.engine import ENGINE
from otel_wf.engines.snakemake.seams import SEAMS
from otel_wf.leader.checkup import FAILED, WARNING, Check, check_seams


def checks(system: str | None) -> Iterator[Check]:
    """Check Snakemake. An old one is only a warning, since another engine may be the one in use."""
    found = check_seams(ENGINE, SEAMS)
    yield found._replace(check=ENGINE.name, status=WARNING if found.status == FAILED else found.status)
