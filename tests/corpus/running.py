"""Runs the corpus as one real workflow for each engine, and scores what `otel-wf why` says of it."""

import json
import shlex
import subprocess
from pathlib import Path

import tomlkit

from tests.support.containers import IMAGE
from tests.support.workspace import QUICK

ENGINES = ("python", "cwl", "snakemake", "wdl")
PYTHON = """
import json

def run(job, folder, case):
    os.chdir(folder)
    if "python" in case:
        exec(compile(case["python"], "job.py", "exec"), {"os": os, "sys": sys, "subprocess": subprocess})
    else:
        subprocess.run(["bash", "-c", case["command"]], check=True)

def root(job):
    for folder, case in json.load(open(os.environ["CASES"])).items():
        job.addChildJobFn(run, folder, case, name=case["name"], memory="500M").description.jobName = case["name"]
"""


def cases(part):
    content = tomlkit.parse((Path(__file__).parent / f"{part}.toml").read_text()).unwrap()
    return [*content["failure"], *content["healthy"]]


def run(workspace, engine, chosen):
    """The entries of `why` for each case's name."""
    folders = {}
    for case in chosen:
        (folder := workspace.path / "cases" / case["name"]).mkdir(parents=True)
        subprocess.run(
            ["bash", "-ec", case.get("setup", "")],
            cwd=folder,
            env=workspace.env,
            check=True,
            capture_output=True,
        )
        folders[str(folder)] = case
    {"python": _python, "cwl": _cwl, "snakemake": _snakemake, "wdl": _wdl}[engine](workspace, folders)
    ran = {task.name.split(".")[-1] for task in workspace.recording().tasks() if task.end_ns}
    assert ran >= {case["name"] for case in chosen}
    why = workspace.json("why")
    return {case["name"]: [entry for entry in why if case["name"] in entry["tasks"]] for case in chosen}


def verdict(case, entries):
    """Right, wrong, or vague: it claims nothing that is false, but lacks the program, the reason or the line."""
    if "cause" not in case or len(entries) != 1:
        return "right" if "cause" not in case and not entries else "wrong"
    (entry,) = entries
    if any(entry[key] not in (None, case.get(key)) for key in ("cause", "program", "reason")):
        return "wrong"
    is_quoted = " ".join(case.get("quote", "").split()) in " ".join(entry["evidence"])
    return (
        "right"
        if is_quoted and all(entry[key] == case.get(key) for key in ("program", "reason"))
        else "vague"
    )


def _in_folder(folder, case):
    return f"cd {shlex.quote(folder)}\n{case['command']}"


def _python(workspace, folders):
    listed = workspace.write("cases.json", json.dumps(folders))
    workspace.toil(PYTHON, env={"CASES": listed}, status=None)


def _cwl(workspace, folders):
    def step(folder, case):
        tool = {"class": "CommandLineTool", "baseCommand": ["bash", "-c", _in_folder(folder, case)]}
        return {"in": {}, "out": [], "run": {**tool, "inputs": {}, "outputs": {}}}

    steps = {case["name"]: step(folder, case) for folder, case in folders.items()}
    flow = {"cwlVersion": "v1.2", "class": "Workflow", "inputs": {}, "outputs": {}, "steps": steps}
    workspace.run("toil-cwl-runner", *QUICK, workspace.write("flow.cwl", json.dumps(flow)), status=None)


def _snakemake(workspace, folders):
    rules = [f"rule all:\n    input: {[case['name'] + '.done' for case in folders.values()]!r}"]
    for folder, case in folders.items():
        text = _in_folder(folder, case).replace("{", "{{").replace("}", "}}")
        rules.append(f"rule {case['name']}:\n    output: touch('{case['name']}.done')\n    shell: {text!r}")
    (workspace.path / "Snakefile").write_text("\n".join(rules) + "\n")
    with (workspace.path / "log").open("w") as log:
        env = {"OTEL_WF_ENDPOINT": "local"}
        workspace.run("snakemake", "--cores=2", "--keep-going", env=env, stderr=log, status=None)


def _wdl(workspace, folders):
    runtime = f'runtime {{ docker: "{IMAGE}" memory: "200M" }}'
    tasks = [
        f"task {c['name']} {{\ncommand <<<\n{c['command']}\n>>>\n{runtime}\n}}" for c in folders.values()
    ]
    calls = "\n".join(f"call {case['name']}" for case in folders.values())
    (workspace.path / "flow.wdl").write_text(
        "\n".join(("version 1.0", *tasks, f"workflow flow {{\n{calls}\n}}"))
    )
    workspace.run("toil-wdl-runner", "flow.wdl", "--container=docker", *QUICK, status=None)
