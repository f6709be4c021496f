import click

from otel_wf.analysis.run_list import RunRow
from otel_wf.analysis.task_table import task_table
from otel_wf.analysis.user_query import answer
from otel_wf.base.settings import read_settings
from otel_wf.cli.common import json_option, print_json, print_table, warn
from otel_wf.cli.runs import readable_runs


@click.command()
@click.argument("query")
@json_option
def command(query: str, as_json: bool) -> None:
    """Answer one SELECT, in DuckDB's SQL, over the views tasks and runs of every run.

    Their columns are the fields of `tasks --json` and `runs --json`, with `run` added. For example:
    otel-wf sql "select step, max(peak_memory_bytes) from tasks group by step"
    """
    recordings = list(readable_runs(directory := read_settings().directory))
    if not recordings:
        warn(f"there are no runs in {directory}.")
    with task_table(recordings, "tasks") as table:
        names, numeric, rows = answer(table, map(RunRow.of, recordings), query)
        if as_json:
            print_json(dict(zip(names, row, strict=True)) for row in rows)
        else:
            print_table(names, (list(map(_readable, row)) for row in rows), numeric)
    for recording in recordings:
        for warning in recording.warnings():
            warn(f"run {recording.info.id}: {warning}")


def _readable(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.6g}" if abs(cell) < 1000 else f"{cell:.2f}".removesuffix(".00")
    return "-" if cell is None else str(cell).lower() if isinstance(cell, bool) else str(cell)
