"""One real Toil run in which each way to call a tool crashes on one shard."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.incidents import crashing
from tests.incidents.crashing import BAD, SEGFAULT
from tests.incidents.terminal import terminal
from tests.support.servers import program

SECRET = "hunter2-not-for-packs"
FLOW = """
import shlex, tempfile
HERE = {here!r}
TOOL = HERE + "/tools/crasher"

def plain(job, reads):
    subprocess.run([TOOL, job.fileStore.readGlobalFile(reads), "-o", HERE + "/results/out.txt"], check=True)

def shell(job, reads):
    path = job.fileStore.readGlobalFile(reads, os.path.join(job.fileStore.getLocalTempDir(), "it's a.txt"))
    environment = dict(os.environ, PATH=HERE + "/tools:" + os.environ["PATH"])
    subprocess.run(f"crasher < {{shlex.quote(path)}} > out.txt", shell=True, check=True, env=environment)

def timed_pipe(job, reads):
    pipe = f"set -eo pipefail && cat {{job.fileStore.readGlobalFile(reads)}} | {{TOOL}} | sort"
    with open("out.txt", "a") as out:
        line = "/usr/bin/time -f 'KB: %M' bash -c " + shlex.quote(pipe)
        process = subprocess.Popen(line, shell=True, stdout=out, stderr=subprocess.PIPE)
        process.communicate()
    if process.returncode:
        raise RuntimeError(f"exited {{process.returncode}}")

def chained(job, reads):
    first = subprocess.Popen(["cat", job.fileStore.readGlobalFile(reads)], stdout=subprocess.PIPE)
    second = subprocess.Popen([TOOL], stdin=first.stdout, stdout=subprocess.PIPE)
    first.stdout.close()
    third = subprocess.Popen(["sort"], stdin=second.stdout, stdout=subprocess.DEVNULL)
    second.stdout.close()
    if any([stage.wait() for stage in (first, second, third)]):
        raise RuntimeError("the pipe failed")

def piped_text(job, reads):
    text = open(job.fileStore.readGlobalFile(reads)).read()
    subprocess.run([TOOL], input=text, text=True, check=True, capture_output=True)

def unnamed_stdin(job, reads):
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(open(job.fileStore.readGlobalFile(reads), "rb").read())
        file.seek(5)
        subprocess.run([TOOL], stdin=file, check=True)

def listed(job, reads):
    with open("samples.txt", "w") as samples:
        print(HERE + "/data/good.txt", job.fileStore.readGlobalFile(reads), sep="\\n", file=samples)
    subprocess.run([TOOL, "@samples.txt"], check=True)

def indexed(job, reads):
    subprocess.run([TOOL, "-x", HERE + "/data/genome"], check=True)

def in_variable(job, reads):
    subprocess.run([TOOL, "-e"], check=True, env={{"READS": HERE + "/data/bad.txt"}})

def deleting(job, reads):
    subprocess.run([TOOL, "-d", job.fileStore.readGlobalFile(reads, "mine.txt", mutable=True)], check=True)

def hidden(job, reads):
    subprocess.run(f"{{TOOL}} {{job.fileStore.readGlobalFile(reads)}} | grep -q TTTT", shell=True, check=True, stderr=subprocess.DEVNULL)

def with_secret(job, reads):
    path, key = job.fileStore.readGlobalFile(reads), HERE + "/data/.netrc"
    script = f'echo "$1 $API_TOKEN"; : {{key}}; exec {{TOOL}} {{path}}'
    subprocess.run(["sh", "-c", script, "sh", "--token=" + os.environ["API_TOKEN"]], check=True, stdout=subprocess.PIPE)

def raising(job, reads):
    raise KeyError("no such contig")

def killed(job, reads):
    path = job.fileStore.readGlobalFile(reads, "reads.txt")
    outlive_worker = '[ -n "$REPLAYING" ] || {{ read nothing; exit; }}'
    command = subprocess.Popen(["sh", "-c", f"{{outlive_worker}}; {{TOOL}} {{path}}"], stdin=subprocess.PIPE)
    os.kill(os.getpid(), signal.SIGKILL)

def handled(job, reads):
    subprocess.run(["grep", "absent", job.fileStore.readGlobalFile(reads)])
    subprocess.run("yes | head -1", shell=True, check=True)

def root(job):
    good, bad = (job.fileStore.writeGlobalFile(f"{{HERE}}/data/{{name}}.txt") for name in ("good", "bad"))
    for shape in (plain, shell, timed_pipe, chained):
        job.addChildJobFn(shape, good)
    for shape in (plain, shell, timed_pipe, chained, piped_text, unnamed_stdin, listed, indexed, in_variable,
                  deleting, hidden, with_secret, raising, killed, handled):
        job.addChildJobFn(shape, bad)
