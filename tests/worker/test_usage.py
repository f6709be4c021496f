"""Figures for workloads of known size: CPU and IO within 3%, memory within 5% or 10 MiB."""

import shutil

import pytest

from otel_wf.base.units import MIB
from otel_wf.recording.usage import Usage
from tests.support.containers import nobodys_workspace, public_folder
from tests.support.tasks import Ran

BODY = r"""
import shlex
from otel_wf.worker.usage import disk

disk._PATIENCE_S = 60  # A busy machine must not make a walk give up.
BURN = "import time\nwhile time.process_time() < {}: pass"
# It says that it has got this far, and stays as it is until a file of that name appears.
STAY = "import os, time\ndef stay(name):\n os.write(1, b'\\n')\n while not os.path.exists(name): time.sleep(0.01)\n"

def watch(command, processes, *names):
    "Run a command, and let it go on from each place where it stays once a sample has seen it there."
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        for name in names:
            for _ in range(processes):
                process.stdout.readline()
            time.sleep(0.06), sampled(), sampled()  # A new fork counts only once it cannot be a vfork.
            Path(name).touch()
        process.stdout.read()

def task_idle():
    sampled()

def task_pipe():
    first = shlex.join(python(STAY + "x = b'x' * (300 << 20); stay('go')"))
    second = shlex.join(python(STAY + "input(); x = b'x' * (200 << 20); stay('go')"))
    watch(["bash", "-c", f"{first} | {second}"], 1, "go")

def task_idle_after_heavy():
    sampled()

def task_forks():
    watch(python(STAY + "x = b'x' * (200 << 20); os.fork(); os.fork(); stay('go')"), 4, "go")

def task_fork_lets_go():
    code = "x = b'x' * (200 << 20); child = os.fork(); stay('let go')\n"
    code += "if not child: y = b'y' * (3 << 20); del x\nstay('end')"
    watch(python(STAY + code), 2, "let go", "end")

def task_spike_in_worker():
    sampled()
    with unsampled():
        assert b"x" * (150 * MIB)

def task_spike_in_child():
    child = subprocess.Popen(python("print(flush=True); input(); b'x' * (250 << 20)"), stdin=-1, stdout=-1)
    child.stdout.readline()
    sampled()
    with unsampled():
        child.communicate(b"\n")

def task_small_child_of_large_parent():
    held = b"x" * (300 * MIB)
    watch(["sh", "-c", "echo; until [ -e go ]; do sleep 0.05; done"], 1, "go")
    subprocess.run(["true"])

def task_cpu():
    subprocess.run(python(BURN.format(1.0)))
    began = time.thread_time()
    while time.thread_time() < began + 0.5: pass

def task_brief():
    subprocess.run(python(BURN.format(0.02) + "\nimport os; os.write(os.open('note', 65), b'%f' % time.process_time()); os._exit(0)"))
    subprocess.run(["dd", "if=/dev/zero", "of=/dev/null", "bs=1M", "count=20", "status=none"])

def task_io():
    subprocess.run("head -c 100M /dev/zero > big", shell=True)
    Path("big").read_bytes()
    os.remove("big")

def task_written_and_deleted():
    Path("big").write_bytes(bytes(100 * MIB))
    os.remove("big")

def task_crash_that_is_exported():
    with open("input", "wb") as file:
        file.truncate(300 * MIB)
    subprocess.run(["sh", "-c", "kill -SEGV $$", "input"])

def task_slow_to_save():
    from otel_wf.worker import saver
    copy_all = saver.IncidentSaver._copy_all
    saver.IncidentSaver._copy_all = lambda *given: (time.sleep(0.5), copy_all(*given))
    Path("input").write_text("x")
    try:
        subprocess.run(["sh", "-c", "kill -SEGV $$", "input"], check=True)
    finally:
        saver.IncidentSaver._copy_all = copy_all

def task_daemon():
    code = STAY + "x = b'x' * (120 << 20)\n" + BURN.format(1.0) + "\nprint(os.getpid(), flush=True); stay('go')"
    shell = subprocess.Popen(f"(setsid {shlex.join(python(code))} &)", shell=True, stdout=subprocess.PIPE)
    shell.wait()
    pid = int(shell.stdout.readline())
    until(lambda: pid in current_task().meter.tree.processes)
    sampled()
    Path("go").touch()
"""


@pytest.fixture(scope="module")
def ran():
    """As an ordinary user, who may read less of /proc than root, where that can be arranged."""
    folder = public_folder()
    yield Ran(nobodys_workspace(folder), BODY)
    shutil.rmtree(folder)


def used(ran, name):
    return Usage.of(ran.passed(name).attributes)


def above_idle_mib(ran, name):
    return (used(ran, name).peak_memory_bytes - used(ran, "idle").peak_memory_bytes) / MIB


def about_mib(expected):
    return pytest.approx(expected, rel=0.05, abs=10)


