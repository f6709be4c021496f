import os
import signal
import tempfile

import pytest

# Before otel_wf is imported: the guard raises in tests what it would contain in a run.
os.environ["OTEL_WF_STRICT"] = "1"
os.environ["XDG_STATE_HOME"] = (_state := tempfile.TemporaryDirectory(prefix="otel-wf-state-")).name

from hypothesis import settings
from hypothesis.internal.conjecture import providers

from tests.support.agreement import assert_failures_agree
from tests.support.servers import CACHE
from tests.support.workspace import Workspace

pytest_plugins = [
    "tests.support.boxes",
    "tests.support.browsers",
    "tests.support.containers",
    "tests.support.messages",
    "tests.support.receiver",
    "tests.support.slurm",
]
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Hypothesis also draws the constants of whichever of our modules are loaded, so a test's examples would
# depend on the tests before it. No setting turns that off.
providers.is_local_module_file = lambda path: False

# A shell starts a background job with SIGINT ignored, and the processes that tests interrupt would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


_START_SERVERS = {"tests.support.servers", "tests.backends.stack"}
_STARTS_PROGRAMS = {"workspace", "module_workspace", "browser", "docker", "apptainer", "slurm", "rscript"}
_STARTS_PROGRAMS |= {"gridengine", "htcondor", "kubernetes", "slurm_with_cgroups"}


def pytest_configure(config):
    config.addinivalue_line("markers", "end_to_end: it starts an engine or a server; this file marks those")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that start an engine or a server, which ``make quick`` leaves out."""
    for item in items:
        used = (getattr(each, "__module__", None) for each in vars(item.module).values())
        has_own = "Workspace" in vars(item.module) or _START_SERVERS.intersection(used)
        if has_own or _STARTS_PROGRAMS.intersection(item.fixturenames):
            item.add_marker("end_to_end")


@pytest.fixture
def workspace(tmp_path):
    yield Workspace(tmp_path)
    assert_failures_agree(tmp_path / ".otel-wf")


@pytest.fixture(scope="module")
def module_workspace(tmp_path_factory):
    """For one run that several tests look at."""
    yield Workspace(path := tmp_path_factory.mktemp("module"))
    assert_failures_agree(path / ".otel-wf")


def pytest_sessionfinish(session):
    """In CI every server is installed, so a skip means that something was not tested."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("OTEL_WF_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("Skipped tests count as failures when OTEL_WF_NO_SKIPS is set.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def rscript():
    if not (path := CACHE / "r/bin/Rscript").exists():
        pytest.skip("crew is not installed; `make servers` installs it")
    return path
