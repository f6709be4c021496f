import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import apprise
import pytest
import requests
from apprise.plugins.discord import NotifyDiscord

from otel_wf.base.text import inert
from otel_wf.conventions import attributes as attr
from otel_wf.notifications import notifier
from otel_wf.notifications.apprise_process import problems
from tests.support.leader import start_session
from tests.support.live import UNTIL_RELEASED, running
from tests.support.messages import TOKEN
from tests.support.watched import NAME_THE_WATCHER, WAIT_UNTIL_SEEN
from tests.support.workspace import wait_for

DISCORD = f"discord://{'1' * 18}/{'a' * 64}"
BODY = f"""
if sys.argv[0].endswith("flow.py"):
    from otel_wf.notifications import notifier
    notifier._PAUSE_S = 1
def align(job):
    subprocess.check_call("env >&2; echo 'Error: <!channel> @here bad read' >&2; exit 3", shell=True)
def hides(job):
    {NAME_THE_WATCHER}
    subprocess.check_call(["bash", "-c", "sh -c '{WAIT_UNTIL_SEEN}; kill -SEGV $$' | cat"])
def waits(job):
    assert "OTEL_WF_NOTIFY" not in os.environ
    subprocess.check_call({UNTIL_RELEASED!r}, shell=True)
def root(job):
    for function in (align, align, align, hides, waits):
        job.addChildJobFn(function, cores=0.1)
"""


def test_toil_tells_of_each_kind_once_while_it_runs_and_of_its_end(workspace, inbox):
    command = workspace.toil_command(BODY, "--logDebug", "--setEnv=OTEL_WF_NOTIFY", "--clean=never")
    with running(workspace, *command, env={"OTEL_WF_NOTIFY": inbox.url}, status=1):
        wait_for(lambda: "bad read" in inbox.text and "hidden crash" in inbox.text, "two kinds")
    wait_for(lambda: inbox.messages[-1]["title"] == "flow failed", "the end")
    assert sum(each["message"].count("bad read") for each in inbox.messages) == 1
    assert "<!channel>" not in inbox.text and "@here" not in inbox.text
    assert "3 attempts" in inbox.messages[-1]["message"] and inbox.messages[-1]["type"] == "failure"
    replay = next(
        line for line in inbox.text.splitlines() if line.startswith("otel-wf replay") and "gdb" not in line
    )
    assert "bad read" in workspace.run("sh", "-c", replay, status=3).stderr
    assert [row["status"] for row in workspace.json("tasks", "--step", "waits")] == ["succeeded"]
    files = [path for path in workspace.path.rglob("*") if path.is_file()]
    assert not [path for path in files if TOKEN.encode() in path.read_bytes()]
    assert TOKEN not in str(workspace.spans())


def test_a_healthy_snakemake_run_sends_only_its_end_and_its_rules_see_no_url(workspace, inbox):
    workspace.write(
        "Snakefile", 'rule all:\n    output: "env"\n    shell: "grep -q x /dev/null || env > {output}"\n'
    )
    workspace.run("snakemake", "-c1", env={"OTEL_WF_ENDPOINT": "local", "OTEL_WF_NOTIFY": inbox.url})
    wait_for(lambda: inbox.messages, "the end")
    assert [each["type"] for each in inbox.messages] == ["success"]
    assert TOKEN not in (workspace.path / "env").read_text()


def test_5000_failures_of_500_kinds_make_a_few_messages(tmp_path, inbox, monkeypatch):
    monkeypatch.setattr(notifier, "_PAUSE_S", 3600)  # However long this takes, it falls within one pause.
    session = start_session(tmp_path, OTEL_WF_NOTIFY=inbox.url)
    for number in range(5000):
        job = session.jobs.issue("job", {attr.STEP: f"step{number % 500}"})
        session.jobs.finish(job.span_id, time.time_ns(), {attr.JOB_EXIT_CODE: 1}, failed=True)
    session.finish(RuntimeError())
    wait_for(lambda: "flow failed" in inbox.text and "more kinds." in inbox.text, "the messages")
    assert len(inbox.messages) <= 3 and max(len(each["message"]) for each in inbox.messages) < 4000


