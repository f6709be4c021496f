"""Activation in each way of installing, outside the checkout."""

import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from otel_wf.base.hooks import Patches, Seam, locate
from otel_wf.engines.toil import context
from tests.support.servers import program
from tests.support.workspace import BIN

ROOT = Path(__file__).parent.parent
LOADED = "import sys; print(sorted(name for name in sys.modules if name.startswith('otel_wf')))"
HELLO = "def root(job): return subprocess.check_output(['echo', 'hello'], text=True)"
OFF = {"TOIL_OTEL_ENDPOINT": None}


def test_with_no_variable_nothing_of_ours_is_imported(workspace):
    for off in (OFF, {"TOIL_OTEL_ENDPOINT": ""}):
        assert workspace.run(sys.executable, "-c", f"import toil.worker; {LOADED}", env=off).stdout == "[]\n"
    assert "otel_wf.activation" in workspace.run(sys.executable, "-c", LOADED).stdout


@pytest.mark.parametrize("prefix", [(), ("otel-wf", "run", "--")])
def test_until_an_engine_is_imported_python_loads_only_what_waits_for_it(workspace, prefix):
    code = "import sys; print(*sys.modules)"
    plain = workspace.run(sys.executable, "-c", code, env=OFF).stdout.split()
    ours = workspace.run(*prefix, sys.executable, "-c", code).stdout.split()
    waiting = {"otel_wf", "otel_wf.activation", "otel_wf.base", "otel_wf.base.after_import"}
    assert set(ours) - set(plain) - {"sitecustomize"} == waiting


@pytest.mark.parametrize("first", ["resource", "toil.leader"])
def test_a_program_that_imports_toil_keeps_its_own_resource_py(workspace, first):
    workspace.write("resource.py", "NAME = 'mine'")
    script = workspace.write("main.py", f"import {first}, toil.leader, resource; print(resource.NAME)")
    done = workspace.run(sys.executable, script)
    assert (done.stdout, done.stderr) == ("mine\n", "")


def test_a_workflow_with_namesakes_of_modules_that_only_we_need_keeps_them_and_is_recorded(workspace):
    for name in ("statistics", "fractions"):
        workspace.write(f"{name}.py", f"print('{name} ran'); NAME = 'my {name}'")
    (workspace.path / "logging").mkdir()  # Data, and no module.
    body = """
    import atexit, fractions
    if __name__ == "__main__":
        atexit.register(lambda: print(__import__("fractions").NAME, __import__("statistics").NAME))
    def root(job):
        subprocess.run(["true"])
    """
    recorded = workspace.toil(body)
    assert recorded.stdout == "fractions ran\nNone\nstatistics ran\nmy fractions my statistics\n"
    assert "otel-wf: warning" not in recorded.stderr
    assert [span.name for span in workspace.spans("task", "subprocess")] == ["root", "true"]


def test_an_engine_that_is_imported_after_uninstrumenting_is_left_alone(workspace):
    code = "import otel_wf; otel_wf.uninstrument(); from toil.leader import Leader; print(vars(Leader.run))"
    assert workspace.run(sys.executable, "-c", code).stdout == "{}\n"


def test_a_worker_that_will_get_its_leaders_code_does_not_load_the_installed_one(workspace):
    site = workspace.write("site/otel_wf.pth", (ROOT / "otel_wf.pth").read_text()).parent
    code = f"import site; site.addsitedir({str(site)!r}); {LOADED}"
    python, env = (sys.executable, "-S", "-c", code), {"PYTHONPATH": ROOT}
    assert "otel_wf.activation" in workspace.run(*python, "--context", "other", env=env).stdout
    assert workspace.run(*python, "--context", context.PREFIX + "gAN9", env=env).stdout == "[]\n"


