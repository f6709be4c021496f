"""The collector with gateway.yaml on top: TLS, and a token for every sender."""

import shutil
import subprocess

import pytest
import requests

from tests.backends.stack import running_stack
from tests.support.servers import program

TOKEN = "0f3a9c1e7b5d2468"
FLOW = """
def root(job):
    subprocess.run(["true"], check=True)
"""


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    request = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=gateway -keyout key.pem -out cert.pem"
    command = [program("openssl"), *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    (folder / "tokens").write_text(f"another-token # one group\n{TOKEN} # another\n")
    return folder


@pytest.fixture(scope="module")
def stack(tmp_path_factory, secrets):
    servers = "jaeger", "prometheus", "collector"
    with running_stack(tmp_path_factory.mktemp("stack"), *servers, gateway=secrets) as stack:
        yield stack


def sender(secrets, token):
    header = token and f"Authorization=Bearer%20{token}"
    return {
        "REQUESTS_CA_BUNDLE": requests.certs.where(),
        "OTEL_EXPORTER_OTLP_CERTIFICATE": secrets / "cert.pem",
        "OTEL_EXPORTER_OTLP_HEADERS": header,
    }


@pytest.mark.parametrize("signal", ["traces", "metrics"])
@pytest.mark.parametrize("header", [None, "Bearer wrong", "Bearer #", "Bearer"])
def test_a_request_without_a_token_is_refused(stack, secrets, signal, header):
    url, headers = f"https://127.0.0.1:{stack.port['http']}/v1/{signal}", {"Authorization": header}
    assert (
        requests.post(url, json={}, headers=headers, verify=secrets / "cert.pem", timeout=60).status_code
        == 401
    )


def test_a_gateway_with_no_tokens_yet_lets_nobody_in(secrets, tmp_path):
    shutil.copytree(secrets, tmp_path / "secrets")
    (tmp_path / "secrets/tokens").write_text("")
    with running_stack(tmp_path, "collector", gateway=tmp_path / "secrets") as stack:
        url = f"https://127.0.0.1:{stack.port['http']}/v1/traces"
        assert requests.post(url, json={}, verify=secrets / "cert.pem", timeout=60).status_code == 401


def test_a_run_with_a_token_gets_through(stack, secrets, workspace):
    endpoint = f"https://127.0.0.1:{stack.port['http']}"
    workspace.toil(FLOW, env={"TOIL_OTEL_ENDPOINT": endpoint, **sender(secrets, TOKEN)})
    recording = workspace.recording()
    assert stack.wait_for_trace(recording).keys() == {span.span_id for span in recording.spans()}
    stack.wait_for_end(recording.info.id)


def test_a_run_without_a_token_is_kept_and_can_be_sent_with_one(stack, secrets, workspace):
    endpoint = f"grpcs://127.0.0.1:{stack.port['grpc']}"
    workspace.toil(FLOW, env={"TOIL_OTEL_ENDPOINT": endpoint, **sender(secrets, None)})
    recording = workspace.recording()
    workspace.cli("send", "--endpoint", endpoint, env=sender(secrets, "wrong"), status="fail")
    assert stack.jaeger.trace(recording.state().trace_id) == []
    assert stack.query(f'wf_run_status{{wf_run_id="{recording.info.id}"}}') == []
    workspace.cli("send", "--endpoint", endpoint, env=sender(secrets, TOKEN))
    assert stack.wait_for_trace(recording).keys() == {span.span_id for span in recording.spans()}
    stack.wait_for_end(recording.info.id)
