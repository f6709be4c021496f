import click

from otel_wf.engines.standalone.command import checked_options, run_as_task
from otel_wf.engines.standalone.run import RUN_VARIABLE


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--name", "step", metavar="STEP", help="The step's name. Default: the program's.")
@click.option("--label", help="Tells this task from the step's others. Default: Slurm's array index.")
@click.option(
    "--run",
    envvar=RUN_VARIABLE,
    metavar="NAME",
    help=f"The run to make or join. Default: {RUN_VARIABLE}, else the Slurm job or array, else a new one.",
)
@click.option(
    "--input", "inputs", multiple=True, metavar="PATH", help="A file or folder that it reads. Repeatable."
)
@click.option("--cores", type=float, metavar="N", help="What was requested.")
@click.option("--memory", metavar="SIZE", help="What was requested, such as 8G. Both default to Slurm's.")
@click.argument("words", nargs=-1, required=True, metavar="-- CMD...")
def command(
    step: str | None,
    label: str | None,
    run: str | None,
    inputs: tuple[str, ...],
    cores: float | None,
    memory: str | None,
    words: tuple[str, ...],
) -> None:
    """Run any command as a task, and end as it ends."""
    run, request = checked_options(run, cores, memory)
    run_as_task(words, step, label, run, inputs, request)
