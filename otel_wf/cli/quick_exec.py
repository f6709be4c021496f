"""Starts ``otel-wf exec`` without loading click, since a pipeline may call it for each of its commands."""

import gc
import getopt
import os

from otel_wf.base.errors import UserError

_OPTIONS = ("--name", "--label", "--run", "--input", "--cores", "--memory")


def exec_if_plain(arguments: list[str]) -> None:
    """Run the command and exit. Return, having started nothing, where click must give help or an error."""
    gc.disable()  # While modules load. They make no garbage worth looking for.
    from otel_wf.engines.standalone.command import checked_options, run_as_task
    from otel_wf.engines.standalone.run import RUN_VARIABLE

    gc.freeze()
    gc.enable()
    try:
        pairs, words = getopt.getopt(arguments, "", [f"{name[2:]}=" for name in _OPTIONS])
        given = dict(pairs)
        cores = float(given["--cores"]) if "--cores" in given else None
        run, request = checked_options(
            given.get("--run", os.getenv(RUN_VARIABLE)), cores, given.get("--memory")
        )
    except (getopt.GetoptError, ValueError, UserError):
        return
    if words:
        inputs = [value for name, value in pairs if name == "--input"]
        run_as_task(words, given.get("--name"), given.get("--label"), run, inputs, request)
