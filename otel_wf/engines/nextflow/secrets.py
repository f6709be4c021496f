"""Reports the secrets that a task's wrapper gives it, so that every redactor hides them."""

import os
import re

from otel_wf.base.quiet_files import small_content
from otel_wf.engines.nextflow.wrapper import Wrapper
from otel_wf.redaction.workflow_secrets import report_inputs, reported


def report_secrets(wrapper: Wrapper) -> None:
    """Report those of the secret directive, whatever their names, and those among the env directive's."""
    report_inputs(wrapper.variables)
    for names, path in re.findall(r"<\(grep -w ((?:-e '\w+=\.\*' )+)(.+\.secrets)\)", wrapper.setup):
        exports = os.fsdecode(small_content(path) or b"")
        for name, value in re.findall(r'(?ms)^export (\w+)="(.+?)"$', exports):
            if f"'{name}=" in names:
                reported.setdefault(re.sub(r'\\([$`"\\])', r"\1", value), name)
