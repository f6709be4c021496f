import os
import signal
from pathlib import Path

import click

import otel_wf
from otel_wf.errors import UserError
from otel_wf.settings import ENDPOINT_VARIABLES, LOCAL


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
@click.argument("words", nargs=-1, required=True, metavar="-- CMD...")
def command(endpoint: str | None, words: tuple[str, ...]) -> None:
    """Run a workflow recorded, also where otel-wf was installed with pip --target."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(words[0], words, recording_environment(endpoint))
    except OSError as error:
        raise UserError(f"cannot run {words[0]}: {error.strerror}") from error