"""
SHAPES = ["plain", "shell", "timed_pipe", "chained"]
WAYS_TO_AN_INPUT = ["piped_text", "unnamed_stdin", "listed", "indexed", "in_variable", "deleting"]


@pytest.fixture(scope="module")
def place(module_workspace):
    return module_workspace


@pytest.fixture(scope="module")
def incidents(place):
    program("time")
    crashing.prepare(place)
    place.write("data/genome.idx", BAD)
    place.write("data/.netrc", "machine example.org password swordfish\n")
    (place.path / "results").mkdir()
    place.env["API_TOKEN"] = SECRET
    found = crashing.run_python(place, FLOW.format(here=str(place.path)))
    del place.env["API_TOKEN"]
    shutil.rmtree(place.path / "data")
    (place.path / "results/out.txt").unlink(missing_ok=True)
    return found


def manifest(incident):
    return json.loads(Path(incident["path"], "manifest.json").read_text())


def test_only_real_failures_make_incidents(incidents):
    assert set(incidents) == {*SHAPES, *WAYS_TO_AN_INPUT, "hidden", "with_secret", "raising", "killed"}


@pytest.mark.core
@pytest.mark.parametrize("shape", SHAPES + WAYS_TO_AN_INPUT)
def test_a_moved_pack_gives_the_same_signal(place, incidents, shape):
    assert (incidents[shape]["program"], incidents[shape]["signal"]) == ("crasher", "SIGSEGV")
    crashing.check_pack_replays_elsewhere(place, incidents[shape])


@pytest.mark.parametrize("shape", SHAPES)
def test_gdb_stops_in_the_faulting_function(place, incidents, shape):
    crashing.check_gdb_names_the_function(place, incidents[shape])


def test_gdb_finds_a_crash_that_the_shell_hid(place, incidents):
    saved = manifest(incidents["hidden"])
    names = [each["name"] for each in saved["candidates"] or [saved["program"]]]
    assert names in (["crasher", "grep"], ["crasher"])  # On a busy machine it lives long enough to be seen.
    crashing.check_gdb_names_the_function(place, incidents["hidden"])


def test_on_a_terminal_gdb_stays_at_its_prompt(place, incidents):
    program("gdb")
    with terminal(place, "otel-wf", "replay", incidents["timed_pipe"]["id"], "--gdb") as session:
        session.answer("(gdb) ", "print line")
        session.answer('"BAD\\n"\r\n', "quit")
    assert "$1 = " in session.screen
    assert session.status == SEGFAULT


@pytest.mark.parametrize("shape", SHAPES)
def test_a_fixed_binary_takes_the_crashers_place(place, incidents, shape):
    result = place.cli("replay", incidents[shape]["id"], "--swap", "tools/fixed")
    assert "It did not fail this time; the run had SIGSEGV" in result.stderr


def test_a_replay_writes_neither_to_the_incident_nor_among_the_real_results(place, incidents):
    before = crashing.fingerprint(place.path / ".otel-wf")
    place.cli("replay", incidents["deleting"]["id"], status=SEGFAULT)
    place.cli("replay", incidents["plain"]["id"], "--swap=tools/fixed", "--dir=mended")
    assert crashing.fingerprint(place.path / ".otel-wf") == before
    assert os.listdir(place.path / "results") == []
    assert Path(f"{place.path}/mended/root{place.path}/results/out.txt").read_text() == "done\n"


def test_a_deleted_input_is_restored_from_the_job_store(incidents):
    (entry,) = manifest(incidents["deleting"])["inputs"]
    assert entry["state"] == "restored"
    assert Path(incidents["deleting"]["path"], entry["stored"]).read_text() == BAD


def test_identical_inputs_are_stored_once(incidents):
    copies = [p for each in incidents.values() for p in Path(each["path"]).rglob("*") if p.is_file()]
    bad = [path for path in copies if path.read_bytes() == BAD.encode()]
    assert len(bad) >= len(incidents)
    assert len({path.stat().st_ino for path in bad}) == 1


def test_secrets_stay_out_of_a_pack_and_come_back_from_the_caller(place, incidents):
    name = incidents["with_secret"]["id"]
    assert ".netrc (left out: it may hold a secret)" in place.cli("pack", name, "-o", "secret.tar.gz").stdout
    everything = place.run("tar", "xzOf", "secret.tar.gz").stdout
    assert SECRET not in everything and "swordfish" not in everything
    place.run("tar", "xzf", "secret.tar.gz")
    for command in (["otel-wf", "replay", name], ["sh", f"incident-{name}/replay.sh"]):
        assert "redacted, and not set here: API_TOKEN" in place.run(*command, status=SEGFAULT).stderr
        given = place.run(*command, status=SEGFAULT, env={"API_TOKEN": "a new 'one'"})
        assert given.stdout == "--token=a new 'one' a new 'one'\n"
        assert "not set here: API_TOKEN" not in given.stderr


def test_an_exception_gets_its_inputs_and_a_pointer_to_debug_job(place, incidents):
    name = incidents["raising"]["id"]
    said = place.cli("replay", name, "--dir=raised", status=1).stderr
    assert "KeyError: 'no such contig'" in said
    assert f"otel-wf debug-job file:{place.path}/store {name} --pdb" in said
    assert (place.path / "raised/work/bad.txt").read_text() == BAD


def test_the_leader_rebuilds_a_killed_workers_incident(place, incidents):
    result = place.cli(
        "replay", incidents["killed"]["id"], "--dir=rebuilt", env={"REPLAYING": 1}, status=SEGFAULT
    )
    assert "rebuilt from its journal" in result.stderr and "A different failure" in result.stderr
    assert (place.path / "rebuilt/work/reads.txt").read_text() == BAD


@pytest.mark.core
def test_a_cwl_tool_replays(workspace):
    crashing.prepare(workspace)
    incident = crashing.run_cwl(workspace, "--no-container")
    shutil.rmtree(workspace.path / "data")
    assert (incident["step"], incident["program"]) == ("parse", "crasher")
    crashing.check_pack_replays_elsewhere(workspace, incident)
    crashing.check_gdb_names_the_function(workspace, incident)
    workspace.cli("replay", incident["id"], "--swap=tools/fixed", "--dir=mended")
    assert (workspace.path / "mended/work/parsed.txt").read_text() == BAD
