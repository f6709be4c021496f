"""What status, tasks and report cost on large synthetic runs, beside parsing the recording once.

From the project's root: PYTHONPATH=. python benchmarks/showing.py [TASKS...]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.synthetic import synthetic_run

PARSE = """
import pathlib, sys
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.reader import Recording
for span in Recording(RunFolder(pathlib.Path(sys.argv[1]))).spans():
    pass
"""


def cost(*arguments: object) -> float:
    """A Python process's CPU seconds."""
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{arguments} failed")
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    for tasks in map(int, sys.argv[1:] or (10_000, 100_000)):
        with tempfile.TemporaryDirectory() as scratch:
            run = synthetic_run(Path(scratch), tasks, curve_points=20).folder.path
            report = Path(scratch, "report.html")
            parse_s = cost("-c", PARSE, run)
            print(f"{tasks:,} tasks: parsing every span takes {parse_s:.1f} s of CPU")
            for command in (["status"], ["tasks", "--csv"], ["report", "-o", report]):
                cpu_s = cost("-m", "otel_wf", *command, run)
                print(f"  {command[0]:7}{cpu_s:6.1f} s  {cpu_s / parse_s:5.2f} x parsing")
            print(f"  the report is {report.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
