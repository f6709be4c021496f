import hashlib
import math
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

import click
import psutil

from otel_wf.base.errors import UserError
from otel_wf.base.settings import read_settings
from otel_wf.base.text import for_terminal, some
from otel_wf.base.units import format_size, parse_duration
from otel_wf.cli.common import echo, json_option, print_json
from otel_wf.cli.completion import INCIDENT
from otel_wf.cli.replay import opened_incident
from otel_wf.incidents.manifest import MANIFEST_FILE, read_manifest
from otel_wf.incidents.shrunk import change_in, tries, why_not_shrinkable
from otel_wf.recording.folder import INFO_FILE
from otel_wf.shrinking.best import WORK_FOLDER, Best
from otel_wf.shrinking.session import Options, Stop, shrink
from otel_wf.shrinking.survey import inputs_named
from otel_wf.worker.usage import procfs
from otel_wf.worker.usage.cgroup import own_cgroup

_INTERRUPTED = 130


@click.command()
@click.argument("name", metavar="INCIDENT|PACK", type=INCIDENT)
@click.option("--keep", multiple=True, metavar="PATH", help="Leave this input, or folder of inputs, whole.")
@click.option("--only", multiple=True, metavar="PATH", help="Cut only this input, or folder of inputs.")
@click.option(
    "-j", "--jobs", type=click.IntRange(1), default=1, help="Try so many at once, if memory allows."
)
@click.option("--max-time", metavar="TIME", help="Stop with the best so far after this long, such as 2h.")
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="The new incident's folder, where the tries run too. Default: beside the incident.",
)
@click.option("--unprotected", is_flag=True, help="Let every try write outside its folder.")
@json_option
def command(
    name: str,
    keep: Sequence[str],
    only: Sequence[str],
    jobs: int,
    max_time: str | None,
    folder: Path | None,
    unprotected: bool,
    as_json: bool,
) -> None:
    """Cut a failed command's inputs down to the records that make it fail, as a new incident.

    Ctrl-C keeps the best so far, and the same command goes on from there.
    """
    settings = read_settings()
    max_time_s = math.inf if max_time is None else parse_duration(max_time, "s")
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(number, signal.default_int_handler)
    with opened_incident(name, folder) as (incident, home):
        if why := why_not_shrinkable(incident):
            raise UserError(f"incident {incident.id} cannot be shrunk: {why}.")
        kept, chosen = (frozenset(inputs_named(incident, names)) for names in (keep, only))
        if chosen and chosen <= kept:
            raise UserError("--keep names all that --only does, so there is nothing to cut")
        # Other options make another incident, since what one call has cut the next may have to keep.
        new_id = hashlib.sha256(ascii((incident.id, sorted(kept), sorted(chosen))).encode()).hexdigest()[:8]
        folder = _folder_for(new_id, home, folder)
        limit_bytes = settings.export.limit_bytes
        options = Options(kept, chosen, jobs, max_time_s, unprotected, _free_memory(), limit_bytes)
        best, stop = shrink(incident, home.absolute(), folder, new_id, options, _say)
    is_found_by_id = folder.name == new_id and folder.parent.parent.parent == settings.directory
    new_name = new_id if is_found_by_id else str(folder)
    print_json([_row(best, new_name)]) if as_json else _show(best, new_name, stop)
    sys.exit(_INTERRUPTED if stop == "interrupted" else 0)


def _folder_for(new_id: str, home: Path, wanted: Path | None) -> Path:
    is_in_a_run = (home.parent.parent / INFO_FILE).exists() and os.access(home.parent, os.W_OK)
    folder = Path(os.path.abspath(wanted or (home.parent / new_id if is_in_a_run else f"shrunk-{new_id}")))
    if (folder / MANIFEST_FILE).exists():
        is_ours = read_manifest(folder).id == new_id
    else:  # A call that was killed in its first check leaves these.
        is_ours = not folder.exists() or sorted(os.listdir(folder)) in ([], [".gitignore", WORK_FOLDER])
    if not is_ours:
        raise UserError(f"{folder} is in use. Give --dir a new or empty folder.")
    return folder


def _free_memory() -> int:
    """Tell the memory that is free here, within this batch job's limit if it is one."""
    cgroup = own_cgroup(os.environ)
    limits = (
        procfs.read(f"{cgroup}/{name}") or b"" for name in ("memory.max", "memory.limit_in_bytes") if cgroup
    )
    return min([psutil.virtual_memory().available, *(int(each) for each in limits if each.strip().isdigit())])


def _say(text: str) -> None:
    click.echo(for_terminal(text), err=True)


def _row(best: Best, name: str) -> dict[str, object]:
    entries = best.entries
    inputs = [
        {
            "path": path,
            "format": each.format,
            "removed": path not in entries,
            "records_before": each.before.records,
            "records_after": each.after.records if path in entries else 0,
            "samples_before": each.before.samples,
            "samples_after": each.after.samples if path in entries else None,
            "bytes_before": each.bytes_before,
            "bytes_after": entries[path].size_bytes if path in entries else 0,
        }
        for path, each in best.shrunk.inputs.items()
    ]
    shrunk = best.shrunk
    about = {"incident": name, "path": str(best.folder), "original": shrunk.original}
    return {**about, "tries": shrunk.tries, "minimal": shrunk.minimal, "inputs": inputs}


def _show(best: Best, name: str, stop: Stop) -> None:
    entries, inputs = best.entries, best.shrunk.inputs
    cut = [path for path, each in inputs.items() if path in entries and each.before != each.after]
    cut.sort(key=lambda path: -(inputs[path].before.records or 0))
    changes = [f"{os.path.basename(path)}: {change_in(inputs[path], None)}" for path in cut]
    if removed := [os.path.basename(path) for path in inputs if path not in entries]:
        changes.append(f"Removed {some(removed)}")
    first, *others = changes or ["Nothing was cut"]
    echo(f"{first}, in {tries(best.shrunk.tries)}", bold=True)
    for line in others:
        echo(line)
    before = sum(each.bytes_before or 0 for each in inputs.values())
    after = sum(entry.size_bytes or 0 for entry in entries.values())
    echo(f"The inputs took {format_size(before)}, and now take {format_size(after)}.")
    if stop != "done":
        echo(f"Stopped early ({stop}), with the best so far. The same command goes on from here.")
    for verb in ("replay", "pack"):
        echo(f"  {shlex.join(['otel-wf', verb, name])}")
