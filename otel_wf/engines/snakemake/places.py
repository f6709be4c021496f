"""Finds where in a Snakefile an exception arose."""

import re

from otel_wf.worker.exceptions import chain_of


def place_of(error: BaseException) -> str | None:
    for each in chain_of(error):
        if type(each).__module__.startswith("snakemake") and (rule := vars(each).get("rule")) is not None:
            lines = re.findall(r'File "(.+)", line (\d+)', str(each))
            file, line = lines[-1] if lines else (rule.snakefile, rule.lineno)
            return f"{file}, line {line}, in rule {rule.name}"
    return None
