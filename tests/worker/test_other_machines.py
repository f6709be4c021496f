"""GPUs, cgroups and systems without /proc are not to be had here, so these tests use stand-ins."""

import pytest

from otel_wf.base.cpu_budget import CpuBudget
from otel_wf.base.units import GIB, MIB
from otel_wf.recording.usage import Usage, report_interval_s
from otel_wf.worker.usage import disk
from otel_wf.worker.usage.cgroup import CgroupMeter, job_cgroup
from otel_wf.worker.usage.task_meter import sample_interval_s
from tests.support.tasks import Ran
from tests.support.workspace import Workspace

NVML = """
import os
from types import SimpleNamespace as Record

class NVMLError(Exception): pass
def nvmlInit(): pass
def nvmlDeviceGetCount(): return 3
def nvmlDeviceGetHandleByIndex(index):
    if index == 0: raise NVMLError  # Another job's.
    return ["whole", "divided"][index - 1]
def nvmlDeviceGetMaxMigDeviceCount(card): return 7 if card == "divided" else 0
def nvmlDeviceGetMigDeviceHandleByIndex(card, index):
    if index != 3: raise NVMLError
    return "instance"
def nvmlDeviceGetComputeRunningProcesses(device):
    if device == "divided": raise NVMLError
    return [Record(pid=os.getpid(), usedGpuMemory=2**30), Record(pid=1, usedGpuMemory=2**35)]
def nvmlDeviceGetProcessUtilization(device, since):
    if device != "whole": raise NVMLError
    return [Record(pid=pid, smUtil=use, timeStamp=since + 1) for pid, use in ((os.getpid(), 40), (1, 55))]
"""


def test_only_the_tasks_own_gpu_use_counts(workspace):
    workspace.write("pynvml.py", NVML)
    body = "def task_gpu(): until(lambda: current_task().meter.gpu); sampled()"
    usage = Usage.of(Ran(workspace, body).passed("gpu").attributes)
    assert (usage.gpu_peak_memory_bytes, usage.gpu_percent) == (2 * GIB, 40)


def test_without_proc_psutil_gives_cpu_and_memory_and_io_is_null(workspace):
    workspace.write(
        "site/sitecustomize.py", "from otel_wf.worker.usage import procfs\nprocfs.available = lambda: False"
    )
    ran = Ran(
        workspace,
        """
        def task_mac():
            child = subprocess.Popen(python("x = b'x' * (200 << 20); print(flush=True); input()"), stdin=-1, stdout=-1)
            child.stdout.readline(), sampled(), child.communicate(b"\\n")
        """,
        env={"PYTHONPATH": workspace.path / "site"},
    )
    task, command = Usage.of(ran.passed("mac").attributes), Usage.of(ran.command("mac").attributes)
    assert command.peak_memory_bytes == pytest.approx(205 * MIB, abs=10 * MIB)
    assert task.peak_memory_bytes > command.peak_memory_bytes and task.cpu_s > command.cpu_s > 0
    assert task.read_bytes is None and command.written_bytes is None and "no /proc" in task.note


@pytest.mark.parametrize(
    ("membership", "environ", "expected"),
    [
        (
            "0::/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_batch/user/task_0",
            {"SLURM_JOB_ID": "77", "SLURM_JOB_SLUID": "sEKNKTV3WPV500"},
            "/c/system.slice/slurmstepd.scope/sEKNKTV3WPV500",
        ),
        (
            "0::/system.slice/slurmstepd.scope/job_77/step_batch/user/task_0",
            {"SLURM_JOB_ID": "77"},
            "/c/system.slice/slurmstepd.scope/job_77",
        ),
        (
            "4:memory:/slurm/uid_5/job_77/step_batch\n0::/",
            {"SLURM_JOB_ID": "77"},
            "/c/memory/slurm/uid_5/job_77",
        ),
        ("0::/slurm/job_777", {"SLURM_JOB_ID": "77"}, None),
        ("0::/user.slice/session-3.scope", {}, None),
        ("0::/kubepods/pod1/abc", {"KUBERNETES_SERVICE_HOST": "x"}, "/c"),
    ],
)
def test_only_a_cgroup_of_the_job_alone_is_used(membership, environ, expected):
    assert job_cgroup(membership, environ, "/c") == expected