def test_the_stages_of_a_pipe_add_up_and_are_shown_one_by_one(ran):
    assert above_idle_mib(ran, "pipe") == about_mib(500)
    stages = sorted(
        Usage.of(stage.attributes).peak_memory_bytes / MIB for stage in ran.below("pipe", "stage")
    )
    assert stages == [about_mib(205), about_mib(305)]
    assert Usage.of(ran.command("pipe").attributes).peak_memory_bytes / MIB == about_mib(510)


def test_a_chained_task_inherits_nothing(ran):
    usage = used(ran, "idle_after_heavy")
    assert above_idle_mib(ran, "idle_after_heavy") == about_mib(0)
    assert usage.cpu_s < 0.05 and usage.read_bytes < 100_000 and usage.written_bytes == 0


def test_pages_shared_by_forks_count_once_but_four_times_in_the_rss_sum(ran):
    assert above_idle_mib(ran, "forks") == about_mib(205)
    assert used(ran, "forks").peak_rss_bytes > 800 * MIB


def test_shared_pages_that_a_fork_lets_go_are_not_taken_for_a_spike(ran):
    assert above_idle_mib(ran, "fork_lets_go") == about_mib(208)


@pytest.mark.parametrize(("name", "mib"), [("spike_in_worker", 150), ("spike_in_child", 255)])
def test_a_spike_between_samples_is_caught(ran, name, mib):
    assert above_idle_mib(ran, name) == about_mib(mib)
    assert used(ran, name).mean_memory_bytes < used(ran, name).peak_memory_bytes * 0.8


def test_a_small_child_of_a_large_parent_is_small_or_unknown(ran):
    sleep, true = (Usage.of(s.attributes) for s in ran.below("small_child_of_large_parent"))
    assert 0 < sleep.peak_memory_bytes < 10 * MIB
    assert true.peak_memory_bytes < 10 * MIB if true.peak_memory_bytes else "first sample" in true.note
    assert above_idle_mib(ran, "small_child_of_large_parent") == about_mib(300)


def test_cpu_covers_the_worker_and_its_commands(ran):
    usage = used(ran, "cpu")
    assert usage.cpu_s == pytest.approx(1.5, rel=0.03)
    assert usage.cpu_s == pytest.approx(usage.cpu_user_s + usage.cpu_system_s)
    assert Usage.of(ran.command("cpu").attributes).cpu_s == pytest.approx(1.0, rel=0.03)


def test_a_20_ms_command_counts(ran):
    burner, copier = (Usage.of(s.attributes) for s in ran.below("brief"))
    assert 0.02 <= (own_s := float(ran.note("brief"))) <= burner.cpu_s < own_s + 0.01
    assert (copier.read_bytes, copier.written_bytes) == pytest.approx((20 * MIB, 20 * MIB), rel=0.03)


def test_io_counts_cached_reads_too(ran):
    usage = used(ran, "io")
    assert (usage.read_bytes, usage.written_bytes) == pytest.approx((200 * MIB, 100 * MIB), rel=0.03)
    assert usage.storage_read_bytes < 50 * MIB


@pytest.mark.parametrize("name", ["io", "written_and_deleted"])
def test_a_deleted_file_is_still_in_the_disk_peak(ran, name):
    assert used(ran, name).peak_disk_bytes == pytest.approx(100 * MIB, rel=0.03)


def test_copying_a_failures_inputs_is_excluded_from_usage_usage(ran):
    (export,) = ran.below("crash_that_is_exported", "export")
    usage = used(ran, "crash_that_is_exported")
    assert export.integer("wf.export.size") == 300 * MIB
    assert usage.read_bytes < MIB and usage.written_bytes < MIB and usage.cpu_s < 0.1


def test_a_failed_tasks_duration_leaves_out_the_saving_of_its_inputs(ran):
    task, command = ran.tasks["slow_to_save"], ran.command("slow_to_save")
    (export,) = ran.below("slow_to_save", "export")
    ended_ns = ran.tasks["daemon"].start_ns  # It had ended by the time that the next task began.
    assert task.failed and export.duration_s >= 0.5
    assert command.end_ns <= task.end_ns <= ended_ns - (export.end_ns - export.start_ns)


def test_a_daemon_counts_while_it_can_be_recognised(ran):
    assert above_idle_mib(ran, "daemon") == about_mib(125)
    assert used(ran, "daemon").cpu_s == pytest.approx(1.0, abs=0.1)


def test_a_curve_holds_the_peak_and_ends_at_the_totals(ran):
    task = ran.tasks["pipe"]
    curve = ran.workspace.recording().curves([task.span_id])[task.span_id]
    assert max(point.memory_bytes for point in curve) == Usage.of(task.attributes).peak_memory_bytes
    assert curve[-1].cpu_s == Usage.of(task.attributes).cpu_s


def test_what_cannot_be_measured_is_null(ran):
    usage = used(ran, "idle")
    assert (usage.gpu_peak_memory_bytes, usage.gpu_percent, usage.input_bytes) == (None, None, None)
