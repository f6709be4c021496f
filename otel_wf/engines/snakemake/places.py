"""Finds where in a Snakefile an exception arose. Python knows only the lines of its compiled form."""

import re
import traceback

from otel_wf.worker.exceptions import chain_of


def place_of(error: BaseException) -> str | None:
    chain = list(chain_of(error))
    rules = (vars(each).get("rule") for each in chain if type(each).__module__.startswith("snakemake"))
    rule = next(filter(None, rules), None)
    in_rule = f", in rule {rule.name}" if rule is not None else ""
    for each in reversed(chain):
        for frame, line in reversed(list(traceback.walk_tb(each.__traceback__))):
            file, maps = frame.f_code.co_filename, getattr(frame.f_globals.get("workflow"), "linemaps", {})
            if file in maps:
                return f"{file}, line {maps[file].get(line, line)}{in_rule}"
    if rule is None:
        return None
    # An input function's error is kept only as text, whose lines are the true ones.
    lines = re.findall(r'File "(.+)", line (\d+)', " ".join(map(str, chain)))
    own = rule.workflow.linemaps.get(rule.snakefile, {}).get(rule.lineno, rule.lineno)
    return "{}, line {}{}".format(*(lines[-1] if lines else (rule.snakefile, own)), in_rule)
