"""Rewrites what the host's shell reads: arguments, variables and scripts."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from otel_wf.replay.rewriting import ROOT, PathMap, needs_no_quoting
from otel_wf.shell import command_line
from otel_wf.shell.followed_paths import FollowedPaths
from otel_wf.shell.launch import Launch
from otel_wf.shell.named_paths import SYSTEM_FOLDERS, is_projects_variable, is_within

_USE = r"""(?<![\w./~}\\\0])(?:~(?![\w+-])|\$(\w+)|\$\{(\w+)\})(?=("?[\w./+*$-]*))"""


class HostText:
    """Moves saved paths into the mirror, with the command's folder, those below it, and those it enters."""

    def __init__(
        self,
        launches: Sequence[Launch],
        all_followed: Sequence[FollowedPaths],
        files: set[str],
        trees: set[str],
    ) -> None:
        self._values: dict[str, set[str]] = {}
        self._kept: set[str] = set()  # Variables that hold the recorded value, or the caller's, in a replay.
        bases: set[str] = set()
        for launch, followed in zip(launches, all_followed, strict=True):
            inherited = {name: [value] for name, value in launch.environment.items()}
            for name, values in (*inherited.items(), *followed.assigned.items()):
                self._values.setdefault(name, set()).update(values)
                if is_projects_variable(name):
                    own = {
                        os.path.normpath(value) for value in values if is_within(value, launch.cwd)
                    } - files
                    bases.update(base for base in own if any(is_within(p, base) for p in files | trees))
                elif name not in followed.assigned:
                    self._kept.add(name)
            bases.update((launch.cwd, *followed.entered))
        self.bases = {base for base in bases if base != "/" and not (base + "/").startswith(SYSTEM_FOLDERS)}
        self.saved = PathMap(files, trees)
        self.paths = PathMap(files, trees, bases=self.bases)

    def argument(self, text: str, launch: Launch) -> str:
        is_script = text == command_line.script_of(command_line.unwrapped(launch.argv))
        return self.script(text) if is_script else self.paths.rewrite(text)

    def variable(self, name: str, value: str) -> str:
        return (self.paths if is_projects_variable(name) else self.saved).rewrite(value)

    def script(self, text: str) -> str:
        return self.paths.rewrite(re.sub(_USE, self._at_use, text))

    def script_file(self, text: str) -> str:
        return "\n".join(line if line.startswith("#") else self.script(line) for line in text.split("\n"))

    def left_in(self, texts: Iterable[str]) -> Iterator[str]:
        """Yield the absolute paths that rewritten text still leads to, by itself or through a variable."""
        for text in texts:
            yield from re.findall(r"""(?<![^\s'"=,:;<>(])/(?!/)[^\s'"=,:;<>()|&$`*\0]+""", text)
            for use in re.finditer(_USE, text):
                if (value := self._staying_value(use)) and ":" not in value:
                    yield value + re.sub(r'"|[$*].*', "", use[3])

    def _at_use(self, use: re.Match[str]) -> str:
        """Rewrite one use of a variable such as HOME, which leads to too much else to be moved itself."""
        value = self._staying_value(use)
        if value and needs_no_quoting(value) and self.paths.moves(value + use[3].replace('"', "")):
            return ROOT + value
        return use[0]

    def _staying_value(self, use: re.Match[str]) -> str | None:
        name = use[1] or use[2] or "HOME"
        values = self._values.get(name, set())
        if name == "PWD" or len(values) != 1 or not (value := min(values)).startswith("/"):
            return None
        return value.rstrip("/") if name in self._kept or not self.paths.moves(value) else None
