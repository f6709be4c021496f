import os

import pytest

from otel_wf.engines.toil.debugging.addresses import changed_parts, readdressed

# Each job fails until a file named mended exists. The database tells which start of it a client reached.
FLOW = """
    import socket, socketserver, threading
    HERE = os.path.dirname(os.path.abspath(__file__))

    def note(name, text):
        with open(os.path.join(HERE, name), "a") as file:
            file.write(text + "\\n")

    def ask(host, port):
        with socket.create_connection((host, int(port))) as connection:
            return connection.recv(100).decode()

    class Database(Job.Service):
        def __init__(self, upstream=None):
            super().__init__(memory="50M", cores=0.1, disk="1M")
            self.upstream = upstream

        def start(self, job):
            if os.path.exists(os.path.join(HERE, "no-database")):
                raise OSError("no licence")
            answer = "via " + ask(*self.upstream) if self.upstream else os.environ.get("STARTED_BY", "toil")
            reply = lambda connection, *_: connection.sendall(answer.encode())
            self.server = socketserver.TCPServer(("127.0.0.1", 0), reply)
            threading.Thread(target=self.server.serve_forever, daemon=True).start()
            return self.server.server_address

        def check(self):
            return True

        def stop(self, job):
            self.server.shutdown()
            note("stops", os.environ.get("STARTED_BY", "toil"))

    def fail_unless_mended(word):
        if not os.path.exists(os.path.join(HERE, "mended")):
            raise ValueError("cannot parse " + word)

    def direct(job, address, reads):
        path = job.fileStore.readGlobalFile(reads["sample"][0])
        word = open(path).read()
        print("heard", ask(*address), "and", os.environ["FROM_THE_RUN"])
        if os.environ.get("STARTED_BY"):
            open(path, "w").write("spoiled")
            job.fileStore.jobStore.delete_file(reads["sample"][0])
        fail_unless_mended(word)
        job.addChildJobFn(shard, 0)
        return job.fileStore.writeGlobalFile(path)

    def between(job, address):
        job.addChildJobFn(indirect, "db://%s:%d/x" % address)

    def indirect(job, url):
        if not os.path.exists(os.path.join(HERE, "mended")):  # Toil's own restart leaves this address stale.
            print("heard", ask(*url[5:-2].split(":")))
        fail_unless_mended(url)

    def shard(job, number):
        fail_unless_mended(str(number))

    def bystander(job):
        fail_unless_mended("anything")

    def last(job, result):
        note("result", open(job.fileStore.readGlobalFile(result)).read())

    def serve(job, reads):
        first = Database()
        inner = job.addService(Database(job.addService(first)), parentService=first)
        job.addChildJobFn(between, inner)
        job.addChildJobFn(bystander, checkpoint=True)
        return job.addChildJobFn(direct, inner, {"sample": [reads]}).rv()

    def root(job):
        with open("reads.fq", "w") as file:
            file.write("ACGT")
        served = job.addChildJobFn(serve, job.fileStore.writeGlobalFile("reads.fq"))
        job.addChildJobFn(shard, 1)
        job.addChildJobFn(shard, 2)
        job.addFollowOnJobFn(last, served.rv())
"""
HERE = {"STARTED_BY": "debug-job"}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def failed(module_workspace):
    # The run's limit is too low for reads.fq, and must not become debug-job's.
    module_workspace.toil(
        FLOW, env={"FROM_THE_RUN": "its variable", "OTEL_WF_EXPORT_LIMIT": 3}, status="fail"
    )
    module_workspace.before = contents(module_workspace.path / "store")
    return module_workspace


@pytest.fixture
def debug(failed, tmp_path):
    def run(*arguments, store=failed.path / "store", **how):
        env = {**HERE, "OTEL_WF_DIR": failed.path / ".otel-wf"}
        done = failed.cli("debug-job", store, *arguments, cwd=tmp_path, env=env, **how)
        assert contents(failed.path / "store") == failed.before
        return done

    return run


