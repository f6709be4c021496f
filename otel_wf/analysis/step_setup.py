"""How a step was set up in one run: its requests, places, programs and commands."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from otel_wf.analysis.command_templates import SampledCommand, Templates, add_command, command_changes
from otel_wf.base.units import format_duration, format_size

# By column of the task table, a setting's name and how its value reads. A retry may have been given more.
REQUESTS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "requested_cores": ("requested cores", "{:g}".format),
    "requested_memory_bytes": ("requested memory", format_size),
    "requested_disk_bytes": ("requested disk", format_size),
    "requested_walltime_s": ("requested time", format_duration),
    "requested_accelerators": ("requested accelerators", str),
}
_PLACES = {"partition": "partition", "cpu_model": "CPU model", "container_image": "container image"}
SETTINGS = (*REQUESTS, *_PLACES, "programs")


class StepSetup:
    def __init__(self) -> None:
        self._values: dict[tuple[str, str], set[str]] = defaultdict(set)  # By column and setting.
        self._commands: Templates = {}

    def add_values(self, column: str, values: Iterable[Any]) -> None:
        """Note what tasks had in one of ``SETTINGS``. For a request, pass only first attempts."""
        if column == "requested_accelerators":
            values = (value or "none" for value in values)
        for value in filter(None, values):
            if column == "programs":
                for name, _, fingerprint in (each.rpartition(" ") for each in value):
                    self._values[column, f"binary {name}"].add(fingerprint)
            else:
                setting, spell = REQUESTS.get(column) or (_PLACES[column], str)
                self._values[column, setting].add(spell(value))

    def add_command(self, command: SampledCommand) -> None:
        add_command(self._commands, command)
        self.add_values("container_image", [command.container_image])

    def shared_with(self, earlier: "StepSetup") -> list[str]:
        """Name what both setups have recorded."""
        both = [(column, setting) for column, setting in self._values if (column, setting) in earlier._values]
        kinds = ("requests" if c in REQUESTS else c if c == "programs" else setting for c, setting in both)
        return [*(["commands"] if self._commands.keys() & earlier._commands else []), *dict.fromkeys(kinds)]

    def changes_since(self, earlier: "StepSetup", *, is_whole: bool) -> Iterator[str]:
        changes = command_changes(earlier._commands, self._commands, is_whole=is_whole)
        yield from (f"command {change}" for change in changes)
        for (column, setting), now in self._values.items():
            was = earlier._values.get((column, setting))
            # A request that follows each task's input has many values, and is no setting.
            if was and now - was and (len(was) <= 3 or column not in REQUESTS):
                is_file = column == "programs"
                yield f"{setting} has changed" if is_file else f"{setting}: {_listed(was)} → {_listed(now)}"


def _listed(values: set[str]) -> str:
    return ", ".join(sorted(values)[:3]) + (", …" if len(values) > 3 else "")
