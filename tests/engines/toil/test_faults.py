"""Our own failures never reach the workflow, and secrets never reach what we write."""

import base64

import pytest

from otel_wf.base.hooks import Call, call_through, load_hook
from otel_wf.engines.toil.seams import SEAMS
from otel_wf.worker.seams import SEAMS as CAPTURE_SEAMS
from tests.support.secrets import assert_nowhere
from tests.support.servers import program
from tests.support.trees import assert_whole

BODY = """
import random

def root(job):
    random.seed(7)
    with open("f", "w") as file:
        file.write("abc")
    stored = job.fileStore.writeGlobalFile("f")
    os.remove("f")
    os.system("true")
    subprocess.run(["sh", "-c", "exit 1"])
    return job.addChildJobFn(count, stored, random.random(), memory="210M").rv()

def count(job, stored, number):
    size = subprocess.check_output(["wc", "-c"], stdin=open(job.fileStore.readGlobalFile(stored)))
    return int(size), number
"""
RESULT = "(3, 0.32383276483316237)"
AS_USERS_RUN_IT = {"OTEL_WF_STRICT": None}
SABOTAGE = """
import os
from otel_wf.base import hooks

real = hooks.load_hook

def load(name):
    def hook(call):
        steps = real(name)(call)
        if steps is not None and next(steps, True) is None and os.environ["WHEN"] == "after":
            yield
            if name.endswith(":start"):
                next(steps, None)
        if os.environ["WHEN"] == "after" or not name.endswith((":start", ":lead", ":issue_job", ":work")):
            raise ZeroDivisionError
        if steps is not None:
            yield
            next(steps, None)
    return hook

hooks.load_hook = load
"""


def warnings(done):
    return [line for line in done.stderr.splitlines() if line.startswith("otel-wf: warning")]


@pytest.mark.parametrize("name", sorted({seam.hook for seam in (*SEAMS, *CAPTURE_SEAMS)}))
def test_each_hook_lets_the_call_through_when_given_nonsense(name, monkeypatch):
    monkeypatch.setattr("otel_wf.base.guard._STRICT", False)
    assert callable(load_hook(name))
    assert call_through(name, Call(lambda *args: "the result", object(), (object(),), {})) == "the result"


def test_a_wrapper_that_hides_its_arguments_names_changes_no_result(workspace):
    wrapped = """
from toil.batchSystems.singleMachine import SingleMachineBatchSystem

def hiding(original):
    return lambda *args, **kwargs: original(*args, **kwargs)

SingleMachineBatchSystem.issueBatchJob = hiding(SingleMachineBatchSystem.issueBatchJob)
subprocess.Popen.__init__ = hiding(subprocess.Popen.__init__)
"""
    done = workspace.toil(wrapped + BODY, env=AS_USERS_RUN_IT)
    assert done.stdout.strip() == RESULT
    assert any("issue_job (" in line for line in warnings(done))


@pytest.mark.core
@pytest.mark.parametrize("when", ["before", "after"])
def test_an_error_in_every_hook_changes_no_result(workspace, when):
    done = workspace.toil(SABOTAGE + BODY, env={**AS_USERS_RUN_IT, "WHEN": when})
    assert done.stdout.strip() == RESULT
    assert any("ZeroDivisionError" in line for line in warnings(done))
    workspace.cli("tasks")
    workspace.cli("why")
    assert all(span.end_ns for span in workspace.spans("run", "job"))


@pytest.mark.core
def test_a_job_that_seeds_random_gets_the_same_numbers(workspace):
    assert workspace.toil(BODY).stdout.strip() == RESULT


@pytest.mark.parametrize("options", ["ro", "size=16k", "size=32k"])
def test_a_read_only_or_full_folder_costs_one_warning(workspace, options):
    (workspace.path / "small").mkdir()
    script = f'mount -t tmpfs -o {options} tmpfs small && "$@" && cp -a small .otel-wf'
    workspace.prefix = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    done = workspace.toil(BODY, env={"OTEL_WF_DIR": "small"})
    workspace.prefix = []
    assert done.stdout.strip() == RESULT
    (warning,) = warnings(done)
    assert ("Read-only file system" if options == "ro" else "No space left") in warning
    for command in ("runs",) if options == "ro" else ("runs", "status", "tasks", "why"):
        workspace.cli(command)


def test_planted_secrets_are_in_nothing_that_we_write_or_send(workspace, receiver):
    planted = {
        "variable": "env-8f3a91",
        "argument": "arg-77c2e0",
        "url": "url-5d41aa",
        "header": "hdr-0b9e17",
        "login": "log-31c0de",
    }
    body = """
    def root(job):
        argument, url = "arg-" + "77c2e0", "https://me:url-" + "5d41aa@localhost/x"
        open("settings.ini", "w").write(os.environ["LIMS_TOKEN"])
        open(os.environ["SEEN"], "w").write(repr(dict(os.environ)) + repr(sys.argv))
        script = 'echo "$@" $LIMS_TOKEN >&2; sleep 0.3; kill -SEGV $$'
        subprocess.run(["sh", "-c", script, "sh", "--password", argument, url, "settings.ini"], check=True)
    """
    headers = f"authorization=Bearer%20{planted['header']}"
    env = {
        "TOIL_OTEL_ENDPOINT": receiver.url.replace("//", f"//me:{planted['login']}@"),
        "OTEL_EXPORTER_OTLP_HEADERS": headers,
        "LIMS_TOKEN": planted["variable"],
        "SEEN": workspace.path / "seen",
    }
    workspace.toil(body, "--setEnv=OTEL_EXPORTER_OTLP_HEADERS", env=env, status="fail")
    assert_whole(workspace.recording())
    assert receiver.requests[0][1]["authorization"] == f"Bearer {planted['header']}"
    assert_nowhere(workspace, planted.values(), receiver)
    stored = [path.read_bytes() for path in (workspace.path / "store").rglob("*") if path.is_file()]
    seen = (workspace.path / "seen").read_text()
    context = base64.b64decode(seen.split("'")[-2]).decode("latin-1")
    assert workspace.recording().info.marker in context
    assert any(planted["variable"].encode() in content for content in stored)
    for credential in (planted["header"], planted["login"]):
        assert credential not in seen + context and not any(
            credential.encode() in content for content in stored
        )


def test_a_failed_service_is_the_root_failure_and_its_healthy_neighbour_is_not(workspace):
    body = """
    class Database(Job.Service):
        def start(self, job): return "address"
        def check(self): return True
        def stop(self, job): pass

    class Cache(Database):
        def start(self, job): raise OSError("port taken")

    def root(job):
        database = Database()
        job.addService(database)
        job.addService(Cache(), parentService=database)
        job.addChildJobFn(query)

    def query(job):
        pass
    """
    workspace.toil(body, status="fail")
    assert_whole(workspace.recording())
    (entry,) = workspace.json("why")
    assert (entry["step"], entry["cause"]) == ("Cache", "service_failed")
    assert "never became ready" in entry["evidence"][0] and "port taken" in entry["evidence"][1]
