from collections import Counter

import click

from otel_wf.analysis.samples import SAMPLES_READS, STATUSES, Sample, Samples
from otel_wf.analysis.summary import Total
from otel_wf.analysis.task_table import task_table
from otel_wf.base.errors import UserError
from otel_wf.base.text import counted, one_line, shortened
from otel_wf.base.units import format_hours
from otel_wf.cli.common import echo, json_option, opened_run, print_json, print_rows, run_argument, warn

_MOST_HINTS = 20


@click.command()
@run_argument
@click.option("--status", "statuses", multiple=True, type=click.Choice(STATUSES, case_sensitive=False))
@click.option("--names", "names_only", is_flag=True, help="Print only the samples' names, one a line.")
@json_option
def command(run: str | None, statuses: tuple[str, ...], names_only: bool, as_json: bool) -> None:
    """List each sample with its status, the step at which it stands, and its core-hours."""
    if names_only and as_json:
        raise UserError("choose one of --names and --json")
    with (
        opened_run(run) as recording,
        task_table([recording], "tasks", "charges", "waits", reads=SAMPLES_READS) as table,
    ):
        found = Samples(table, recording)
        picked = (sample for sample in found if not statuses or sample.status in statuses)
        if as_json:
            print_json(sample._asdict() for sample in picked)
        elif names_only:
            for sample in picked:
                echo(sample.sample.replace("\n", "\\n"))
        elif rows := list(picked):
            _print(rows)
        elif found.count:
            echo(f"No sample of run {recording.info.id} is {' or '.join(statuses)}.")
        if not found.count:
            warn(f"no task of run {recording.info.id} has a label, so it has no samples.")
        if found.failed_outside:
            warn(f"{counted(found.failed_outside, 'task')} of no sample failed or became suspect.")
        hints = [] if as_json or names_only else found.hints
        for hint in hints[:_MOST_HINTS]:
            echo(f"Hint: {hint.text}")
        if more := len(hints[_MOST_HINTS:]):
            echo(f"And {counted(more, 'more hint')}; --json has those of each sample.")


def _print(samples: list[Sample]) -> None:
    rows = [
        {
            "SAMPLE": one_line(each.sample),
            "STATUS": each.status,
            "STEP": shortened(each.step, 60),
            "CAUSE": each.cause,
            "CORE-H": Total(each.core_hours, each.partial).spelt(format_hours),
        }
        for each in samples
    ]
    print_rows(rows, right=["CORE-H"])
    counts = Counter(each.status for each in samples)
    totals = ", ".join(f"{counts[status]:,} {status}" for status in STATUSES if counts[status])
    echo(f"\n{counted(len(samples), 'sample')}: {totals}.")
