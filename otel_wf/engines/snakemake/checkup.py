"""What `otel-wf doctor` needs to know of Snakemake."""

from collections.abc import Iterator

from otel_wf.engines.snakemake.engine import ENGINE
from otel_wf.engines.snakemake.seams import SEAMS, VERSIONS, installed_version
from otel_wf.leader.checkup import FAILED, OK, WARNING, Check, check_seams, check_version


def checks(system: str | None) -> Iterator[Check]:
    """Check Snakemake. A fault is only a warning, since another engine may be the one in use."""
    version, seams = check_version(VERSIONS, installed_version()), check_seams(ENGINE, SEAMS)
    if version.status == OK:
        status = WARNING if seams.status == FAILED else OK
        version = version._replace(status=status, detail=f"{version.detail}; {seams.detail}")
    yield version