def test_a_job_fails_again_with_its_services_files_and_environment(failed, debug, tmp_path):
    stops = (failed.path / "stops").read_text()
    done = debug("direct", status=1)
    assert done.stdout == "heard via debug-job and its variable\n"
    assert "direct failed: ValueError: cannot parse ACGT" in done.stderr
    assert "otel-wf: warning" not in done.stderr
    assert (failed.path / "stops").read_text() == stops + "debug-job\n" * 2
    assert (tmp_path / "debug-direct/inputs/reads.fq").read_text() == "ACGT"
    assert [path.read_text() for path in (tmp_path / "debug-direct/work").rglob("*.tmp")] == ["spoiled"]


def test_an_address_that_another_job_passed_on_is_replaced(debug):
    done = debug("indirect", status=1)
    assert done.stdout == "heard via debug-job\n"
    assert "new address in place of the old, in 1 value" in done.stderr


def test_the_command_that_why_prints_opens_pdb_at_the_fault(failed, debug):
    [failure] = [failure for failure in failed.json("why") if failure["step"] == "direct"]
    _, _, store, *arguments = failure["commands"][0].split()
    assert arguments == [failure["incident"], "--pdb"]
    done = debug(*arguments, store=store, input="p word\nup\np ask(*address)\nq\n", status=1)
    assert "(Pdb) 'ACGT'" in done.stdout
    assert "(Pdb) 'via debug-job'" in done.stdout


def test_a_service_that_cannot_start_is_named_with_its_old_address(failed, debug):
    blocker = failed.write("no-database", "")
    try:
        said = debug("direct", status=1).stderr
    finally:
        blocker.unlink()
    assert "OSError: no licence). Start the service Database (module flow in" in said
    assert "which was at ('127.0.0.1', " in said
    assert "ConnectionRefusedError" in debug("direct", "--no-services", status=1).stderr


def test_a_service_is_tried_after_its_parent_and_stopped(failed, debug):
    hosts = [task for task in failed.json("tasks") if task["step"] == "Database"]
    said = debug(hosts[-1]["job_id"]).stderr
    assert said.count("started the service Database") == 2
    assert "Database started, and passed its check" in said


def test_a_job_that_holds_no_address_is_told_which_changed(debug):
    said = debug("bystander", status=1).stderr
    assert "hold no address of Database" in said
    assert "which was at ('127.0.0.1', " in said


def test_a_shard_is_found_by_its_step_or_its_id(failed, debug, tmp_path):
    assert "2 failed jobs fit 'shard'" in debug("shard", "--no-run").stderr
    ids = [task["job_id"] for task in failed.json("tasks") if task["step"] == "shard"]
    said = [debug(job_id, status=1).stderr for job_id in ids]
    assert sorted(text.partition("failed: ValueError: cannot parse ")[2][0] for text in said) == ["1", "2"]
    assert sorted(os.listdir(tmp_path)) == ["debug-shard", "debug-shard-2", "debug-shard-3"]


def test_wrong_names_say_what_there_is(failed, debug, tmp_path):
    assert "  indirect" in debug("nonesuch", status=1).stderr
    assert "has run to its end" in debug("serve", status=1).stderr
    assert "is no job store" in debug("direct", store="nowhere", status=1).stderr
    assert "Give --dir a new or empty folder" in debug("direct", "--dir", failed.path, status=1).stderr
    assert not os.listdir(tmp_path)


def test_a_mended_job_succeeds_and_the_run_still_restarts(failed, debug):
    failed.write("mended", "")
    assert "direct succeeded, and added 1 job that did not run" in debug("direct").stderr
    assert not (failed.path / "result").exists()
    failed.toil(FLOW, "--restart", env={"FROM_THE_RUN": "its variable"})
    assert (failed.path / "result").read_text() == "ACGT\n"


def test_only_whole_parts_of_an_address_are_replaced():
    changes = dict(
        changed_parts({"host": "node1", "port": 5000, "n": 1}, {"host": "me", "port": 6000, "n": 2})
    )
    values = ["node1:5000", "node12:50001", 5000, 1, None]
    assert [readdressed(value, changes) for value in values] == ["me:6000", "node12:50001", 6000, 1, None]
