"""Our one place in Python's import system. It calls a function when a module has been imported.

With an endpoint set, every Python start loads this module, so it imports nothing that Python has not.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def usual_spec(name: str, path: "Any" = None, asking: object = None) -> "Any":
    """Find a module as Python would without the finder that is ``asking``."""
    others = (finder for finder in sys.meta_path if finder is not asking and hasattr(finder, "find_spec"))
    return next(filter(None, (finder.find_spec(name, path) for finder in others)), None)


class _Finder:
    def __init__(self) -> None:
        self.callbacks: dict[str, list[Callable[[str], None]]] = {}

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in self.callbacks:
            return None
        spec = usual_spec(name, path, self)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self.callbacks[name])
        return spec


class _Loader:
    def __init__(self, loader: "Any", callbacks: "list[Callable[[str], None]]") -> None:
        self._loader, self._callbacks = loader, callbacks

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        if module.__spec__ is not None and module.__spec__.loader is self:
            module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for callback in self._callbacks:
            callback(module.__name__)


_finder = _Finder()


def after_import(name: str, callback: "Callable[[str], None]") -> None:
    """Call ``callback`` with the module's name, now if it is imported already, and else once it is."""
    if name in sys.modules:
        return callback(name)
    if callback not in _finder.callbacks.setdefault(name, []):
        _finder.callbacks[name].append(callback)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    return None
