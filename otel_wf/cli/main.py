"""The ``otel-wf`` command. Each subcommand is the ``command`` of a module that loads when it is used."""

import gc
import io
import sys
from typing import Any

import click

from otel_wf.base.engine import engines, load
from otel_wf.base.errors import UserError
from otel_wf.base.text import for_terminal
from otel_wf.version import __version__

# As --help lists them. Some are an engine's own, and the others are modules here.
_GROUPS = {
    "Record": ("demo", "run", "exec", "import"),
    "Watch": ("runs", "status", "logs", "samples"),
    "Debug a failure": ("why", "incidents", "replay", "shrink", "debug-job", "pack"),
    "Measure and size": ("report", "tasks", "cost", "compare", "sql", "advise", "backtest"),
    "Set up and look after": ("doctor", "routes", "send", "clean"),
}
COMMANDS = tuple(name for names in _GROUPS.values() for name in names)
_COMPLETION = """\b
To complete commands, runs and incidents, add this to ~/.bashrc:
  if command -v otel-wf >/dev/null; then
    eval "$(_OTEL_WF_COMPLETE=bash_source otel-wf)"; compopt -o default otel-wf
  fi
For zsh, use zsh_source and leave out compopt."""
_MODULES = {"import": "import_trace", "exec": "exec_task"}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        own = (engine.commands[cmd_name] for engine in engines().values() if cmd_name in engine.commands)
        command: click.Command = load(next(own, f"otel_wf.cli.{_MODULES.get(cmd_name, cmd_name)}:command"))
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, names in _GROUPS.items():
            commands = ((name, self.get_command(ctx, name)) for name in names)
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(width), each.get_short_help_str(200)) for name, each in commands if each]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(for_terminal(str(error))) from error
        except OSError as error:
            if error.filename is None:
                raise
            raise click.ClickException(for_terminal(f"{error.filename}: {error.strerror}")) from error


@click.group(cls=_Commands, epilog=_COMPLETION, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="otel-wf")
def main() -> None:
    """Traces, resource usage and failure replay for workflows.

    Set OTEL_WF_ENDPOINT=local, or to an OTLP address, and run your workflow as always. TOIL_OTEL_ENDPOINT
    does the same for Toil alone. RUN is a run's ID, a unique prefix of it, or its path, and defaults to the
    latest run in OTEL_WF_DIR (.otel-wf).
    """
    gc.set_threshold(100_000)  # Commands make millions of small objects, and next to no cycles.
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may lack a character of a name.
        sys.stdout.reconfigure(errors="backslashreplace")
