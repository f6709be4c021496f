from collections import defaultdict
from collections.abc import Sequence
from statistics import median

import click

from otel_wf.analysis.backtest import Outcome, backtest
from otel_wf.analysis.sizer import Sizer
from otel_wf.base.errors import UserError
from otel_wf.base.text import counted, shortened
from otel_wf.base.units import format_gb_hours, format_size
from otel_wf.cli.common import echo, json_option, opened_run, opened_runs, print_filled, print_json
from otel_wf.recording.records import TaskRecord

_HEADINGS = ("STEP", "TASKS", "DECLARED", "WOULD ASK", "RETRIES", "GB-H WASTED", "USED", "AS DECLARED")


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]")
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
            sizer.learn_run(map(TaskRecord.of, earlier.task_spans()))
        outcomes = backtest(map(TaskRecord.of, recording.task_spans()), sizer, frozen=frozen)
        if as_json:
            print_json(outcome._asdict() for outcome in outcomes)
        else:
            _print(list(outcomes))


def _print(outcomes: list[Outcome]) -> None:
    steps: dict[str, list[Outcome]] = defaultdict(list)
    for outcome in (each for each in outcomes if each.wasted_byte_s is not None):
        steps[outcome.step].append(outcome)
    scored = [outcome for each in steps.values() for outcome in each]
    if not scored:
        raise UserError("no task of that run has succeeded with a peak, a duration and anything to ask for")
    total = _row("All", scored)
    total[2:4] = None, None
    print_filled(_HEADINGS, [*(_row(step, each) for step, each in steps.items()), total], _HEADINGS[1:])
    echo("\nRequests are medians. USED is a share of the memory-time held; a failed try is wasted whole.")
    if left_out := len(outcomes) - len(scored):
        echo(
            f"Left out: {counted(left_out, 'task')} with no peak, no duration, or nothing declared or learnt."
        )


def _row(name: str, outcomes: Sequence[Outcome]) -> list[str | None]:
    def used(wastes: Sequence[float | None]) -> str | None:
        pairs = [(o.used_byte_s or 0, w) for o, w in zip(outcomes, wastes, strict=True) if w is not None]
        held = sum(map(sum, pairs))
        return f"{sum(pair[0] for pair in pairs) / held:.1%}" if held else None

    declared = [each.declared_bytes for each in outcomes if each.declared_bytes]
    return [
        shortened(name, 60),
        f"{len(outcomes):,}",
        format_size(median(declared)) if declared else None,
        format_size(median(each.first_request_bytes or 0 for each in outcomes)),
        f"{sum(each.retries or 0 for each in outcomes):,}",
        format_gb_hours(sum(each.wasted_byte_s or 0 for each in outcomes)),
        used([each.wasted_byte_s for each in outcomes]),
        used([each.declared_wasted_byte_s for each in outcomes]),
    ]
