"""A failed command is one record, whoever makes it, and its worker writes only facts about it."""

import os
import subprocess
import time
from functools import partial

import pytest

from otel_wf.base.settings import SavePolicy
from otel_wf.conventions import attributes as attr
from otel_wf.diagnosis.failure import Failure
from otel_wf.incidents.manifest import Host, read_manifest
from otel_wf.recording import journal
from otel_wf.recording.folder import RunInfo, create_run
from otel_wf.recording.incident_links import with_incident
from otel_wf.recording.resolve.failures import diagnosed
from otel_wf.recording.span import Span, new_span_id, new_trace_id
from otel_wf.redaction import Redactor
from otel_wf.shell.launch import Launch
from otel_wf.worker.command import command_span, status_facts
from otel_wf.worker.failed_command import FailedCommand, Log, TaskInputs
from otel_wf.worker.inputs import find_for_command
from otel_wf.worker.saver import IncidentSaver, incident_of_command
from otel_wf.worker.start import Start
from otel_wf.worker.symptoms import examined, with_input_faults
from tests.support.secrets import assert_nowhere
from tests.support.tasks import Ran

SECRET = "PLANTED1x92mZq"


def test_a_work_folder_alone_gives_a_cause_and_an_incident_that_replays(workspace):
    script = "set -eo pipefail\ngzip -dc reads.gz 2> gzip.log | sort > sorted.txt\n"
    work = workspace.write("work/command.sh", script).parent
    (work / "reads.gz").write_bytes(subprocess.check_output(["gzip"], input=os.urandom(9999))[:5000])
    time.sleep(0.02)  # File times move in ticks.
    subprocess.run(": > began; sleep 0.02; bash command.sh 2> err; echo $? > status", shell=True, cwd=work)

    # From here on only the folder is read.
    launch = Launch(("bash", "-c", (work / "command.sh").read_text()), str(work), None, {"PATH": os.defpath})
    start_ns, end_ns = ((work / name).stat().st_mtime_ns for name in ("began", "status"))
    status, redactor = int((work / "status").read_text()), Redactor({})
    facts = {attr.RUN_ID: "run", attr.STEP: "unpack", attr.TASK_FOLDER: str(work)}
    task = Span(new_trace_id(), new_span_id(), None, "unpack", start_ns, end_ns, facts)
    span = command_span(task, launch, redactor, start_ns).with_attributes(status_facts(status))
    run = create_run(workspace.path / ".otel-wf", RunInfo("run", "flow", "test"))
    span = with_incident(span.ended(end_ns, "failed"), task, run, end_ns)[0]
    found = FailedCommand(span, task, (launch,), status, Start(start_ns), TaskInputs(str(work)))
    failed = examined(found._replace(stderr=Log((work / "err").read_text())), redactor, {})
    failed = with_input_faults(failed, redactor)
    failure = Failure.of(diagnosed(failed.span).attributes)
    assert (failure.cause, failure.program, failure.reason) == ("exit_status", "gzip", "truncated_input")
    assert failed.span.texts(attr.TRUNCATED_INPUTS) == (str(work / "reads.gz"),)
    incident = IncidentSaver(run, task, SavePolicy(), redactor, None).save(
        incident_of_command(failed, {}, Host("node1"), redactor).explained_by(failure),
        partial(find_for_command, failed, {}),
    )
    assert {"reads.gz"} <= (saved := {os.path.basename(e.path) for e in incident.inputs if e.stored})
    assert not saved & {"sorted.txt", "gzip.log"}
    work.rename(workspace.path / "gone")
    assert "The same failure" in workspace.cli("replay", run.incidents / incident.id, status=1).stderr


