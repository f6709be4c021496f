"""Keeps a program's own ``resource.py`` or ``statistics.py`` apart from the standard modules that we need.

The program must get its own module and we the standard one, whichever of us asks first, but ``sys.modules``
has one place for each name. Nothing here takes effect for a program that has no such module.
"""

import builtins
import os
import sys

from otel_wf.base.after_import import usual_spec

TYPE_CHECKING = False  # The program may have a typing.py too.
if TYPE_CHECKING:
    from typing import Any


def keep_apart() -> None:
    """Make the otel-wf modules that load from now on pass over the program's namesakes of standard ones."""
    archive = "python{}{}.zip".format(*sys.version_info)  # The first entry of the standard library.
    first = next((n for n, entry in enumerate(sys.path) if str(entry).endswith(archive)), 0)
    folders = sys.path[:first]
    names = {name for folder in folders for name in _namesakes_in(folder)}
    if names and not any(isinstance(finder, _Apart) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Apart(folders, names))


def _namesakes_in(folder: str) -> list[str]:
    """A folder of data, or a name that Python has built in or has loaded already, hides nothing."""
    try:
        folder = os.path.abspath(folder)
        names = sys.stdlib_module_names & {entry.removesuffix(".py") for entry in os.listdir(folder)}
    except OSError:
        return []
    specs = (getattr(sys.modules.get(name), "__spec__", None) or usual_spec(name) for name in names)
    return [s.name for s in specs if s and str(s.origin).startswith(os.path.join(folder, s.name))]


class _Apart:
    """Finds our modules, and gives them an ``import`` during which those names mean the standard modules."""

    def __init__(self, folders: list[str], names: set[str]) -> None:
        self._folders, self._names = folders, names
        self._standard: dict[str, Any] = {}
        self._is_importing = False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        spec = usual_spec(name, path, self) if name.startswith("otel_wf.") else None
        if spec is not None:
            spec.loader.create_module = self._create_module
        return spec

    def _create_module(self, spec: "Any") -> "Any":
        module = type(sys)(spec.name)
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": self._import}
        return module

    def _import(self, *arguments: "Any") -> "Any":
        if self._is_importing:
            return builtins.__import__(*arguments)
        self._is_importing, path, own = True, sys.path, self._exchange(self._standard)
        sys.path = sorted(path, key=self._folders.__contains__)
        try:
            return builtins.__import__(*arguments)
        finally:
            sys.path, self._standard, self._is_importing = path, self._exchange(own), False

    def _exchange(self, modules: "dict[str, Any]") -> "dict[str, Any]":
        """Put ``modules`` under the shared names, and return the ones that were there."""
        names = [name for name in list(sys.modules) if name.partition(".")[0] in self._names]
        taken = {name: sys.modules.pop(name) for name in names}
        sys.modules.update(modules)
        return taken
