from typing import Any

import click

from otel_wf.engines.standalone.command import OPTIONS, checked_options, run_as_task


@click.command(
    context_settings={"allow_interspersed_args": False},
    params=[click.Option([f"--{name}"], **how) for name, how in OPTIONS.items()],
)
@click.argument("words", nargs=-1, required=True, metavar="-- CMD...")
def command(words: tuple[str, ...], **given: Any) -> None:
    """Run any command as a task, and end as it ends."""
    run_as_task(words, given, *checked_options(given))
