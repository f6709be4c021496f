"""Stand-ins for patched functions, and a way to act when a module has been imported.

wrapt does both, but importing it was a fifth of what otel-wf cost each worker, and its wrappers refuse to be
pickled, as a job does in ``pool.map(os.remove, paths)``.
"""

import functools
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

Function = Callable[..., Any]
# Called with the original, bound if it is a method; its instance; and the arguments.
Around = Callable[[Function, Any, tuple[Any, ...], dict[str, Any]], Any]


def stand_in(original: Function, around: Around, module: str, target: str, *, is_method: bool) -> Function:
    if isinstance(original, staticmethod):
        return staticmethod(stand_in(original.__func__, around, module, target, is_method=False))
    if not isinstance(original, FunctionType):
        if is_method:
            raise TypeError(f"{target} is not a plain method")
        return _BuiltIn(original, around, f"{module}:{target}")

    def method(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return around(original.__get__(self), self, args, kwargs)

    def function(*args: Any, **kwargs: Any) -> Any:
        return around(original, None, args, kwargs)

    patched = functools.update_wrapper(method if is_method else function, original)
    patched.__module__, patched.__qualname__ = module, target  # Where pickle will look for it.
    return patched


class _BuiltIn:
    """Unlike a function it does not become a method in a class, and it equals its original in a set."""

    def __init__(self, original: Function, around: Around, address: str) -> None:
        functools.update_wrapper(self, original)
        self._original, self._around, self._address = original, around, address

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._around(self._original, None, args, kwargs)

    def __eq__(self, other: object) -> bool:
        return other is self or self._original == other

    def __hash__(self) -> int:
        return hash(self._original)

    def __reduce__(self) -> tuple[Function, tuple[str]]:
        from pkgutil import resolve_name

        return resolve_name, (self._address,)


class _Finder:
    def __init__(self) -> None:
        self.callbacks: dict[str, list[Callable[[str], None]]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.callbacks:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self.callbacks[name])
        return spec


class _Loader:
    def __init__(self, loader: Any, callbacks: list[Callable[[str], None]]) -> None:
        self._loader, self._callbacks = loader, callbacks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        spec: Any = module.__spec__
        if spec is not None and spec.loader is self:
            spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for callback in self._callbacks:
            callback(module.__name__)


_finder = _Finder()


def after_import(name: str, callback: Callable[[str], None]) -> None:
    _finder.callbacks.setdefault(name, []).append(callback)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
