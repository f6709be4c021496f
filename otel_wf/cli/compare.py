import click

from otel_wf.analysis.changes import invocation_changes
from otel_wf.analysis.comparison import Change, StepComparison, compare
from otel_wf.base.errors import UserError
from otel_wf.base.short_names import shortened_apart
from otel_wf.base.text import one_line
from otel_wf.base.units import format_duration, format_size
from otel_wf.cli.common import Row, echo, json_option, opened_run, print_json, print_rows
from otel_wf.cli.completion import RUN

_HEADINGS = {"duration": "TIME", "cpu": "CPU", "memory": "MEMORY", "input": "INPUT"}
_UNITS = {"duration": "s", "cpu": "s", "memory": "bytes", "input": "bytes"}


@click.command()
@click.argument("a", type=RUN)
@click.argument("b", type=RUN)
@json_option
def command(a: str, b: str, as_json: bool) -> None:
    """Show how each step of run B differs from run A, and what else has changed."""
    with opened_run(a) as before, opened_run(b) as after:
        steps, ran = compare(before, after), invocation_changes(before.invocation(), after.invocation())
        if as_json:
            print_json({**_as_object(step), "run_differences": ran} for step in steps)
            return
        if not steps:
            raise UserError("no task has ended in either run, so there is nothing to compare.")
        for name, run in (("A", before), ("B", after)):
            echo(f"{name}: {one_line(run.info.workflow)} ({one_line(run.info.id)})")
        echo()
        labels = shortened_apart((step.step for step in steps), 60)
        print_rows([_row(labels[step.step], step) for step in steps], right=("TASKS", "FAILED"))
        is_flagged = any(step.flags for step in steps)
        meaning = "* marks what stands out" if is_flagged else "Nothing stands out"
        echo(f"\nMedians of the tasks that succeeded. {meaning} from its step's own spread.")
        for title, lines in [("What was run", ran), *((step.step, step.differences) for step in steps)]:
            if lines:
                echo(f"\n{one_line(title)}", bold=True)
            for line in lines:
                echo(f"  {one_line(line, 400)}")


def _row(label: str, step: StepComparison) -> Row:
    failed = "{:,} → {:,}".format(*step.failures) + (" *" if "failures" in step.flags else "")
    changes = {_HEADINGS[name]: _in_words(change, _UNITS[name]) for name, change in step.changes.items()}
    return {"STEP": label, "TASKS": "{:,} → {:,}".format(*step.tasks), "FAILED": failed, **changes}


def _in_words(change: Change, unit: str) -> str | None:
    if change.before is None and change.after is None:
        return None
    spell = format_duration if unit == "s" else format_size
    text = " → ".join("-" if value is None else spell(value) for value in change[:2])
    return text + (f" {change.ratio:.2f}x" if change.ratio else "") + (" *" if change.stands_out else "")


def _as_object(step: StepComparison) -> dict[str, object]:
    row: dict[str, object] = {"step": step.step, "flagged": bool(step.flags), "flags": step.flags}
    for name, (a, b) in (("tasks", step.tasks), ("failures", step.failures)):
        row.update({f"{name}_a": a, f"{name}_b": b})
    for name, change in step.changes.items():
        row[f"{name}_ratio"] = change.ratio
        row.update({f"{name}_{_UNITS[name]}_a": change.before, f"{name}_{_UNITS[name]}_b": change.after})
    return {**row, "differences": step.differences}
