from pathlib import Path

import click

from otel_wf.analysis.prices import load_prices
from otel_wf.base.errors import UserError
from otel_wf.base.settings import read_settings
from otel_wf.cli.common import echo, opened_run, prices_option, run_argument
from otel_wf.recording.folder import find_run
from otel_wf.recording.reader import Recording
from otel_wf.report.html import write_report
from otel_wf.schedulers import largest_node_bytes


@click.command()
@run_argument
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    metavar="FILE",
    help="Where to write it. Default: report-RUN.html.",
)
@click.option(
    "--compare", metavar="RUN", help="Show the changes since this run. Default: the last that passed."
)
@prices_option
def command(run: str | None, output: Path | None, compare: str | None, prices: Path | None) -> None:
    """Write a run, live or finished, as one HTML file that needs no network."""
    with opened_run(run) as recording:
        path = (output or Path(f"report-{recording.folder.path.name}.html")).absolute()
        if not path.parent.is_dir():  # Said now, not after reading a large run.
            raise UserError(f"there is no folder {path.parent}. Make it, or choose another file with -o.")
        earlier = Recording(find_run(read_settings().directory, compare)) if compare else None
        known = load_prices(prices) if prices else None
        write_report(recording, path, prices=known, earlier=earlier, ask=largest_node_bytes)
        echo(str(path))
