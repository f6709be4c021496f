"""Starts ``otel-wf exec`` without loading click, since a pipeline may call it for each of its commands."""

import gc
import getopt

from otel_wf.base.errors import UserError


def exec_if_plain(arguments: list[str]) -> None:
    """Run the command and exit. Return, having started nothing, where click must give help or an error."""
    gc.disable()  # While modules load. They make no garbage worth looking for.
    from otel_wf.engines.standalone.command import OPTIONS, checked_options, run_as_task

    gc.freeze()
    gc.enable()
    try:
        pairs, words = getopt.getopt(arguments, "", [f"{name}=" for name in OPTIONS])
        given = {name[2:]: OPTIONS[name[2:]].get("type", str)(value) for name, value in pairs}
        given["input"] = [value for name, value in pairs if name == "--input"]
        checked = checked_options(given)
    except (getopt.GetoptError, ValueError, UserError):
        return
    if words:
        run_as_task(words, given, *checked)
