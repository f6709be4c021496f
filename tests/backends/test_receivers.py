"""What a real Alertmanager posts, with the receivers as they are shipped."""

import json
import os
import subprocess

import requests

from tests.backends.stack import CONFIG, running_stack
from tests.support.servers import program, serving
from tests.support.workspace import wait_for

ALERT = {
    "labels": {"alertname": "WorkflowSubprocessFailed", "wf_run_id": "r1"},
    "annotations": {
        "summary": "bwa failed (crash) in step <!channel> & co of exome",
        "trace": "http://localhost:16686/trace/ab12",
        "replay": "otel-wf replay i1",
        "advise": "",
    },
}


def posted(stack):
    requests.post(stack.url("alertmanager") + "/api/v2/alerts", json=[ALERT], timeout=60).raise_for_status()
    return wait_for(lambda: stack.alerts, "a message")[0]


def test_the_slack_message_says_what_failed_and_what_to_run(tmp_path):
    with running_stack(tmp_path) as stack:
        config = tmp_path / "alertmanager.yml"
        config.write_text(config.read_text().replace("receiver: webhook", "receiver: slack"))
        stack.start("alertmanager")
        (message,) = posted(stack)["attachments"]
    assert (message["title"], message["title_link"]) == (
        "firing: WorkflowSubprocessFailed r1",
        ALERT["annotations"]["trace"],
    )
    assert message["text"].strip().splitlines() == [
        "replay: otel-wf replay i1",
        "summary: bwa failed (crash) in step &lt;!channel&gt; &amp; co of exome",
        "trace: http://localhost:16686/trace/ab12",
    ]


def test_under_compose_the_webhook_is_the_hosts(tmp_path):
    """Its entry point runs in busybox as in the image, with the host's name given as Compose gives it."""
    listing = subprocess.check_output([program("docker-compose"), "config", "--format=json"], cwd=CONFIG)
    service = json.loads(listing)["services"]["alertmanager"]
    assert service["extra_hosts"] == ["host.docker.internal=host-gateway"]
    (tmp_path / "hosts").write_text("127.0.0.1 host.docker.internal\n")
    (tmp_path / "alertmanager").symlink_to(program("prometheus-alertmanager"))
    with running_stack(tmp_path) as stack:
        words = [
            w.replace("$$", "$").replace("/etc/otel-wf", str(tmp_path))
            for w in (*service["entrypoint"], *service["command"])
        ]
        with_hosts = [
            program("unshare"),
            "-rm",
            "sh",
            "-c",
            'mount --bind hosts /etc/hosts && exec "$@"',
            "sh",
        ]
        command = [
            *with_hosts,
            program("busybox"),
            *words,
            f"--web.listen-address=127.0.0.1:{stack.port['alertmanager']}",
        ]
        env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "NO_PROXY": "*"}
        with serving(command, stack.port["alertmanager"], log=tmp_path / "log", env=env, cwd=tmp_path):
            assert posted(stack)["annotations"]["replay"] == "otel-wf replay i1"
    assert "//127.0.0.1:" not in (tmp_path / "on-the-host.yml").read_text()
