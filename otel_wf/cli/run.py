import os
import signal

import click

from otel_wf.base.engine import engines, load
from otel_wf.base.errors import UserError
from otel_wf.base.settings import read_settings, recording_environment
from otel_wf.engines.standalone.ignored_signals import IGNORED_BY_PYTHON, ignored_by_caller

_LAUNCHED = [engine for engine in engines().values() if engine.launcher]


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--endpoint", help="As OTEL_WF_ENDPOINT. Default: that variable, or local.")
@click.argument("words", nargs=-1, required=True, metavar="-- CMD...")
def command(endpoint: str | None, words: tuple[str, ...], **chosen: bool) -> None:
    """Run a workflow recorded, where its engine is not Python, or otel-wf was installed with --target."""
    environment = recording_environment(endpoint)
    settings, program = read_settings(environment), os.path.basename(words[0])
    try:
        for engine in _LAUNCHED if settings.endpoint is not None else ():
            if engine.launcher and (chosen[engine.name] or program in engine.programs):
                from otel_wf.engines.standalone.passthrough import exit_like

                exit_like(load(engine.launcher)(words, settings, environment))
        for number in IGNORED_BY_PYTHON - ignored_by_caller():
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(words[0], words, environment)
    except OSError as error:
        raise UserError(f"cannot run {words[0]}: {error.strerror}") from error


for _engine in _LAUNCHED:
    _programs = " and ".join(_engine.programs)
    _help = f"CMD is a script that starts {_engine.title}. For {_programs} this is the default."
    command.params.append(click.Option([f"--{_engine.name}"], is_flag=True, help=_help))
