"""Secrets that only the engine can name stay out of the recording, the endpoint, notifications and packs."""

import json
from importlib.util import find_spec

import pytest

from tests.support.containers import IMAGE
from tests.support.secrets import assert_nowhere
from tests.support.workspace import QUICK, wait_for

needs_snakemake = pytest.mark.skipif(not find_spec("snakemake"), reason="Snakemake needs Python 3.11")

# The tool gets the workflow's password under a harmless name.
CWL = """
cwlVersion: v1.2
class: Workflow
inputs: {password: string, sample: string}
outputs: []
steps:
  fetch:
    in: []
    out: [token]
    run:
      class: CommandLineTool
      baseCommand: "true"
      inputs: []
      outputs: {token: {type: string, outputBinding: {outputEval: '$(runtime.cores)PLANTEDmade'}}}
  login:
    in: {word: password, sample: sample, access_token: fetch/token}
    out: []
    run:
      class: CommandLineTool
      baseCommand: [sh, -c, 'echo "login failed for $0 $1 $2 $3" >&2; exit 1']
      inputs:
        word: {type: string, inputBinding: {position: 1}}
        api_token: {type: string, default: PLANTEDdefault, inputBinding: {position: 2}}
        access_token: {type: string, inputBinding: {position: 3}}
        sample: {type: string, inputBinding: {position: 4}}
      outputs: []
"""
WDL = """
version 1.0
workflow flow {
  input { String password  String sample }
  call login { input: word = password, sample = sample }
}
task login {
  input { String word  String sample  String api_token = "PLANTEDdefault" }
  command <<< echo "login failed for ~{word} ~{api_token} ~{sample}" >&2; exit 1 >>>
  runtime { docker: "IMAGE"  memory: "200M" }
}
"""
SNAKEFILE = """
configfile: "config.yaml"
envvars: "MY_LOGIN", "SAMPLE"
rule all:
    input: "a", "b", "c"
rule from_variable:
    output: "a"
    shell: "env > seen; (echo login $MY_LOGIN failed for $SAMPLE >&2; false) 2> a.log"
rule in_exception:
    output: "b"
    run: raise ValueError(f"bad request to /api/{config['apikey']}/{os.environ['LAB']}/list")
rule in_arguments:
    output: "c"
    params: word=config["db"]["password"]
    shell: "false -P {params.word}"
"""


@pytest.fixture
def sending(receiver, inbox):
    return {"OTEL_WF_ENDPOINT": receiver.url, "TOIL_OTEL_ENDPOINT": None, "OTEL_WF_NOTIFY": inbox.url}


def assert_hidden(workspace, receiver, inbox=None):
    assert receiver.spans
    assert_nowhere(workspace, ["PLANTED", "swordfish"], receiver)
    if inbox:
        wait_for(lambda: "[redacted:" in inbox.text and " failed after " in inbox.text, "the messages")
        assert "PLANTED" not in inbox.text and "swordfish" not in inbox.text
    assert "NA12878" in workspace.cli("why").stdout


def test_cwl_inputs_defaults_and_outputs_stay_out_also_after_a_restart(workspace, receiver, inbox, sending):
    workspace.write("flow.cwl", CWL)
    command = ["toil-cwl-runner", "--jobStore=store", "--no-container", *QUICK]
    inputs = ["flow.cwl", "--password", "swordfish", "--sample", "NA12878"]
    said = workspace.run(*command, "--logDebug", *inputs, env=sending, status="fail").stderr
    issued = [line for line in said.splitlines() if "_toil_worker" in line]
    assert issued and "swordfish" not in str(issued)
    workspace.run(*command, "--restart", *inputs, env=sending, status="fail")
    assert_hidden(workspace, receiver, inbox)


def test_wdl_inputs_and_defaults_stay_out(docker, receiver):
    workspace = docker.workspace()
    workspace.write("flow.wdl", WDL.replace("IMAGE", IMAGE))
    workspace.write("in.json", json.dumps({"flow.password": "swordfish", "flow.sample": "NA12878"}))
    command = ["toil-wdl-runner", "flow.wdl", "in.json", "--container=docker", *QUICK]
    workspace.run(*command, status="fail")
    workspace.prefix = []  # The daemon's network does not reach the receiver.
    workspace.cli("send", "--endpoint", receiver.url)
    assert_hidden(workspace, receiver)


@needs_snakemake
def test_snakemakes_config_and_envvars_stay_out_and_its_jobs_get_no_credentials(
    workspace, receiver, inbox, sending
):
    workspace.write("Snakefile", SNAKEFILE)
    workspace.write("config.yaml", "db: {user: sam, password: swordfish}")
    env = {"MY_LOGIN": "PLANTEDlogin", "LAB": "PLANTED1x92mZq", "SAMPLE": "NA12878", **sending}
    env["OTEL_EXPORTER_OTLP_HEADERS"] = "x-site=PLANTEDheader"
    options = ["-c1", "-k", "--envvars", "LAB", "--config", "apikey=PLANTEDconfig"]
    workspace.run("snakemake", "--scheduler=greedy", *options, env=env, status=1)
    assert len(workspace.json("incidents")) == 3
    assert_hidden(workspace, receiver, inbox)
    assert "PLANTEDheader" not in (workspace.path / "seen").read_text()
    assert {headers["x-site"] for _, headers, _ in receiver.requests} == {"PLANTEDheader"}
