"""Every way of starting a command gives one span, and behaves as it does without us."""

import pytest

from otel_wf.conventions import attributes as attr
from tests.support.tasks import Ran

STYLES = {
    "run": "subprocess.run(['sh', '-c', 'exit 3'])",
    "call_with_shell": "subprocess.call('exit 3', shell=True)",
    "by_position": "subprocess.Popen(['sh', '-c', 'exit 3'], -1, None, None, subprocess.PIPE).communicate()",
    "by_name": "subprocess.Popen(args=('sh', '-c', 'exit 3'), close_fds=False).wait(timeout=60)",
    "bytes_and_paths": "subprocess.run([Path('/bin/sh'), b'-c', b'exit 3'], cwd=Path('.'), env={b'A': b'1'})",
    "iterator": "subprocess.run(iter(['sh', '-c', 'exit 3']))",
    "getstatusoutput": "subprocess.getstatusoutput('exit 3')",
    "popen": "os.popen('exit 3').close()",
    "system": "os.system('exit 3')",
    "polled": "p = subprocess.Popen(['sh', '-c', 'exit 3'])\n    while p.poll() is None: time.sleep(0.01)",
    "bare_wait": "p = subprocess.Popen(['sh', '-c', 'exit 3']); assert os.wait() == (p.pid, 768); p.wait()",
    "in_a_thread": "t = threading.Thread(target=os.system, args=['exit 3']); t.start(); t.join()",
    "asyncio": "async def go(): await (await asyncio.create_subprocess_shell('exit 3')).wait()\n"
    "    asyncio.run(go())",
    "never_waited_for": "global p; p = subprocess.Popen(['sh', '-c', 'exit 3'])\n"
    "    os.waitid(os.P_PID, p.pid, os.WEXITED | os.WNOWAIT)",
}
BODY = (
    "".join(f"def task_{name}():\n    {code}\n" for name, code in STYLES.items())
    + r"""
def task_traceparent():
    os.putenv("SET_BY_C", "kept")
    show = "echo $TRACEPARENT $SET_BY_C >> note"
    subprocess.run(show, shell=True)
    os.system(show)
    own = {"A": "1"}
    subprocess.run(show, shell=True, env=own)
    assert own == {"A": "1"}

def task_own_traceparent():
    subprocess.run("echo $TRACEPARENT > note", shell=True, env={"TRACEPARENT": "mine"})

def task_signal():
    assert subprocess.run(["sh", "-c", "kill -TERM $$"]).returncode == -15

def task_sigpipe():
    writer = subprocess.Popen(["yes"], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    reader = subprocess.Popen(["head", "-1"], stdin=writer.stdout, stdout=subprocess.PIPE)
    writer.stdout.close()
    assert reader.communicate()[0] == b"y\n" and writer.wait() == -13

def task_timeouts_in_a_loop():
    p = subprocess.Popen("cat; sleep 0.3; echo intact >&2", shell=True, stdin=-1, stdout=-1, stderr=-1)
    given = b"in"
    while True:
        try:
            assert p.communicate(given, timeout=0.1) == (b"in", b"intact\n")
            break
        except subprocess.TimeoutExpired:
            given = None

def task_alarm():
    def ring(*_): raise TimeoutError("rang")
    signal.signal(signal.SIGALRM, ring)
    p = subprocess.Popen(["sleep", "60"])
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        p.wait()
    except TimeoutError:
        p.kill()
    assert p.wait() == -9

def task_hangs():
    from otel_wf.conventions.attributes import QUIET
    task = current_task()
    task.before_finish = lambda command: setattr(task, "activity", {QUIET: 0})
    with unsampled():
        task.activity = {QUIET: 900}
        subprocess.run(["sh", "-c", "kill $$"])

def task_not_utf8():
    Path(os.fsdecode(b"caf\xe9")).write_text("x")
    assert subprocess.check_output([b"cat", b"caf\xe9"]) == b"x"

def task_bad_arguments():
    for bad, error in (([1], TypeError), (["a\0b"], ValueError), ([], IndexError)):
        try:
            subprocess.run(bad)
        except error:
            continue
        raise AssertionError(bad)

def task_left_running():
    global left
    left = subprocess.Popen(["cat"], stdin=subprocess.PIPE)

def task_stderr_read_directly():
    p = subprocess.Popen("echo direct >&2; exit 1", shell=True, stderr=subprocess.PIPE, text=True)
    assert list(p.stderr) == ["direct\n"] and p.wait() == 1

def task_stderr_unread():
    p = subprocess.Popen("echo unread >&2; exit 1", shell=True, stderr=subprocess.PIPE)
    assert p.wait() == 1 and p.stderr.read() == b"unread\n"

def task_stderr_communicated():
    subprocess.run("echo communicated >&2; exit 1", shell=True, capture_output=True, text=True)

def task_stderr_appended():
    with open("log", "a") as log:
        print("earlier", file=log, flush=True)
        subprocess.run("echo appended >&2; exit 1", shell=True, stderr=log)

def task_stderr_nameless():
    import tempfile
    with tempfile.TemporaryFile() as log:
        subprocess.run("echo nameless >&2; exit 1", shell=True, stderr=log)

def task_stderr_merged():
    subprocess.run("echo merged >&2; exit 1", shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

def task_patched_functions_travel():
    import copy, dill, pickle
    class Cleaner:
        remove = os.remove
    for function in (os.remove, os.system, subprocess.Popen.wait):
        for clone in (pickle.loads(pickle.dumps(function)), dill.loads(dill.dumps(function)), copy.deepcopy(function)):
            assert clone.__name__ == function.__name__
    Path("x").touch()
    Cleaner().remove("x")
    assert os.unlink in os.supports_dir_fd and not os.listdir()

def task_reaping_handler():
    def reap(*_):
        try:
            while os.waitpid(-1, os.WNOHANG)[0]: pass
        except ChildProcessError: pass
    signal.signal(signal.SIGCHLD, reap)
    try:
        script = "until grep -qx do_wait /proc/$PPID/wchan; do sleep 0.01; done; exit 3"
        assert [subprocess.call(script, shell=True) for _ in range(3)] == [3, 3, 3]
    finally:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)

def task_sigchld_ignored():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    subprocess.run(["sleep", "0.1"])
    os.system("true")
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)

def task_putenv_with_threads():
    from concurrent.futures import ThreadPoolExecutor
    os.putenv("REF", "genome")
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(subprocess.getoutput, ["echo $REF"] * 40)) == {"genome"}

def task_stdin_is_not_held():
    import mmap
    with mmap.mmap(-1, 4096) as mapped, memoryview(mapped) as view:
        subprocess.run(["cat"], input=view, stdout=subprocess.DEVNULL)
    data = bytes(20 * MIB)
    held = sys.getrefcount(data)
    subprocess.run(["cat"], input=data, stdout=subprocess.DEVNULL)
    assert sys.getrefcount(data) == held

def task_forgotten():
    read_end, write_end = os.pipe()
    pid = subprocess.Popen(["cat"], stdin=read_end).pid
    os.close(read_end), os.close(write_end), os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    subprocess.run(["true"])  # Python reaps the first here.
    until(lambda: not current_task().commands)

def task_many():
    current_task().commands_begun = 998
    for _ in range(4): subprocess.run(["true"])

def task_line_as_program():
    try:
        subprocess.run("tool --password=hunter22 /data/in.bam")
    except FileNotFoundError:
        pass

def task_rough():
    import multiprocessing
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map(os.system, ["true", "true"]) == [0, 0]
    if (child := os.fork()) == 0:
        os._exit(subprocess.call(["true"]))
    assert os.waitpid(child, 0) == (child, 0)
    os.closerange(3, 1000)
    os.environ.clear()
    os.chdir("/")
    subprocess.run(["/bin/true"], check=True)
"""
)


