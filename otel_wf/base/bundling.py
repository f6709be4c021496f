"""Makes the one file from which ``bundle`` imports. It is kept in __pycache__, as Python's byte code is."""

import ast
import marshal
import os
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

from otel_wf.base.bundle import PACKAGE, Contents, bundle_path, read_bundle, stamp_of


def refresh_bundle(name: str, roots: Collection[str]) -> None:
    """Bundle the ``roots`` and all of ours that they import, unless that is done or cannot be kept."""
    path, contents = bundle_path(name), read_bundle(name)
    is_current = all(stamp_of(source) == stamp for source, stamp, _ in contents.values())
    if sys.dont_write_bytecode or (is_current and contents.keys() >= set(roots)):
        return
    # The install may be read-only, and closing the draft finds that its name has gone.
    with suppress(OSError), tempfile.NamedTemporaryFile(dir=os.path.dirname(path)) as draft:
        draft.write(marshal.dumps(_compiled(roots)))
        draft.flush()
        os.chmod(draft.name, 0o644)
        os.replace(draft.name, path)


def imported_by(module: str) -> Iterator[str]:
    """List the names that a module of ours may import, at its top or in a function."""
    waiting: list[ast.AST] = [_tree_of(module)]
    for node in waiting:
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            waiting += ast.iter_child_nodes(node)


def _compiled(roots: Iterable[str]) -> Contents:
    contents: Contents = {}
    waiting = {*roots, __name__}  # A change to this module must make the file anew.
    while waiting:
        module = waiting.pop()
        if module in contents or not module.startswith("otel_wf."):
            continue
        waiting.add(module.rpartition(".")[0])
        if stamp := stamp_of(source := _source_of(module)):  # Before reading it, in case it is being edited.
            code = compile(_quick_to_load(_tree_of(module)), f"{PACKAGE}/{source}", "exec")
            contents[module] = source, stamp, marshal.dumps(code)
            waiting.update(imported_by(module))
    return contents


def _source_of(module: str) -> str:
    path = "/".join(module.split(".")[1:])
    return f"{path}/__init__.py" if os.path.isdir(f"{PACKAGE}/{path}") else f"{path}.py"


def _tree_of(module: str) -> ast.Module:
    with open(f"{PACKAGE}/{_source_of(module)}", "rb") as file:
        return ast.parse(file.read())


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
