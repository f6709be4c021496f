"""How many of our source files a real Toil worker runs code in, for one healthy task and for one failure."""

import json

from benchmarks.measure import as_users_run_it

# Loading a module is not counted, only a call of one of its functions.
COUNTING = """
import atexit, json, os, sys, _thread

def note(frame, event, argument):
    code = frame.f_code
    if event == "call" and "/otel_wf/" in code.co_filename and code.co_flags & 1 and code.co_name[0] != "<":
        called.add(code.co_filename)

def report():
    loaded = [name for name in sys.modules if name.startswith("otel_wf")]
    with open(os.environ["COUNTS"], "w") as file:
        json.dump([len(called), len(loaded)], file)

if sys.argv[0].endswith("_toil_worker"):
    called, start = set(), _thread.start_new_thread
    _thread.start_new_thread = lambda run, args: start(lambda: (sys.setprofile(note), run(*args)), ())
    sys.setprofile(note)
    atexit.register(report)
"""
RUN = "subprocess.run('sleep 0.2; {}', shell=True, check=True)"
TASKS = {
    "a task that does nothing": "pass",
    "a healthy task with one command": RUN.format("echo ACGT | sort > out"),
    "a task whose command fails": RUN.format("echo ACGT | gzip -d"),
}


def files(folder: str, rounds: int) -> None:
    for what, line in TASKS.items():
        workspace = as_users_run_it(folder)
        site, counts = workspace.write("site/sitecustomize.py", COUNTING).parent, workspace.path / "counts"
        workspace.toil(f"def root(job): {line}", env={"PYTHONPATH": site, "COUNTS": counts}, status=None)
        called, loaded = json.loads(counts.read_text())
        print(f"{'files run by ' + what:<58}{called:8}   of {loaded} modules loaded", flush=True)
