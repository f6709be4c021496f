"""Stand-ins for patched functions.

wrapt makes such, but importing it was a fifth of what otel-wf cost each worker, and its wrappers refuse to be
pickled, as a job does in ``pool.map(os.remove, paths)``.
"""

import functools
from collections.abc import Callable
from types import FunctionType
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
