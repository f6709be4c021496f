"""Makes the bundle from which workers import. It is kept in __pycache__, as Python's byte code is."""

import ast
import atexit
import hashlib
import marshal
import os
import pickle
import re
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import MAGIC_NUMBER, find_spec
from pathlib import Path
from typing import Any, NamedTuple

_ROOT = Path(__file__).parents[2]
_LIBRARIES = ("tree_sitter._binding", "tree_sitter_bash._binding")
# Every worker starts with these. What they import in functions is mostly the leader's.
_ALWAYS = ("otel_wf", "otel_wf.activation", "otel_wf.base.bundle", "otel_wf.base.own_modules")
_ENTRIES = ("seams", "worker_hooks")  # Of an engine's adapter, which each of its workers loads next.
# The others are compiled on a node that needs them, as for a job that starts a workflow of its own.
_ON_NODES = (
    r"otel_wf\b(?!\.(?:analysis|cli|delivery|importing|notifications|replay|report|leader\.session)\b)"
)


class Bundle(NamedTuple):
    name: str  # Of the file that every worker reads.
    files: dict[str, bytes]  # By name. The other is read only by a worker that lacks something.


def bundle_of(engine: str) -> Bundle:
    """Bundle the modules of an engine's adapter and of the worker."""
    libraries = dict(_library_files())
    sources = sorted(map(str, (_ROOT / "otel_wf").rglob("*.py")))
    key = [_stamp_of(path) for path in (*sources, *libraries.values())]
    path = _ROOT / f"otel_wf/__pycache__/{engine}.{sys.implementation.cache_tag}.bundle"
    with suppress(OSError, EOFError, ValueError, TypeError), path.open("rb") as file:
        status = os.fstat(file.fileno())
        is_trusted = status.st_uid in (os.geteuid(), os.stat(__file__).st_uid) and not status.st_mode & 0o022
        kept_key, *kept = marshal.loads(file.read()) if is_trusted else [None]
        if kept_key == key:
            return Bundle(*kept)
    bundle = _made(engine, sources, libraries)
    if not sys.dont_write_bytecode:
        # The install may be read-only, and closing the draft finds that its name has gone.
        with suppress(OSError), tempfile.NamedTemporaryFile(dir=path.parent) as draft:
            draft.write(marshal.dumps((key, *bundle)))
            draft.flush()
            os.chmod(draft.name, 0o644)
            os.replace(draft.name, path)
    return bundle


@cache
def bundle_in(folder: Path, engine: str) -> str:
    """Keep a bundle in a folder for as long as this process lives, and return its name."""
    bundle = bundle_of(engine)
    for name, content in bundle.files.items():
        atexit.register(_remove, folder / name, os.getpid())
        (folder / name).write_bytes(content)
    return bundle.name


def _remove(path: Path, owner: int) -> None:
    with suppress(OSError):
        if os.getpid() == owner:
            path.unlink()


def _stamp_of(path: str) -> tuple[str, int, int, int]:
    status = os.stat(path)
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _library_files() -> Iterator[tuple[str, str]]:
    """Find each compiled library's file, without loading it."""
    for module in _LIBRARIES:
        package, _, name = module.partition(".")
        folder = os.path.dirname(getattr(find_spec(package), "origin", None) or os.devnull)
        paths = (f"{folder}/{name}{suffix}" for suffix in EXTENSION_SUFFIXES)
        yield from ((module, path) for path in paths if os.path.exists(path))


def _made(engine: str, sources: list[str], libraries: dict[str, str]) -> Bundle:
    rest: dict[str, Any] = {os.path.relpath(path, _ROOT): _packed(path) for path in sources}
    for module, path in libraries.items():
        rest[module] = "." + os.path.basename(path).partition(".")[2], _packed(path)
    own = (
        path
        for package in ("worker", f"engines/{engine}")
        for path in (_ROOT / "otel_wf" / package).glob("*.py")
    )
    roots = {
        ".".join(path.relative_to(_ROOT).with_suffix("").parts).removesuffix(".__init__") for path in own
    }
    common = _reached({f"otel_wf.engines.{engine}.{name}" for name in _ENTRIES}.union(_ALWAYS), lazily=False)
    trees, first = _reached({*roots, *_ALWAYS}, lazily=True), "otel_wf/base/bundle.py"
    first_code = _compiled(first, trees.pop(first))
    # Each job reads and hashes all of it, so what few of them load is compressed.
    code = {
        source: zlib.compress(_compiled(source, tree), 0 if source in common else 6)
        for source, tree in trees.items()
    }
    rest_name, rest_content = _named(rest)
    name, content = _named((MAGIC_NUMBER, first_code, (_ROOT / first).read_bytes(), engine, code, rest_name))
    return Bundle(name, {rest_name: rest_content, name: content})


def _packed(path: str) -> bytes:
    return zlib.compress(Path(path).read_bytes(), 1)


def _named(value: object) -> tuple[str, bytes]:
    content = pickle.dumps(value, 4)
    return f"otel-wf-bundle-{hashlib.sha256(content).hexdigest()}", content


def _reached(waiting: set[str], *, lazily: bool) -> dict[str, ast.Module]:
    """Parse these modules and all that they import. With ``lazily``, imports in functions count too."""
    trees: dict[str, ast.Module] = {}
    while waiting:
        module = waiting.pop()
        if not re.match(_ON_NODES, module) or (source := _source_of(module)) in trees:
            continue
        waiting.add(module.rpartition(".")[0])
        if (path := _ROOT / source).exists():
            trees[source] = ast.parse(path.read_bytes())
            waiting.update(() if module in _ALWAYS else _imports_in(trees[source], lazily))
    return dict(sorted(trees.items()))


def _compiled(source: str, tree: ast.Module) -> bytes:
    return marshal.dumps(compile(_quick_to_load(tree), _ROOT / source, "exec", optimize=2))


def _source_of(module: str) -> str:
    path = module.replace(".", "/")
    return f"{path}/__init__.py" if (_ROOT / path).is_dir() else f"{path}.py"


def _imports_in(tree: ast.Module, lazily: bool) -> Iterator[str]:
    waiting: list[ast.AST] = [*tree.body]
    for node in waiting:
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)
        elif lazily and not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            waiting += ast.iter_child_nodes(node)


def _quick_to_load(tree: ast.Module) -> ast.Module:
    """Do now what Python would at every start, and leave out functions' annotations, which nothing reads."""
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.ClassDef) and list(map(ast.unparse, node.bases)) == ["NamedTuple"]:
            _spell_out(node)
    return tree


def _spell_out(record: ast.ClassDef) -> None:
    """``NamedTuple`` compiles a ``__new__`` for each class as it loads, which was a quarter of our cost."""
    fields = [each for each in record.body if isinstance(each, ast.AnnAssign)]
    names = [ast.unparse(field.target) for field in fields]
    parameters = (
        f"{ast.unparse(f.target)}={ast.unparse(f.value)}" if f.value else ast.unparse(f.target)
        for f in fields
    )
    spelt = f"""class _(__loader__.Record):
        __slots__, _fields = (), {tuple(names)}
        __match_args__ = _fields
        def __new__(_cls, {", ".join(parameters)}): return tuple.__new__(_cls, ({", ".join(names)},))"""
    template: Any = ast.increment_lineno(ast.parse(spelt), record.lineno - 1).body[0]
    record.bases, record.body = template.bases, record.body + template.body
    for field in fields:
        field.value = None
