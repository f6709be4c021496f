"""Reports the secrets that a task's wrapper gives it, so that every redactor hides them."""

import contextlib
import json
import os
import re

from otel_wf.base.quiet_files import small_content
from otel_wf.engines.nextflow.wrapper import Wrapper
from otel_wf.redaction.workflow_secrets import report_inputs, reported


def report_secrets(wrapper: Wrapper) -> None:
    """Report those of the secret directive, whatever their names, and those among the env directive's."""
    report_inputs(wrapper.variables)
    for names, path in re.findall(r"<\(grep -w ((?:-e '\w+=\.\*' )+)(.+\.secrets)\)", wrapper.setup):
        for name, value in _secrets_beside(path).items():
            if f"'{name}=" in names:
                reported.setdefault(value, name)


def _secrets_beside(path: str) -> dict[str, str]:
    """Read the run's file of exports. Nextflow removes that as it ends, and the store beside it stays."""
    exports = re.findall(r'(?ms)^export (\w+)="(.+?)"$', os.fsdecode(small_content(path) or b""))
    found = {name: re.sub(r'\\([$`"\\])', r"\1", value) for name, value in exports}
    with contextlib.suppress(ValueError, LookupError, TypeError):
        stored = small_content(os.path.join(os.path.dirname(path), "store.json"))
        found = found or {each["name"]: str(each["value"]) for each in json.loads(stored or b"[]")}
    return found
