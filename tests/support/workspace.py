"""A folder in which a test runs workflows and commands as a user would."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from otel_wf.recording.folder import find_run
from otel_wf.recording.reader import Recording

BIN = Path(sys.executable).parent
WORKFLOWS = Path(__file__).parent.parent / "workflows"
QUICK = (
    "--retryCount=0",
    "--defaultMemory=200M",
    "--defaultDisk=10M",
    "--disableProgress",
    "--servicePollingInterval=0.2",
)
SCRIPT = """\
import os, signal, subprocess, sys, time
from toil.common import Toil
from toil.job import Job

{body}

if __name__ == "__main__":
    options = Job.Runner.getDefaultArgumentParser().parse_args()
    with Toil(options) as toil:
        print(toil.restart() if options.restart else toil.start(Job.wrapJobFn(root)))
"""


def wait_for(condition, what, seconds=120):
    """The first true value of condition(). The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return value


class Workspace:
    def __init__(self, path):
        self.path = Path(path)
        (self.path / "tmp").mkdir(exist_ok=True)
        self.env = {k: v for k, v in os.environ.items() if "OTEL_" not in k and k != "TRACEPARENT"}
        self.env.update(
            PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}",
            TOIL_OTEL_ENDPOINT="local",
            OTEL_WF_STRICT="1",
            OTEL_WF_END_WAIT="2m",  # An endpoint has all of a run when it ends, however loaded the machine is.
            TOIL_HISTORY="0",
            TMPDIR=str(self.path / "tmp"),
        )
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)
        self.prefix = []  # Put before every command, to run it in another place or as another user.

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def start(self, *command, env=None, **options):
        """A value of None in env removes the variable."""
        merged = {k: str(v) for k, v in {**self.env, **(env or {})}.items() if v is not None}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.path, **options}
        options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.Popen(
            [*self.prefix, *map(str, command)], env=merged, text=True, errors="replace", **options
        )

    def run(self, *command, status=0, env=None, input=None, **options):
        """status is the exit status to insist on; "fail" is any but 0, and None is any."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        with self.start(*command, env=env, **options) as process:
            try:
                stdout, stderr = process.communicate(input)
            except BaseException:
                process.kill()
                raise
        as_expected = process.returncode != 0 if status == "fail" else status in (None, process.returncode)
        assert as_expected, f"{command} exited {process.returncode}\n{stdout}\n{(stderr or '')[-8000:]}"
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def toil_command(self, body, *options, store="store"):
        """The command for a Python workflow whose root job is the function root(job) in body."""
        script = self.write("flow.py", SCRIPT.format(body=textwrap.dedent(body)))
        return [sys.executable, script, self.path / store, *QUICK, *options]

    def toil(self, body, *options, store="store", **how):
        return self.run(*self.toil_command(body, *options, store=store), **how)

    def cli(self, *arguments, **how):
        return self.run("otel-wf", *arguments, **how)

    def json(self, *arguments, **how):
        return json.loads(self.cli(*arguments, "--json", **how).stdout)

    def recording(self, run=None):
        return Recording(find_run(self.path / ".otel-wf", run))

    def spans(self, *types):
        return sorted(self.recording().spans(*types), key=lambda span: span.start_ns)
