import click

from otel_wf.analysis.backtest import PASSED, SizedStep, backtest, by_step, learn_history
from otel_wf.analysis.sizer import Sizer
from otel_wf.analysis.sizing import SIZING_READS
from otel_wf.analysis.task_table import task_table
from otel_wf.base.errors import UserError
from otel_wf.base.text import counted, shortened
from otel_wf.base.units import format_gb_hours, format_size
from otel_wf.cli.common import Row, echo, json_option, opened_run, opened_runs, print_json, print_rows
from otel_wf.cli.completion import RUN


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]", type=RUN)
@click.option("--history", multiple=True, metavar="RUN...", help="Earlier runs to learn from first.")
@click.option(
    "--frozen", is_flag=True, help="Learn only from the history, not from this run's finished tasks."
)
@json_option
def command(runs: tuple[str, ...], history: tuple[str, ...], frozen: bool, as_json: bool) -> None:
    """Replay a run's memory requests as OTEL_WF_SIZING=auto would have made them."""
    if runs[1:] and not history:
        raise UserError("give one run, and earlier ones after --history")
    if frozen and not history:
        raise UserError("--frozen learns only from earlier runs. Name them with --history.")
    with opened_run(runs[0] if runs else None) as recording:
        sizer = Sizer(recording.info.engine)
        for earlier in opened_runs((*history, *runs[1:])):
            if earlier.folder.path.resolve() == recording.folder.path.resolve():
                raise UserError(
                    f"{earlier.info.id} is the run to be replayed, so it cannot be its own history"
                )
            with task_table([earlier], "tasks", reads=SIZING_READS) as table:
                learn_history(sizer, table)
        with task_table([recording], "tasks", reads=PASSED) as table:
            tasks = backtest(table, sizer, frozen=frozen)
            if as_json:
                print_json(task._asdict() for task in tasks)
            else:
                _print(*by_step(table, tasks))


def _print(steps: list[SizedStep], left_out: int) -> None:
    if not steps[-1].tasks:
        raise UserError("no task of that run has succeeded with a peak, a duration and anything to ask for")
    print_rows(rows := list(map(_row, steps)), right=rows[0].keys() - {"STEP"})
    echo("\nRequests are medians. USED is a share of the memory-time held; a failed try is wasted whole.")
    if left_out:
        echo(
            f"Left out: {counted(left_out, 'task')} with no peak, no duration, or nothing declared or learnt."
        )


def _row(step: SizedStep) -> Row:
    requests = {"DECLARED": step.declared_bytes, "WOULD ASK": step.first_request_bytes}
    shares = {"USED": step.used_share, "AS DECLARED": step.declared_used_share}
    return {
        "STEP": shortened(step.step or "All", 60),
        "TASKS": f"{step.tasks:,}",
        **{name: format_size(size) if size and step.step else None for name, size in requests.items()},
        "RETRIES": f"{step.retries:,}",
        "GB-H WASTED": format_gb_hours(step.wasted_byte_s),
        **{name: None if share is None else f"{share:.1%}" for name, share in shares.items()},
    }
