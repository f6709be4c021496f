"""The one file from which a worker imports: whole, never stale, and only from a trusted owner."""

import os
import shutil
import sys
from pathlib import Path

import pytest

import otel_wf
from otel_wf.base.bundling import imported_by
from tests.support.servers import need_root
from tests.support.workspace import Workspace

BUILD = "from otel_wf.engines.toil.context import bundle_the_worker; bundle_the_worker()"
USE = "from otel_wf.base.bundle import use_bundle, read_bundle; use_bundle('toil')\n"
SOURCE_OF = USE + "from otel_wf.base import units; print(units.KIB, units.__cached__.rpartition('.')[2])"


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    """A workspace whose Python finds its own copy of the package."""
    workspace = Workspace(tmp_path_factory.mktemp("bundle"))
    shutil.copytree(Path(otel_wf.__file__).parent, workspace.path / "otel_wf")
    workspace.env["PYTHONPATH"] = str(workspace.path)
    return workspace


@pytest.fixture
def python(copy):
    def run(code):
        return copy.run(sys.executable, "-c", code).stdout.strip()

    run(BUILD)
    return run


def test_an_edit_takes_effect_at_once_and_is_bundled_by_the_next_run(copy, python):
    assert python(SOURCE_OF) == "1024 bundle"
    with (copy.path / "otel_wf/base/units.py").open("a") as file:
        file.write("KIB = 1000\n")
    assert python(SOURCE_OF) == "1000 pyc"
    python(BUILD)
    assert python(SOURCE_OF) == "1000 bundle"


@pytest.mark.parametrize("fault", ["group_may_write", "anothers", "torn"])
def test_a_file_that_cannot_be_trusted_is_not_loaded(copy, python, fault):
    (path,) = copy.path.glob("otel_wf/__pycache__/toil.*.bundle")
    if fault == "anothers":
        need_root("giving a file away")
        os.chown(path, 54321, -1)
    else:
        path.chmod(0o664) if fault == "group_may_write" else os.truncate(path, 9999)
    assert python(SOURCE_OF).endswith(" pyc")


def test_bundled_records_behave_as_named_tuples(python):
    code = """
import importlib, pickle
from otel_wf.conventions.attribute_fields import attribute_names
for name in sorted(read_bundle("toil")):
    for kind in vars(importlib.import_module(name)).values():
        if isinstance(kind, type) and kind.__module__ == name and hasattr(kind, "_fields"):
            one = kind._make(range(len(kind._fields)))
            other = one._replace(**{kind._fields[-1]: "x"})
            print(other, other._asdict(), getattr(other, kind._fields[-1]), pickle.loads(pickle.dumps(one)))
            print(kind._field_defaults, attribute_names(kind), kind.__match_args__, hasattr(one, "__dict__"))
"""
    bundled = python(USE + code)
    assert "FailedCommand(span=0" in bundled and bundled == python(
        USE.replace("; use_bundle('toil')", "") + code
    )


def test_the_nodes_part_needs_no_other_packages_than_these(python):
    names = {
        name.partition(".")[0]
        for module in python(USE + "print(*read_bundle('toil'))").split()
        for name in imported_by(module)
    }
    assert names - sys.stdlib_module_names - {"otel_wf", "toil"} == {
        *("tree_sitter", "tree_sitter_bash"),  # For the shell text of a failed command.
        *("docker", "opentelemetry", "pynvml"),  # Where a job uses Docker, spans of its own, or a GPU.
        "puremagic",  # For the types of a failed command's inputs.
        "psutil",  # Where there is no /proc.
        *("ftfy", "msgspec"),  # In functions that only readers call.
    }


def test_a_real_worker_takes_a_failures_modules_from_the_file_too(workspace):
    body = """
    def root(job):
        subprocess.run(["true"])
        subprocess.run("kill -SEGV $$", shell=True)
        return sorted(n for n, m in sys.modules.items() if n.startswith("otel_wf.") and not m.__cached__.endswith("bundle"))
    """
    waiting = ["otel_wf.activation", "otel_wf.base", "otel_wf.base.after_import", "otel_wf.base.bundle"]
    assert workspace.toil(body).stdout == f"{waiting}\n"
