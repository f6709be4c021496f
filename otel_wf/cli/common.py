"""Arguments and output that the commands share."""

import json
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import chain
from pathlib import Path

import click
from rich.cells import cell_len

from otel_wf.base.settings import read_settings
from otel_wf.base.text import for_terminal, one_line
from otel_wf.base.units import NS_PER_S
from otel_wf.cli.completion import RUN
from otel_wf.recording.folder import find_run
from otel_wf.recording.reader import Recording
from otel_wf.schedulers.orphans import ask_about_orphans

Row = Mapping[str, str | None]  # A table's cells, by heading.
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


def table_lines(
    headers: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[str]
) -> Iterator[str]:
    """Align columns, those named in ``right`` to the right. On a terminal the last is cut to fit."""
    lines, widths = [], [0] * len(headers)
    for cells in chain([headers], rows):
        row = [one_line(cell, 2000) for cell in cells]
        widths = list(map(max, widths, map(cell_len, row)))
        lines.append("\0".join(row))  # A list for each of a million rows would take a gigabyte.
    room, is_cut = shutil.get_terminal_size().columns - sum(w + 2 for w in widths[:-1]), sys.stdout.isatty()
    for line in lines:
        row, padded = line.split("\0"), []
        row[-1] = one_line(row[-1], max(room, 30)) if is_cut else row[-1]
        for header, cell, width in zip(headers, row, widths, strict=True):
            gap = " " * (width - cell_len(cell))
            padded.append(gap + cell if header in right else cell + gap)
        yield "  ".join(padded).rstrip()


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[str] = ()) -> None:
    for number, line in enumerate(table_lines(headers, rows, right)):
        click.secho(line, bold=number == 0 or None)


def print_rows(rows: Sequence[Row], right: Collection[str]) -> None:
    """Print a table with a dash for None, and leave out the columns that have nothing else."""
    used = [heading for heading in rows[0] if any(row[heading] is not None for row in rows)]
    print_table(used, ([row[heading] or "-" for heading in used] for row in rows), right)


def first_few(names: Sequence[str], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(one_line, names[:most])) + more


def local_time(time_ns: int) -> str:
    return datetime.fromtimestamp(time_ns / NS_PER_S).strftime("%Y-%m-%d %H:%M:%S")
