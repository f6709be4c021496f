"""Runs scripts as the tasks of one real worker, and says which of them `otel-wf why` calls suspect."""

import json
import subprocess

from otel_wf.conventions import attributes as attr
from tests.corpus.silent_cases import SETUP
from tests.support.servers import CACHE
from tests.support.tasks import Ran

BODY = """
import json
from otel_wf.worker.usage import stage_exits
stage_exits.SUPPORTED &= os.environ["STATUSES"] == "True"
HOME = Path.cwd()

def run(script):
    for path in (HOME / "data").iterdir():
        os.symlink(path, path.name)
    shell = "sh" if script.startswith("sh:") else "bash"
    subprocess.run([shell, "-c", script.removeprefix("sh:")], check=True, stdout=subprocess.DEVNULL)

for number, script in enumerate(json.loads(Path("scripts.json").read_text())):
    globals()[f"task_{number}"] = lambda script=script: run(script)
"""


def is_held_out(number):
    return number % 3 == 2


def suspects(workspace, scripts, *, statuses):
    """For each script, its entry of `why`, or None. Without ``statuses``, the kernel's help is turned off."""
    (data := workspace.path / "data").mkdir()
    subprocess.run(["bash", "-ec", SETUP], cwd=data, env=workspace.env, check=True, capture_output=True)
    workspace.write("scripts.json", json.dumps(scripts))
    env = {"STATUSES": statuses, "PATH": f"{workspace.env['PATH']}:{CACHE}/r/bin", "TOIL_OTEL_ENDPOINT": None}
    with (workspace.path / "worker.log").open("a") as log:  # As an engine's worker has it.
        ran = Ran(workspace, BODY, env=env, stderr=log)
    failed = {
        scripts[int(name)]: task.texts(attr.EVIDENCE) for name, task in ran.tasks.items() if task.failed
    }
    assert not failed, failed
    why = {entry["step"]: entry for entry in workspace.json("why")}
    assert {name for name, task in ran.tasks.items() if task.flag(attr.SUSPECT)} == why.keys()
    return [why.get(str(number)) for number in range(len(scripts))]
