"""Imports our modules from one file, since finding and reading each was much of what a short job paid.

``bundling`` makes that file from the ordinary source. A module whose source has changed since, or that the
file lacks, is imported in the usual way.
"""

import marshal
import os
import sys
from _collections import _tuplegetter  # type: ignore[import-not-found]
from importlib.machinery import ModuleSpec, SourceFileLoader

from otel_wf.base.after_import import import_from

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PACKAGE = os.path.dirname(os.path.dirname(__file__))
# By a module's name: its source's path in the package, that file's stamp, and its marshalled code.
Contents = dict[str, tuple[str, tuple[int, ...], bytes]]


def bundle_path(name: str) -> str:
    return f"{PACKAGE}/__pycache__/{name}.{sys.implementation.cache_tag}.bundle"


def stamp_of(source: str) -> tuple[int, ...]:
    try:
        status = os.stat(f"{PACKAGE}/{source}")
    except OSError:
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_bundle(name: str) -> Contents:
    """Give nothing for a file that is missing or damaged, or that another user may have written."""
    try:
        with open(bundle_path(name), "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            if status.st_mode & 0o022 or status.st_uid not in (os.geteuid(), os.stat(__file__).st_uid):
                return {}
            return dict(marshal.loads(file.read()))
    except (OSError, EOFError, ValueError, TypeError):
        return {}


def use_bundle(name: str) -> None:
    contents = read_bundle(name)

    def find(module: str) -> ModuleSpec | None:
        source, stamp, code = contents[module]
        if stamp_of(source) != stamp:
            return None
        spec = ModuleSpec(module, loader := _Loader(module, path := f"{PACKAGE}/{source}"), origin=path)
        loader.code, spec.has_location, spec.cached = code, True, bundle_path(name)
        spec.submodule_search_locations = [os.path.dirname(path)] if source.endswith("__init__.py") else None
        return spec

    import_from(dict.fromkeys(contents, find))


class _Record(tuple["Any", ...]):
    """Gives the classes that ``bundling`` has spelt out the rest of what ``NamedTuple`` would."""

    __slots__ = ()
    _fields: tuple[str, ...]

    def __init_subclass__(cls: "Any") -> None:
        defaults = cls.__new__.__defaults__ or ()
        names = cls._fields
        cls._field_defaults = dict(zip(names[len(names) - len(defaults) :], defaults, strict=True))
        for index, name in enumerate(names):
            setattr(cls, name, _tuplegetter(index, None))

    @classmethod
    def _make(cls, values: "Any") -> "Any":
        return cls(*values)

    def _replace(self, /, **changes: "Any") -> "Any":
        values = tuple(map(changes.pop, self._fields, self))
        return type(self)(*values, **changes)  # Raises for a name that is no field.

    def _asdict(self) -> dict[str, "Any"]:
        return dict(zip(self._fields, self, strict=True))

    def __getnewargs__(self) -> tuple["Any", ...]:
        return tuple(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map('{}={!r}'.format, self._fields, self))})"


class _Loader(SourceFileLoader):
    Record = _Record  # Bundled code finds it as __loader__.Record.
    code: bytes

    def get_code(self, fullname: str) -> "Any":
        return marshal.loads(self.code)
