"""What a shell may complete where a command takes a run or an incident."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from otel_wf.base.errors import UserError
from otel_wf.base.settings import read_settings
from otel_wf.recording.folder import RunFolder, list_runs


class _Recorded(click.types.StringParamType):
    """Completes to the name of a folder in the recording, or else to a path."""

    def __init__(self, folders_of: Callable[[RunFolder], Iterable[Path]]) -> None:
        self._folders_of = folders_of

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        names: list[str] = []
        with suppress(UserError, OSError):
            runs = list_runs(read_settings().directory)
            names = [folder.name for run in runs for folder in self._folders_of(run)]
        found = [CompletionItem(name) for name in names if name.startswith(incomplete)]
        return found or [CompletionItem(incomplete, type="file")]


RUN = _Recorded(lambda run: [run.path])
INCIDENT = _Recorded(lambda run: run.incidents.glob("[!.]*"))
