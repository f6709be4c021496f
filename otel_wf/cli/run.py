import os
import signal
from pathlib import Path

import click

import otel_wf
from otel_wf.base.errors import UserError
from otel_wf.base.settings import ENDPOINT_VARIABLES, LOCAL, read_settings
from otel_wf.engines.standalone.ignored_signals import IGNORED_BY_PYTHON, ignored_by_caller


def recording_environment(endpoint: str | None = None) -> dict[str, str]:
    """This environment, changed so that every Python started in it is instrumented."""
    environment = dict(os.environ)
    if endpoint or not any(environment.get(name, "").strip() for name in ENDPOINT_VARIABLES):
        environment.update(dict.fromkeys(ENDPOINT_VARIABLES, endpoint or LOCAL))
    bootstrap = str(Path(otel_wf.__file__).parent / "bootstrap")
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, (bootstrap, environment.get("PYTHONPATH"))))
    return environment


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--endpoint", help="As TOIL_OTEL_ENDPOINT. Default: that variable, or local.")
@click.option(
    "--crew", is_flag=True, help="CMD is a script that starts R. For R and Rscript this is the default."
)
@click.argument("words", nargs=-1, required=True, metavar="-- CMD...")
def command(endpoint: str | None, crew: bool, words: tuple[str, ...]) -> None:
    """Run a workflow recorded: R's crew and targets, or Toil where otel-wf was installed with --target."""
    environment = recording_environment(endpoint)
    settings = read_settings(environment)
    try:
        if (crew or os.path.basename(words[0]) in ("R", "Rscript")) and settings.endpoint is not None:
            from otel_wf.engines.crew.leader import run_r
            from otel_wf.engines.standalone.passthrough import exit_like

            exit_like(run_r(words, settings, environment))
        for number in IGNORED_BY_PYTHON - ignored_by_caller():
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(words[0], words, environment)
    except OSError as error:
        raise UserError(f"cannot run {words[0]}: {error.strerror}") from error
