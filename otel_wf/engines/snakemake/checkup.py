"""What `otel-wf doctor` needs to know of Snakemake."""

from collections.abc import Iterator
from importlib.metadata import version

from otel_wf.engines.snakemake.engine import ENGINE
from otel_wf.engines.snakemake.seams import SEAMS, VERSIONS
from otel_wf.leader.checkup import FAILED, WARNING, Check, check_seams, check_version


def checks(system: str | None) -> Iterator[Check]:
    """Check Snakemake. A fault is only a warning, since another engine may be the one in use."""
    yield check_version(VERSIONS, version("snakemake"))
    found = check_seams(ENGINE, SEAMS)
    yield found._replace(status=WARNING if found.status == FAILED else found.status)