def test_calls_of_exec_agree_on_one_message_and_keep_text_back(workspace, inbox):
    script = (
        "seq 6 | xargs -P3 -I@ otel-wf exec --run r --name call --label NA@ -- sh -c 'env; ls /private/NA@'"
    )
    done = workspace.run(
        "sh", "-c", script, env={"OTEL_WF_NOTIFY": inbox.url, "OTEL_WF_SEND_TEXT": 0}, status=123
    )
    wait_for(lambda: inbox.messages, "the message")
    assert len(inbox.messages) == 1 and "call: exit_status (ls" in inbox.text and TOKEN not in done.stdout
    assert not [word for word in ("NA", "private", str(workspace.path)) if word in inbox.text]


def test_a_run_ends_while_its_receiver_still_hangs(workspace, inbox):
    inbox.hangs = True
    workspace.toil("def root(job): pass", env={"OTEL_WF_NOTIFY": inbox.url})
    assert wait_for(lambda: inbox.messages, "the request") and not inbox.closing.is_set()


def test_doctor_checks_urls_without_quoting_them_and_sends_only_when_asked(workspace, inbox):
    def check(url, *options, status=0):
        rows = workspace.json("doctor", *options, env={"OTEL_WF_NOTIFY": url}, status=status)
        return next(row["detail"] for row in rows if row["check"] == "notify")

    assert "knows" in check(inbox.url) and not inbox.messages
    assert "was sent" in check(inbox.url, "--notify") and len(inbox.messages) == 1
    assert (
        check(f"{inbox.url}, nothing://{TOKEN}", status=1)
        == "OTEL_WF_NOTIFY: URL 2 is not one that Apprise knows"
    )


@pytest.mark.parametrize("url", ["slack://T1AAAAAAA/B1AAAAAAA/" + "C" * 24, DISCORD])
def test_no_mention_or_disguised_link_reaches_a_chat(url, monkeypatch):
    """Apprise's own plugins make the request, which stops before the network."""
    sent = []

    def send(self, request, **options):
        sent.append(request.body if isinstance(request.body, str) else request.body.decode())
        raise requests.ConnectionError

    monkeypatch.setattr(requests.Session, "send", send)
    text = inert("@everyone x@here <!channel> <@U123> <http://a.example|click> [click](http://a.example)")
    assert problems(url, text, text) and sent
    assert not [
        each for each in ("@everyone", "@here", "<!channel", "<@U", "<http", "](http") if each in sent[0]
    ]


@pytest.fixture
def discord(monkeypatch):
    """Point Apprise's Discord plugin at a local webhook with Discord's limit, and yield what it takes."""
    taken = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            content = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["content"]
            taken.extend([content] if len(content) <= 2000 else [])
            self.send_response(204 if len(content) <= 2000 else 400)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        monkeypatch.setattr(NotifyDiscord, "notify_url", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(apprise.NotifyBase, "overflow_mode", apprise.OverflowMode.UPSTREAM)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield taken
        server.shutdown()


@pytest.mark.parametrize(
    ("length", "title"), [(3500, "flow failed"), (3500, "t" * 200), (1995, "flow failed")]
)
def test_a_long_message_reaches_discord_whole(discord, length, title):
    body = ("#" * 99 + "\n") * (length // 100) + "#" * (length % 100)
    assert problems(DISCORD, title, body) == []
    assert len(discord) > 1 and "".join(discord).count("#") == body.count("#")


def test_a_users_own_overflow_stays(discord):
    assert problems(DISCORD + "?overflow=upstream", "flow failed", "#" * 3500) and not discord
    assert problems(DISCORD + "?overflow=truncate", "flow failed", "#" * 3500) == [] and len(discord) == 1