def test_a_later_task_does_not_inherit_the_cgroups_peak_or_kills(tmp_path):
    def kernel_says(peak, kills):
        (tmp_path / "memory.peak").write_text(f"{peak}\n")
        (tmp_path / "memory.events").write_text(f"oom 9\noom_kill {kills}\noom_group_kill 0\n")

    kernel_says(10, 0)
    first = CgroupMeter(str(tmp_path), first_task=True)
    kernel_says(500, 1)
    later = CgroupMeter(str(tmp_path), first_task=False)
    assert (first.peak_bytes(), first.oom_kills(), later.peak_bytes(), later.oom_kills()) == (500, 1, None, 0)


def test_a_scratch_folder_too_slow_to_measure_is_unknown_and_not_its_earlier_size(tmp_path, monkeypatch):
    meter = disk.DiskMeter(str(tmp_path))
    meter.measure()
    (tmp_path / "late").write_bytes(bytes(MIB))
    monkeypatch.setattr(disk, "_LAST_PATIENCE_S", -1)
    meter.measure_last()
    assert (meter.peak_bytes, meter.note) == (None, disk.TOO_MANY_FILES)


def test_sampling_is_dense_at_first_and_sparse_on_the_fifth_day():
    assert [sample_interval_s(age_s) for age_s in (0, 1, 9, 60, 5 * 86400)] == [0.02, 0.2, 1, 2, 5]
    assert report_interval_s(5 * 86400) == 60


def test_a_costly_reading_is_put_off_in_proportion(monkeypatch):
    cpu_s = iter([0, 0.7])
    monkeypatch.setattr("time.thread_time", lambda: next(cpu_s))
    monkeypatch.setattr("time.monotonic", lambda: 0)
    ration = CpuBudget(share=0.002, allowance_s=0.1)
    with ration:
        assert ration.allows()
    assert ration.wait_s() == pytest.approx(300)


MAPS_A_FILE = """
import re
from otel_wf.worker.usage import procfs

TOOL = "import mmap, time; m = mmap.mmap(0, 0, prot=mmap.PROT_READ); m[::4096]; x = b'x' * 50 * 2**20; print(flush=True); time.sleep(600)"

def task_make_the_file():
    Path("../db").write_bytes(b"x" * 200 * MIB)

def task_two_readers():
    readers = [subprocess.Popen(python(TOOL), stdin=open("../db"), stdout=subprocess.PIPE) for _ in range(2)]
    [reader.stdout.readline() for reader in readers], sampled()
    [(reader.terminate(), reader.wait()) for reader in readers]

if os.environ["KERNEL"] == "4.18":
    real = procfs.read
    procfs.read = lambda *given: re.sub(rb"Pss_\\w+:.*\\n", b"", real(*given))
"""


def test_before_linux_5_3_a_mapped_file_counts_once_too(tmp_path):
    peaks = []
    for kernel in ("4.18", "this one"):
        (tmp_path / kernel).mkdir()
        ran = Ran(Workspace(tmp_path / kernel), MAPS_A_FILE, env={"KERNEL": kernel})
        peaks.append(Usage.of(ran.passed("two_readers").attributes).peak_memory_bytes)
    assert peaks[0] == pytest.approx(peaks[1], abs=10 * MIB) and 300 * MIB < peaks[0] < 350 * MIB


ARENAS = """
import ctypes

def task_threads():
    together = threading.Barrier(4)
    threads = [threading.Thread(target=lambda: (bytes(9999), together.wait())) for _ in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    ctypes.CDLL(None).malloc_stats()
"""


def test_the_threads_of_a_job_of_one_core_each_get_a_malloc_arena(workspace):
    body = ARENAS + "\nspan_of = Worker.task_span\n"
    body += (
        "Worker.task_span = lambda self, name, step, _: span_of(self, name, step, {'wf.request.cores': 1})"
    )
    assert Ran(workspace, body).output.stderr.count("Arena ") >= 5
