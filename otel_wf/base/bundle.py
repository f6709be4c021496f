"""Loads a worker's modules from the bundle that its leader made, whether or not otel-wf is installed here.

``LOADER`` runs this file before any other of ours exists on the node, so it imports only the standard
library. Nothing is written to a disk.
"""

import hashlib
import marshal
import os
import pickle
import sys
import zlib
from _collections import _tuplegetter  # type: ignore[import-not-found]
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, ModuleSpec
from importlib.util import find_spec, module_from_spec
from typing import Any

# It travels on a job's command line, and so does a bundle's name, which ends in its SHA-256.
LOADER = """\
def load(read, name, folder=None, given=None):
 import sys
 try:
  import hashlib, marshal, pickle, importlib.util
  if sys.version_info < (3, 10): raise RuntimeError("it needs Python 3.10")
  content = read(name)
  if hashlib.sha256(content).hexdigest() != name[-64:]: raise ValueError("not the leader's file")
  magic, code, source, *parts = pickle.loads(content)
  fits, bundle = magic == importlib.util.MAGIC_NUMBER, type(sys)("otel_wf.base.bundle")
  exec(marshal.loads(code) if fits else source, vars(bundle))
  vars(bundle).update(read=read, name=name, folder=folder, given=given)
  bundle.start(bundle, fits, *parts)
 except Exception as error:
  print(f"otel-wf: warning: this job is not recorded, since {name[:22]} did not load: {error!r}",
   file=sys.stderr)
"""
_FROM_A_FOLDER = """\
def read(name):
 with open({folder!r} + "/" + name, "rb") as file: return file.read()
load(read, {name!r}, {folder!r})
"""

# The loader sets these.
name: str | None = None
given: Any = None  # What the leader said to this worker alone.
read: Any = None  # It gets a file from where the bundle lies.
folder: str | None = None  # That place, if it is a folder.
_rest_name: str


def loader_from(place: str, bundle_name: str) -> str:
    """Give Python source that loads a bundle from a folder, or else warns and goes on."""
    return LOADER + _FROM_A_FOLDER.format(folder=place, name=bundle_name)


def start(this: Any, fits: bool, engine: str, code: dict[str, bytes], rest_name: str) -> None:
    """Put the leader's modules in the place of any that are installed, and patch the engine.

    ``code`` is in zlib's form, by the path of its source, and ``fits`` says whether this Python can run it.
    """
    global _rest_name
    _rest_name = rest_name
    if not fits:
        _rest()  # Now, so that a failure leaves nothing half loaded.
    installed = find_spec("otel_wf")  # Data files are not bundled, and a job's own use of us may need them.
    root = (
        os.path.dirname(os.path.dirname(installed.origin)) if installed and installed.origin else os.devnull
    )
    if "otel_wf.activation" in sys.modules:
        sys.modules["otel_wf.activation"].uninstrument()
    for module in [each for each in sys.modules if each.partition(".")[0] == "otel_wf"]:
        del sys.modules[module]
    others = [finder for finder in sys.meta_path if not type(finder).__module__.startswith("otel_wf.")]
    sys.meta_path[:] = [_Finder(code if fits else {}, root), *others]
    sys.modules[__name__] = this
    __import__("otel_wf.activation", fromlist=["activate"]).activate([engine])


def compiled_library(module: str) -> Any:
    """Load the leader's build of an extension module from memory, which works where disks are noexec."""
    if name is None or module not in _rest():
        raise ImportError(f"{module} is not installed")
    suffix, content = _rest()[module]
    if suffix not in EXTENSION_SUFFIXES or not hasattr(os, "memfd_create"):
        raise ImportError(f"{module} is for another Python or processor")
    with open(os.memfd_create(module), "wb") as file:
        file.write(zlib.decompress(content))
        file.flush()
        # The system takes two libraries with one path for the same, and descriptors' numbers are reused.
        path = f"/proc/self/fd/{'./' * len(module)}{file.fileno()}"
        loader = ExtensionFileLoader(module, path)
        loader.exec_module(library := module_from_spec(ModuleSpec(module, loader, origin=path)))
    return library


@cache
def _rest() -> dict[str, Any]:
    """Fetch what few jobs need: all of our source by its path, and compiled libraries by their names."""
    content = read(_rest_name)
    if hashlib.sha256(content).hexdigest() != _rest_name[-64:]:
        raise ImportError(f"{_rest_name} is not the leader's file")
    return dict(pickle.loads(content))


class _Finder:
    """Answers for every module of ours, so that two versions are never mixed."""

    def __init__(self, code: dict[str, bytes], root: str) -> None:
        self._code, self._root = code, root

    def find_spec(self, module: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if module != "otel_wf" and not module.startswith("otel_wf."):
            return None
        stem = module.replace(".", "/")
        sources = (f"{stem}.py", f"{stem}/__init__.py")
        source = next((each for each in sources if each in self._code), None)
        if not (source := source or next((each for each in sources if each in _rest()), None)):
            return None
        loader: Any = _Loader(source, self._code.get(source))
        spec = ModuleSpec(module, loader, origin=f"{self._root}/{source}", is_package=source == sources[1])
        spec.has_location = True
        return spec


class _Record(tuple[Any, ...]):
    """Gives the classes that ``bundling`` has spelt out the rest of what ``NamedTuple`` would."""

    __slots__ = ()
    _fields: tuple[str, ...]

    def __init_subclass__(cls: Any) -> None:
        defaults = cls.__new__.__defaults__ or ()
        names = cls._fields
        cls._field_defaults = dict(zip(names[len(names) - len(defaults) :], defaults, strict=True))
        for index, field in enumerate(names):
            setattr(cls, field, _tuplegetter(index, None))

    @classmethod
    def _make(cls, values: Any) -> Any:
        return cls(*values)

    def _replace(self, /, **changes: Any) -> Any:
        values = tuple(map(changes.pop, self._fields, self))
        return type(self)(*values, **changes)  # Raises for a name that is no field.

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map('{}={!r}'.format, self._fields, self))})"


class _Loader:
    Record = _Record  # Bundled code finds it as __loader__.Record.

    def __init__(self, source: str, code: bytes | None) -> None:
        self.source, self.code = source, code

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        if self.code:
            exec(marshal.loads(zlib.decompress(self.code)), vars(module))
        else:
            exec(compile(zlib.decompress(_rest()[self.source]), module.__file__, "exec"), vars(module))