@pytest.mark.core
def test_instrument_and_uninstrument_mirror_each_other(workspace):
    script = """
    import os, subprocess, otel_wf
    from toil.common import Toil
    from toil.job import Job
    from toil.leader import Leader

    def root(job):
        subprocess.run(["true"])

    def run(store):
        with Toil(Job.Runner.getDefaultOptions(store)) as toil:
            toil.start(Job.wrapJobFn(root, memory="100M", disk="1M"))

    if __name__ == "__main__":
        before = dict(vars(Leader)), dict(vars(Job)), dict(vars(Toil)), dict(os.environ)
        otel_wf.instrument()
        otel_wf.instrument()
        assert vars(Leader)["run"] is not before[0]["run"]
        run("one")
        otel_wf.uninstrument()
        for then, now in zip(before, (Leader, Job, Toil)):
            assert all(vars(now)[name] is value for name, value in then.items())
        assert not any("OTEL" in name for name in os.environ.keys() - before[3].keys())
        run("two")
    """
    workspace.run(sys.executable, workspace.write("twice.py", script), env=OFF)
    assert len(workspace.json("runs")) == 1
    assert [span.name for span in workspace.spans("task", "subprocess")] == ["root", "true"]


@pytest.mark.core
def test_this_toil_has_every_seam():
    from importlib import import_module

    from otel_wf.engines.toil.seams import SEAMS

    for seam in SEAMS:
        try:
            assert seam.optional or (import_module(seam.module) and locate(seam)), seam
        except ModuleNotFoundError as error:  # The tests on those schedulers' rigs have their libraries.
            assert error.name in ("htcondor", "kubernetes"), seam


def test_a_module_is_patched_when_imported_and_keeps_its_own_loader(workspace):
    script = """
    import importlib.machinery, inspect, toil.leader
    assert inspect.unwrap(toil.leader.Leader.run) is not toil.leader.Leader.run
    assert type(toil.leader.__spec__.loader) is type(toil.leader.__loader__) is importlib.machinery.SourceFileLoader
    """
    assert workspace.run(sys.executable, workspace.write("check.py", script)).stderr == ""


def test_a_missing_seam_costs_one_warning_that_names_the_feature(capsys):
    Patches((Seam("json", "Gone.method", "no:hook", "queue times"),) * 2).apply()
    assert (
        capsys.readouterr().err.count("json has no Gone.method in this version, so we lack: queue times") == 1
    )


@pytest.mark.parametrize("how", ["wheel", "git", "editable", "target"])
def test_a_fresh_install_activates_the_leader_and_its_workers(workspace, how):
    source, venv = workspace.path / "source", workspace.path / "venv"
    shutil.copytree(ROOT / "otel_wf", source / "otel_wf", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "otel_wf.pth", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    workspace.run(sys.executable, "-m", "venv", "--without-pip", venv)
    # Toil and the dependencies are borrowed. A path in a .pth file does not bring that folder's own .pth files.
    (site,) = venv.glob("lib/*/site-packages")
    (site / "_borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = venv / "bin/python"
    worker = workspace.write("venv/bin/_toil_worker", f"#!{python}\nfrom toil.worker import main\nmain()\n")
    worker.chmod(0o755)
    install = [
        python,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--ignore-installed",
    ]
    if how == "git":
        script = "git init -q && git add . && git -c user.name=t -c user.email=t@localhost commit -qm t"
        workspace.run("sh", "-c", script.replace("git", program("git")), cwd=source)
    if how == "wheel":
        workspace.run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=source)
    what = {
        "git": [f"git+{source.as_uri()}"],
        "editable": ["-e", source],
        "target": ["--target", "modules", source],
    }
    workspace.run(*install, *what.get(how, source.glob("dist/*.whl")), env=OFF)
    command, env = (
        [python, *workspace.toil_command(HELLO)[1:]],
        {"PATH": f"{venv / 'bin'}:{BIN}:/usr/bin:/bin"},
    )
    if how == "target":
        command = [workspace.path / "modules/bin/otel-wf", "run", "--", *command]
        workspace.write("modules/sitecustomize.py", "open('site-ran', 'w').close()")
        env.update(OFF, PYTHONPATH=workspace.path / "modules")
    assert workspace.run(*command, env=env).stdout.strip() == "hello"
    assert [span.name for span in workspace.spans("task", "subprocess")] == ["root", "echo"]
    assert (workspace.path / "site-ran").exists() == (how == "target")


def test_run_gives_every_engine_the_endpoint_that_was_set_for_toil(workspace):
    shown = workspace.cli("run", "--", "printenv", "OTEL_WF_ENDPOINT", env={"TOIL_OTEL_ENDPOINT": "local"})
    assert shown.stdout == "local\n"