BODY = """
from otel_wf.diagnosis import culprit
from otel_wf.worker import symptoms

real, asked = culprit.culprit_of, []
culprit.culprit_of = symptoms.culprit_of = lambda facts: asked.append(1) or real(facts)

def task_raised():
    done = subprocess.run("echo no good >&2; exit 3", shell=True, stderr=subprocess.PIPE)
    raise RuntimeError(f"exit status {done.returncode}")

def task_count():
    Path("note").write_text(str(len(asked)))

def task_handled():
    subprocess.run(["false"])

def task_hidden():
    shell = subprocess.Popen("sh -c 'read line; kill -SEGV $$' | grep x", shell=True, stdin=subprocess.PIPE)
    stages_seen(2)
    shell.communicate(b"\\n")

def task_went_on():
    subprocess.run("kill -SEGV $$", shell=True)
    subprocess.run(["true"])
    {}["missing"]

def task_slow_to_pipe():
    first = subprocess.Popen("kill -SEGV $$", shell=True, stdout=subprocess.PIPE)
    os.waitid(os.P_PID, first.pid, os.WEXITED | os.WNOWAIT)
    sampled()
    second = subprocess.Popen(["sort"], stdin=first.stdout)
    if any([first.wait(), second.wait()]):
        raise RuntimeError("the pipe failed")
"""


@pytest.fixture(scope="module")
def ran(module_workspace):
    return Ran(module_workspace, BODY)


def test_a_failure_that_is_examined_blamed_and_saved_has_its_culprit_found_once(ran):
    assert ran.command("raised").text(attr.INCIDENT_ID) and ran.note("count") == "1"


def test_the_worker_writes_no_verdict_and_resolve_gives_each(ran):
    (path,) = ran.workspace.recording().folder.journals.iterdir()
    records = (journal.decode(line)[1] for line in path.read_bytes().splitlines())
    written = {name for each in records if hasattr(each, "span") for name in each.span.attributes}
    assert attr.STDERR_TAIL in written and not written & {attr.HANDLED, attr.HIDDEN, attr.CAUSE}
    marks = {
        name: (ran.below(name)[0].flag(attr.HANDLED), ran.below(name)[0].flag(attr.HIDDEN))
        for name in ("raised", "handled", "hidden", "went_on")
    }
    assert marks == {
        "raised": (False, False),
        "handled": (True, False),
        "hidden": (False, True),
        "went_on": (False, False),
    }
    assert "went on after this: sh died of SIGSEGV" in " ".join(ran.tasks["went_on"].texts(attr.EVIDENCE))


def test_a_stage_that_crashed_before_the_next_began_is_what_failed_the_pipe(ran):
    assert ran.tasks["slow_to_pipe"].text(attr.CAUSE) == "crash"


@pytest.mark.parametrize("file", ["db.yaml", "elsewhere/db.yaml"])
def test_a_secret_that_an_input_shows_leaves_the_same_commands_arguments_and_output(workspace, file):
    workspace.write(file, f"password: {SECRET}\n")
    workspace.cli("exec", "--", "sh", "-c", 'echo "bad login $0" >&2; exit 1', SECRET, file, status=1)
    assert len(workspace.json("incidents")) == 1
    assert_nowhere(workspace, [SECRET])


def test_an_incident_says_that_the_temporary_folder_was_missing(workspace):
    workspace.cli("exec", "--", "mktemp", status=1, env={"TMPDIR": workspace.path / "no/tmp"})
    (home,) = workspace.path.glob(".otel-wf/*/incidents/[!.]*")
    assert read_manifest(home).absent_folders == (str(workspace.path / "no"),)


def test_a_python_without_lzma_still_tells_which_input_is_cut_short(workspace):
    body = """
    import gzip
    sys.modules["lzma"] = None

    def task_unpack():
        Path("a.gz").write_bytes(gzip.compress(os.urandom(9999))[:5000])
        Path("b.xz").write_bytes(b"\\xfd7zXZ\\0\\0\\4")
        subprocess.run(["gzip", "-t", "a.gz", "b.xz"], check=True, stderr=subprocess.PIPE)
    """
    (cut,) = Ran(workspace, body).command("unpack").texts(attr.TRUNCATED_INPUTS)
    assert cut.endswith("/a.gz")


def test_threads_whose_commands_fail_together_each_make_room_for_their_own(workspace):
    body = """
    from concurrent.futures import ThreadPoolExecutor
    from otel_wf.worker import failures

    failures._MOST_RECENT = 2
    failures.FailedCommand.complained = property(lambda _: time.sleep(0.01) or True)  # Another thread's turn.

    def task_pool():
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(subprocess.call, ["false"] * 24)) == {1}
    """
    ran = Ran(workspace, body)
    assert ran.passed("pool") and [each.flag(attr.HANDLED) for each in ran.below("pool")] == [True] * 24
