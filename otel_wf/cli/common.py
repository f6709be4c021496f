"""Arguments and output that the commands share."""

import json
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import click
from rich.cells import cell_len

from otel_wf.base.settings import read_settings
from otel_wf.base.text import for_terminal, one_line
from otel_wf.base.units import NS_PER_S, format_hours, lower_bound
from otel_wf.cli.completion import RUN
from otel_wf.recording.folder import find_run
from otel_wf.recording.reader import Recording
from otel_wf.schedulers.orphans import ask_about_orphans

if TYPE_CHECKING:
    from otel_wf.analysis.prices import Prices

run_argument = click.argument("run", required=False, type=RUN)
runs_argument = click.argument("runs", nargs=-1, metavar="[RUN]...", type=RUN)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print a list of objects and nothing else."
)


prices_option = click.option(
    "--prices",
    type=click.Path(dir_okay=False, path_type=Path),
    envvar="OTEL_WF_PRICES",
    metavar="FILE",
    help="A TOML file of prices by partition. Default: OTEL_WF_PRICES.",
)


def prices_of(path: Path | None) -> "Prices | None":
    from otel_wf.analysis.prices import load_prices

    return load_prices(path.expanduser()) if path else None


@contextmanager
def opened_run(run: str | None) -> Iterator[Recording]:
    """Open the run that the user named. Damage met in reading it is reported afterwards, on stderr."""
    recording = Recording(find_run(read_settings().directory, run), ask_about_orphans)
    yield recording
    for warning in recording.warnings():
        warn(warning)


def opened_runs(runs: Iterable[str | None]) -> Iterator[Recording]:
    """Open each run once, however often and by whatever names it was given."""
    read = set()
    for run in runs:
        with opened_run(run) as recording:
            if (place := recording.folder.path.resolve()) not in read:
                read.add(place)
                yield recording


def echo(text: str = "", *, bold: bool = False) -> None:
    click.secho(for_terminal(text), bold=bold or None)


def warn(text: str) -> None:
    click.echo(for_terminal(f"note: {text}"), err=True)


def print_json(rows: Iterable[Mapping[str, object]]) -> None:
    """Print a list with one object a line, so that a large one streams and can be searched."""
    opening = "["
    for row in rows:
        sys.stdout.write(f"{opening}\n{json.dumps(row)}")
        opening = ","
    sys.stdout.write("[]\n" if opening == "[" else "\n]\n")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[str] = ()) -> None:
    """Aligned columns, those named in ``right`` to the right. On a terminal the last is cut to fit."""
    lines, widths = [], [0] * len(headers)
    for cells in chain([headers], rows):
        row = [one_line(cell, 2000) for cell in cells]
        widths = list(map(max, widths, map(cell_len, row)))
        lines.append("\0".join(row))  # A list for each of a million rows would take a gigabyte.
    room = shutil.get_terminal_size().columns - sum(widths[:-1]) - 2 * len(widths[:-1])
    for number, line in enumerate(lines):
        row = line.split("\0")
        if sys.stdout.isatty():
            row[-1] = one_line(row[-1], max(room, 30))
        padded = []
        for header, cell, width in zip(headers, row, widths, strict=True):
            gap = " " * (width - cell_len(cell))
            padded.append(gap + cell if header in right else cell + gap)
        click.secho("  ".join(padded).rstrip(), bold=number == 0 or None)


def local_time(time_ns: int) -> str:
    return datetime.fromtimestamp(time_ns / NS_PER_S).strftime("%Y-%m-%d %H:%M:%S")


def print_filled(
    headers: Sequence[str], rows: Sequence[Sequence[str | None]], right: Collection[str]
) -> None:
    """Print a table with a dash for None, and leave out the columns that have nothing else."""
    used = [index for index in range(len(headers)) if any(row[index] is not None for row in rows)]
    print_table([headers[i] for i in used], ([row[i] or "-" for i in used] for row in rows), right)


def bounded(value: float | None, at_least: bool, spell: Callable[[float], str] = format_hours) -> str | None:
    """Spell a figure, with ≥ before one that is a lower bound. None stays None."""
    return None if value is None else lower_bound(spell(value)) if at_least else spell(value)
