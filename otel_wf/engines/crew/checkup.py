"""What `otel-wf doctor` needs to know of crew."""

import shutil
from collections.abc import Iterator

from otel_wf.engines.crew.engine import VERSIONS
from otel_wf.leader.checkup import Check, check_version
from otel_wf.schedulers.commands import ask


def checks(system: str | None) -> Iterator[Check]:
    """Check the crew that this PATH's R has, if it has one."""
    question = ["Rscript", "-e", 'cat("", format(packageVersion("crew")))']
    if shutil.which("Rscript") and (version := ask(question).output):
        yield check_version(VERSIONS, version.split()[-1])
