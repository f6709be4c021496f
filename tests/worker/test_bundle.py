"""The bundle from which a worker imports: whole, never stale, and only as its leader made it."""

import os
import shutil
import sys
from pathlib import Path

import pytest

import otel_wf
from otel_wf.base.bundle import loader_from
from otel_wf.base.bundling import bundle_in
from tests.support.bare import bare_node
from tests.support.servers import need_root
from tests.support.workspace import Workspace

SHIP = """
import pathlib
from otel_wf.base.bundling import bundle_of
name, files = bundle_of("toil")
for each in files:
    pathlib.Path(each).write_bytes(files[each])
print(name)
"""
KIB = "from otel_wf.base import units; print(units.KIB)"
# The loader takes the bundle for another Python's, and its compiled libraries for another processor's.
ANOTHER_PYTHON = """
import importlib.machinery, importlib.util
importlib.util.MAGIC_NUMBER, importlib.machinery.EXTENSION_SUFFIXES = b"none", [".abi3.so"]
"""


@pytest.fixture(scope="module")
def leader(tmp_path_factory):
    """A workspace whose Python finds its own copy of the package."""
    workspace = Workspace(tmp_path_factory.mktemp("bundle"))
    shutil.copytree(Path(otel_wf.__file__).parent, workspace.path / "own/otel_wf")
    workspace.env["PYTHONPATH"] = str(workspace.path / "own")
    return workspace


@pytest.fixture(scope="module")
def on_a_node(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("node"))
    python, name = bare_node(workspace.path / "venv") / "python", bundle_in(workspace.path, "toil")
    shipped = loader_from(str(workspace.path), name)

    def run(code, before="", python=python, loader=shipped):
        done = workspace.run(python, "-c", before + loader + code)
        return done.stdout + done.stderr

    return run


def ship(leader):
    return loader_from(str(leader.path), leader.run(sys.executable, "-c", SHIP).stdout.strip())


def test_the_leaders_version_wins_over_the_installed_one_and_an_edit_is_in_the_next_bundle(leader, on_a_node):
    before = ship(leader)
    with (leader.path / "own/otel_wf/base/units.py").open("a") as file:
        file.write("KIB = 1000\n")
    patched = "\nprint(hasattr(run := toil.worker.workerScript.__wrapped__, '__wrapped__'))"
    installed = {"before": "import toil.worker, otel_wf.base.units\n", "python": sys.executable}
    assert on_a_node(KIB + patched, **installed, loader=ship(leader)) == "1000\nFalse\n"  # Patched once.
    assert on_a_node(KIB, loader=before) == "1024\n"


@pytest.mark.parametrize("fault", [None, "group_may_write", "anothers", "torn"])
def test_a_kept_bundle_is_used_only_if_it_can_be_trusted(leader, fault):
    ship(leader)
    path = leader.path / f"own/otel_wf/__pycache__/toil.{sys.implementation.cache_tag}.bundle"
    if fault == "anothers":
        need_root("giving a file away")
        os.chown(path, 54321, -1)
    elif fault:
        path.chmod(0o664) if fault == "group_may_write" else os.truncate(path, 9999)
    with path.open() as kept:
        ship(leader)
        assert os.path.sameopenfile(kept.fileno(), path.open().fileno()) == (fault is None)


@pytest.mark.parametrize("fault", ["changed", "gone", "old_python"])
def test_a_bundle_that_cannot_be_loaded_costs_one_warning(tmp_path, on_a_node, fault):
    path = tmp_path / bundle_in(tmp_path, "toil")
    if fault == "changed":
        path.write_bytes(b"cbuiltins\nprint\n(Vit ran\ntR.")
    elif fault == "gone":
        path.unlink()
    before = "import sys; sys.version_info = (3, 9)\n" if fault == "old_python" else ""
    said = on_a_node("print('went on')", before, loader=loader_from(str(tmp_path), path.name))
    first, warning = said.splitlines()
    reason = {
        "changed": "not the leader's file",
        "gone": "FileNotFoundError",
        "old_python": "needs Python 3.10",
    }
    assert first == "went on" and "this job is not recorded" in warning and reason[fault] in warning


def test_the_part_that_is_fetched_later_is_checked_too(tmp_path, on_a_node):
    name = bundle_in(tmp_path, "toil")
    next(path for path in tmp_path.iterdir() if path.name != name).write_bytes(
        b"cbuiltins\nprint\n(Vit ran\ntR."
    )
    said = on_a_node("", ANOTHER_PYTHON, loader=loader_from(str(tmp_path), name))
    assert "is not the leader's file" in said and "it ran" not in said


@pytest.mark.parametrize("before", ["", ANOTHER_PYTHON], ids=["same", "another"])
def test_a_node_finds_a_scripts_programs_files_and_logs_with_the_leaders_grammar_or_with_none(
    on_a_node, before
):
    code = """
from otel_wf.shell import command_line, followed_paths, grammar, launch, statuses
argv = ("bash", "-c", 'D=/in; cd /w && bwa mem "$D/r 1.fq" 2> bwa.log | sort <ref >out; [[ -s out ]] || gzip -t x.gz')
paths = followed_paths.follow_paths(launch.Launch(argv, "/"), lambda *_: None)
print({"/in/r 1.fq", "/w/ref", "/w/x.gz"} <= paths.named.keys(), sorted(paths.written))
print([(path, log.program) for path, log in paths.logs.items()], command_line.programs(argv))
print(grammar.tree_of("a") is not None)
print(statuses.script_commands(("sh", "-c", "a | b || true"), lambda _: None)[2].is_tested)
"""
    assert on_a_node(code, before).splitlines() == [
        "True ['/w/bwa.log', '/w/out']",
        "[('/w/bwa.log', 'bwa')] ['bwa', 'sort', 'gzip']",
        str(not before),
        "True",
    ]


def test_every_module_of_the_worker_loads_on_a_bare_node_and_its_records_behave_as_named_tuples(on_a_node):
    root = Path(otel_wf.__file__).parent
    paths = [*root.glob("worker/**/[!_]*.py"), *root.glob("shell/[!_]*.py"), *root.glob("diagnosis/[!_]*.py")]
    names = sorted(".".join(path.relative_to(root.parent).with_suffix("").parts) for path in paths)
    names.remove("otel_wf.worker.user_spans")  # It is for a job that has the OpenTelemetry API.
    code = f"""
import importlib, pickle
from otel_wf.conventions.attribute_fields import attribute_names
for name in {names}:
    for kind in vars(importlib.import_module(name)).values():
        if isinstance(kind, type) and kind.__module__.startswith("otel_wf") and hasattr(kind, "_fields"):
            one = kind._make(range(len(kind._fields)))
            other = one._replace(**{{kind._fields[-1]: "x"}})
            print(other, other._asdict(), getattr(other, kind._fields[-1]), pickle.loads(pickle.dumps(one)))
            print(kind._field_defaults, attribute_names(kind), kind.__match_args__, hasattr(one, "__dict__"))
"""
    bundled = on_a_node(code)
    assert "FailedCommand(span=0" in bundled and bundled == on_a_node(code, python=sys.executable, loader="")