@pytest.fixture(scope="module")
def ran(module_workspace):
    return Ran(module_workspace, BODY)


@pytest.mark.parametrize("style", STYLES)
def test_each_calling_style_gives_one_span_with_its_status(ran, style):
    task, command = ran.passed(style), ran.command(style)
    assert command.parent_id == task.span_id
    assert command.texts(attr.COMMAND_ARGS)[1:] == ("-c", "exit 3")
    assert command.integer(attr.EXIT_CODE) == 3
    assert command.text(attr.WORKING_DIRECTORY) == str(ran.workspace.path / f"task_{style}")
    assert command.flag(attr.HANDLED) and attr.INCIDENT_ID not in command.attributes


@pytest.mark.parametrize("style", sorted(STYLES.keys() - {"never_waited_for"}))
def test_each_calling_style_keeps_the_commands_cpu_time(ran, style):
    assert 0 < ran.command(style).number(attr.CPU_TIME) < 0.1


def test_a_child_gets_its_own_span_as_traceparent_and_loses_no_variable(ran):
    ran.passed("traceparent")
    first, second, third = (command.ref.traceparent for command in ran.below("traceparent"))
    assert ran.note("traceparent").splitlines() == [f"{first} kept", f"{second} kept", third]


def test_a_traceparent_that_the_job_sets_is_left_alone(ran):
    assert ran.note("own_traceparent") == "mine\n"


