"""Patches other packages' functions so that a fault in a hook cannot reach the caller.

A hook is a generator. What precedes its ``yield`` runs before the original function and what follows
runs after it, each under the guard. A hook that returns without yielding has no interest in the call.
"""

import sys
from collections.abc import Callable, Iterator
from functools import update_wrapper, wraps
from importlib import import_module
from types import FunctionType
from typing import Any, NamedTuple

from otel_wf.base.after_import import after_import
from otel_wf.base.guard import guard, warn_once
from otel_wf.base.threads import no_fork


class Seam(NamedTuple):
    module: str
    target: str  # "function" or "Class.method"
    hook: str  # "module:function", imported on the first call so that unused hooks cost nothing
    purpose: str  # What is lost without it.
    optional: bool = False  # Only some supported versions have it.
    per_object: bool = False  # Subclasses or instances define it anew, so a hook gives ``patch_object`` each.


class Call:
    """One call of a patched function. A hook may change its arguments and its result."""

    __slots__ = ("answered", "args", "error", "instance", "kwargs", "original", "result")

    def __init__(
        self, original: Callable[..., Any], instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.original = original
        self.instance = instance
        self.args = args
        self.kwargs = kwargs
        self.result: Any = None
        self.error: BaseException | None = None
        self.answered = False

    def argument(self, name: str, default: Any = None) -> Any:
        """Give an argument, whether it was passed by position or by name."""
        if name in self.kwargs:
            return self.kwargs[name]
        position = self._position(name)
        return default if position is None else self.args[position]

    def replace(self, name: str, value: Any) -> None:
        """Change an argument that was passed. Another package's ``*args`` may hide it, which is an error."""
        if name in self.kwargs:
            self.kwargs = {**self.kwargs, name: value}
        elif (position := self._position(name)) is not None:
            self.args = (*self.args[:position], value, *self.args[position + 1 :])
        else:
            raise LookupError(f"{self.original.__qualname__} was given no argument named {name}")

    def answer(self, result: Any) -> None:
        """Return ``result`` without calling the original."""
        self.result, self.answered = result, True

    def _position(self, name: str) -> int | None:
        function: Any = self.original
        bound = 0
        while hasattr(function, "__wrapped__") or hasattr(function, "__func__"):
            bound |= hasattr(function, "__func__")
            function = getattr(function, "__func__", None) or function.__wrapped__
        names = function.__code__.co_varnames[bound : function.__code__.co_argcount]
        return names.index(name) if name in names[: len(self.args)] else None


Function = Callable[..., Any]
# Called with the original, bound if it is a method; its instance; and the arguments.
Around = Callable[[Function, Any, tuple[Any, ...], dict[str, Any]], Any]
Steps = Iterator[None]
Hook = Callable[[Call], Steps | None]


class Patches:
    """A table of seams, applied as each module is imported and undone together."""

    def __init__(self, seams: tuple[Seam, ...]) -> None:
        self.seams = seams
        self._wanted = False
        self._undo: dict[Seam, tuple[Any, str, Any, Any]] = {}

    def apply(self) -> None:
        self._wanted = True
        for name in dict.fromkeys(seam.module for seam in self.seams if not seam.per_object):
            after_import(name, self._patch_module)

    def undo(self) -> None:
        self._wanted = False
        for owner, name, original, wrapper in reversed(self._undo.values()):
            if vars(owner).get(name) is not wrapper:
                continue  # Wrapped again by someone else. Ours stays in the chain and does nothing.
            if original is None:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
        self._undo.clear()

    def _patch_module(self, module: str) -> None:
        for seam in self.seams:
            if self._wanted and seam.module == module and not seam.per_object and seam not in self._undo:
                with guard(f"patching {seam.target}"):
                    self._patch(seam)

    def _patch(self, seam: Seam) -> None:
        found = locate(seam)
        if found is None:
            _warn_of_missing(seam)
            return
        owner, name = found
        original = vars(owner).get(name)  # None where a class inherits it.

        def wrapper(wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if not self._wanted:
                return wrapped(*args, **kwargs)
            return call_through(seam.hook, Call(wrapped, instance, args, kwargs))

        function = next(vars(each)[name] for each in getattr(owner, "__mro__", [owner]) if name in vars(each))
        patched = stand_in(function, wrapper, seam.module, seam.target, is_method=isinstance(owner, type))
        setattr(owner, name, patched)
        self._undo[seam] = (owner, name, original, patched)


def patch_object(instance: object, seam: Seam) -> None:
    """Patch a method of one object, for as long as that lives."""
    method = seam.target.rpartition(".")[2]
    original = getattr(instance, method, None)
    if original is None:
        return _warn_of_missing(seam)

    @wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return call_through(seam.hook, Call(original, instance, args, kwargs))

    return setattr(instance, method, patched)


def _warn_of_missing(seam: Seam) -> None:
    if not seam.optional:
        warn_once(
            seam.purpose, f"{seam.module} has no {seam.target} in this version, so we lack: {seam.purpose}"
        )


def locate(seam: Seam) -> tuple[Any, str] | None:
    """Find the object that holds a seam and the attribute's name. The seam's module must be imported."""
    owner: Any = sys.modules[seam.module]
    *path, name = seam.target.split(".")
    for part in path:
        owner = getattr(owner, part, None)
    return (owner, name) if owner is not None and hasattr(owner, name) else None


_hooks: dict[str, Hook] = {}


def load_hook(name: str) -> Hook:
    if name not in _hooks:
        module, function = name.split(":")
        with no_fork:
            _hooks[name] = getattr(import_module(module), function)
    return _hooks[name]


def call_through(hook: str, call: Call) -> Any:
    """Call the original between the two halves of the hook."""
    steps = None
    with guard(hook):
        started = load_hook(hook)(call)
        if started is not None and next(started, True) is None:
            steps = started
    try:
        if not call.answered:
            call.result = call.original(*call.args, **call.kwargs)
    except BaseException as error:
        call.error = error
        raise
    finally:
        if steps is not None:
            with guard(hook):
                next(steps, None)
        call.error = None  # The traceback holds this frame, and a cycle would delay the job's clean-up.
    return call.result


def stand_in(original: Function, around: Around, module: str, target: str, *, is_method: bool) -> Function:
    """Wrap a function. wrapt was slow to import, and its wrappers cannot be pickled for ``pool.map``."""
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

    patched = update_wrapper(method if is_method else function, original)
    patched.__module__, patched.__qualname__ = module, target  # Where pickle will look for it.
    return patched


class _BuiltIn:
    """Unlike a function it does not become a method in a class, and it equals its original in a set."""

    def __init__(self, original: Function, around: Around, address: str) -> None:
        update_wrapper(self, original)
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
