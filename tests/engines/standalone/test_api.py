import sys

import pytest

from otel_wf.base.units import MIB

WORKER = """
    import multiprocessing, os, subprocess, sys, threading, time
    import dill, otel_wf

    def work(mib, cpu_s):
        held, until = b"x" * (mib << 20), time.process_time() + cpu_s
        while time.process_time() < until:
            pass

    @otel_wf.task("decorated")
    def double(number):
        return 2 * number

    def overlap(barrier):
        with otel_wf.task("overlapping"):
            barrier.wait()
            subprocess.run(["true"])
            barrier.wait()

    def in_pool(number):
        with otel_wf.task("pooled", label=number):
            pass

    with otel_wf.task("big", inputs="data.txt", cores=2, memory="1G"):
        work(200, 0.6)
    with otel_wf.task("small"):
        work(1, 0.05)
    assert (double(1), double(2)) == (2, 4)
    assert dill.dumps(double, recurse=True)  # By value, as pools of other processes send a script's functions.
    try:
        with otel_wf.task("raising", inputs=["data.txt"]):
            raise KeyError("mine")
    except KeyError as error:
        print("caught", error)
    barrier = threading.Barrier(2)
    threads = [threading.Thread(target=overlap, args=(barrier,)) for _ in range(2)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(in_pool, range(4))
    os.chdir("tmp")
    print("TRACEPARENT" in os.environ)
    with otel_wf.task("exiting"):
        sys.exit(0)
"""


@pytest.fixture(scope="module")
def worker(module_workspace):
    module_workspace.write("data.txt", "12345")
    return module_workspace.run(sys.executable, module_workspace.write("pool.py", WORKER))


@pytest.fixture(scope="module")
def steps(module_workspace, worker):
    found = {}
    for task in module_workspace.json("tasks"):
        found.setdefault(task["step"], []).append(task)
    return found


def test_each_task_has_only_its_own_usage(steps):
    [big], [small] = steps["big"], steps["small"]
    assert big["peak_memory_bytes"] > 200 * MIB > 2 * small["peak_memory_bytes"]
    assert big["cpu_s"] > 0.55 > 2 * small["cpu_s"]
    assert (big["input_bytes"], big["requested_cores"], big["requested_memory_bytes"]) == (5, 2, 10**9)
    assert small["input_bytes"] is None


def test_an_exception_passes_through_and_leaves_an_incident(module_workspace, worker):
    assert (worker.stdout, worker.stderr) == ("caught 'mine'\nFalse\n", "")
    [failure] = module_workspace.json("why")
    assert (failure["step"], failure["cause"]) == ("raising", "exception")
    incident = module_workspace.recording().folder.incidents / failure["incident"]
    assert [path.read_text() for path in incident.rglob("data.txt")] == ["12345"]


def test_tasks_that_overlap_in_a_process_do_not_claim_its_usage(module_workspace, steps):
    assert [(task["cpu_s"], task["peak_memory_bytes"]) for task in steps["overlapping"]] == [(None, None)] * 2
    commands = module_workspace.spans("subprocess")
    assert sorted(span.parent_id for span in commands) == sorted(task["id"] for task in steps["overlapping"])


def test_calls_forks_and_a_change_of_folder_stay_in_one_run(module_workspace, steps):
    assert [run["workflow"] for run in module_workspace.json("runs")] == ["pool"]
    assert len(steps["decorated"]) == 2
    assert sorted(task["name"] for task in steps["pooled"]) == [f"pooled.{n}" for n in range(4)]
    assert steps["exiting"][0]["status"] == "succeeded"
    assert not list(module_workspace.recording().folder.journals.iterdir())


def test_a_bad_setting_does_not_stop_the_block(workspace):
    script = "import otel_wf\nwith otel_wf.task('step', run='a/b'): print('ran')"
    done = workspace.run(sys.executable, "-c", script)
    assert done.stdout == "ran\n"
    assert "cannot name a run" in done.stderr


def test_a_decorated_coroutine_or_generator_is_timed_while_it_runs(workspace):
    script = """
    import asyncio, time, otel_wf

    @otel_wf.task("coroutine")
    async def fetch():
        await asyncio.sleep(0.3)
        raise KeyError

    @otel_wf.task("generator")
    def lines():
        yield time.sleep(0.3)

    assert list(lines()) == [None]
    asyncio.run(fetch())
    """
    workspace.run(sys.executable, workspace.write("work.py", script), status=1)
    rows = [(row["step"], row["status"], row["duration_s"] >= 0.3) for row in workspace.json("tasks")]
    assert rows == [("generator", "succeeded", True), ("coroutine", "failed", True)]


def test_memory_with_no_unit_is_not_taken_for_a_few_kilobytes(workspace):
    assert "give a unit" in workspace.cli("exec", "--memory", "32000", "--", "true", status="fail").stderr
