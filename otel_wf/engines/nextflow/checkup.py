"""What `otel-wf doctor` needs to know of Nextflow."""

import re
import shutil
from collections.abc import Iterator

from otel_wf.engines.nextflow.engine import VERSIONS
from otel_wf.leader.checkup import Check, check_version
from otel_wf.schedulers.commands import ask


def checks(system: str | None) -> Iterator[Check]:
    """Check the Nextflow on this PATH, if there is one."""
    said = ask(["nextflow", "-v"]).output if shutil.which("nextflow") else None
    if version := re.search(r"version (\d+\.\d+\.\d+)", said or ""):
        yield check_version(VERSIONS, version[1])