def test_death_by_signal_has_a_signal_and_no_exit_code(ran):
    ran.passed("signal")
    command = ran.command("signal")
    assert (command.text(attr.SIGNAL), command.integer(attr.EXIT_CODE)) == ("SIGTERM", None)


def test_sigpipe_reaches_the_writer_and_makes_no_incident(ran):
    ran.passed("sigpipe")
    writer, reader = ran.below("sigpipe")
    assert writer.text(attr.SIGNAL) == "SIGPIPE" and writer.flag(attr.HANDLED) and not reader.failed
    assert not ran.workspace.recording().folder.incidents.exists()


@pytest.mark.parametrize("name", ["timeouts_in_a_loop", "alarm"])
def test_an_interrupted_wait_leaves_one_span(ran, name):
    ran.passed(name)
    assert ran.command(name).duration_s >= 0.2


def test_a_look_between_a_hung_commands_exit_and_its_record_does_not_make_it_a_busy_one(ran):
    assert ran.command("hangs").number(attr.QUIET) == 900


def test_bytes_that_are_not_utf8_are_kept(ran):
    ran.passed("not_utf8")
    assert ran.command("not_utf8").texts(attr.COMMAND_ARGS) == ("cat", "caf\udce9")


def test_popen_raises_its_own_errors(ran):
    ran.passed("bad_arguments")
    assert not ran.below("bad_arguments")


def test_a_command_left_running_is_closed_with_no_invented_status(ran):
    command = ran.command("left_running")
    assert "still running" in command.text(attr.PROCESS_NOTE)
    assert not command.failed and attr.EXIT_CODE not in command.attributes


@pytest.mark.parametrize(
    "name", ["read_directly", "unread", "communicated", "appended", "nameless", "merged"]
)
def test_the_end_of_stderr_is_kept_wherever_it_went(ran, name):
    ran.passed(f"stderr_{name}")
    expected = {"read_directly": "direct"}.get(name, name)
    assert ran.command(f"stderr_{name}").text(attr.STDERR_TAIL) == expected + "\n"


def test_a_patched_function_can_still_be_pickled_copied_and_kept_in_a_class(ran):
    ran.passed("patched_functions_travel")


@pytest.mark.parametrize("name", ["reaping_handler", "putenv_with_threads", "stdin_is_not_held"])
def test_the_job_sees_what_it_would_without_us(ran, name):
    ran.passed(name)


def test_with_sigchld_ignored_status_and_cpu_are_unknown(ran):
    task = ran.passed("sigchld_ignored")
    assert attr.CPU_TIME not in task.attributes and "SIGCHLD" in task.text(attr.USAGE_NOTE)
    for command in ran.below("sigchld_ignored"):
        assert attr.EXIT_CODE not in command.attributes
        assert attr.CPU_TIME not in command.attributes or command.flag(attr.USAGE_PARTIAL)


def test_a_command_that_nobody_waits_for_is_closed_while_the_task_goes_on(ran):
    ran.passed("forgotten")
    assert "collected" in ran.below("forgotten")[0].text(attr.PROCESS_NOTE)


def test_a_whole_line_given_as_the_program_does_not_become_its_name(ran):
    command = ran.command("line_as_program")
    assert (command.name, command.text(attr.CAUSE)) == ("tool", "command_not_found")
    assert "hunter22" not in repr(command)


def test_a_fork_during_another_threads_first_command_does_not_hang(workspace):
    body = """
    def task_fork():
        thread = threading.Thread(target=subprocess.run, args=[["false"]])
        thread.start()
        children = []
        while thread.is_alive() and len(children) < 20:
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(subprocess.call(["false"]))
            children.append(child)
            time.sleep(0.002)
        assert {os.waitpid(child, 0)[1] for child in children} <= {256}
    """
    Ran(workspace, body).passed("fork")


def test_a_job_may_fork_close_descriptors_and_clear_its_environment(ran):
    ran.passed("rough")
    assert [command.integer(attr.EXIT_CODE) for command in ran.below("rough")] == [0, 0, 0, 0]
    assert all(span.end_ns for span in ran.spans)


def test_a_task_of_very_many_commands_spills_into_linked_traces(ran):
    task, commands = ran.tasks["many"], ran.below("many")
    assert [command.trace_id == task.trace_id for command in commands] == [True] * 2 + [False] * 2
    assert commands[-1].links == ((*task.ref, "part_of"),)
