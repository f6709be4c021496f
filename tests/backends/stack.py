"""The real collector, Jaeger 2, Prometheus and Alertmanager on collector-config/. Only the ports differ."""

import contextlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import requests
from dateutil.parser import isoparse

from tests.support.jaeger import Jaeger
from tests.support.servers import free_port, program, serving
from tests.support.workspace import wait_for

ROOT = Path(__file__).parents[2]
CONFIG = ROOT / "collector-config"
PORTS = {
    "grpc": 4317,
    "http": 4318,
    "collector_stats": 8888,
    "jaeger_otlp": 14318,
    "jaeger_grpc": 16685,
    "jaeger": 16686,
    "prometheus": 9090,
    "alertmanager": 9093,
    "webhook": 9095,
}


class Stack:
    """Each server starts and stops on its own, and keeps its data in between."""

    def __init__(self, folder):
        self.folder = folder
        self.alerts = []  # As the webhook received them.
        self._webhook = ThreadingHTTPServer(("127.0.0.1", 0), Webhook)
        self._webhook.alerts = self.alerts
        threading.Thread(target=self._webhook.serve_forever, args=(0.05,), daemon=True).start()
        self.port = {**{name: free_port() for name in PORTS}, "webhook": self._webhook.server_port}
        moved = {str(usual): str(self.port[name]) for name, usual in PORTS.items()}
        for path in (*CONFIG.glob("*.y*ml"), *CONFIG.glob("*.json")):
            text = re.sub(rf"\b({'|'.join(moved)})\b", lambda match: moved[match[0]], path.read_text())
            (folder / path.name).write_text(text)
        self.jaeger = Jaeger(self.port["jaeger_otlp"], None, self.port["jaeger"])
        self._running = {}
        self._end_seen_s = {}  # By the run's ID.

    def url(self, name):
        return f"http://127.0.0.1:{self.port[name]}"

    def start(self, *names, gateway=None, logs_url=None):
        """gateway is the folder with its certificate, key and tokens."""
        for name in names:
            command, ports = self._command(name)
            env = {"WF_DATA_DIR": str(self.folder / "data")}
            if gateway and name == "collector":
                command += ["--config", self.folder / "gateway.yaml"]
                env["WF_GATEWAY_DIR"] = str(gateway)
            if logs_url and name == "collector":
                command += ["--config", self.folder / "logs.yaml"]
                env["WF_LOGS_URL"] = logs_url
            exits = contextlib.ExitStack()
            server = serving(
                command, *map(self.port.get, ports), log=self.folder / f"{name}.log", env=env, cwd=self.folder
            )
            self._running[name] = exits, exits.enter_context(server)
            if name == "prometheus":
                wait_for(lambda: requests.get(self.url("prometheus") + "/-/ready", timeout=30).ok, name)

    def stop(self, name, *, kill=False):
        exits, process = self._running.pop(name)
        if kill:
            process.kill()
        exits.close()

    def close(self):
        for name in reversed(list(self._running)):
            self.stop(name, kill=True)
        self._webhook.shutdown()
        self._webhook.server_close()

    def api(self, path, **parameters):
        reply = requests.get(f"{self.url('prometheus')}/api/v1/{path}", parameters, timeout=60).json()
        assert reply["status"] == "success", (reply, parameters)
        return reply["data"]

    def query(self, expression, **parameters):
        """Each series as its labels and value."""
        result = self.api("query", query=expression, **parameters)["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

    def wait_for_end(self, run_id):
        ended = f'wf_run_status{{wf_run_id="{run_id}", wf_status!="running"}} == 1'
        wait_for(lambda: self.query(ended), "the run's last metrics")
        self._end_seen_s.setdefault(run_id, time.time())

    def alerts_of(self, run_id):
        """List every alert that the run has raised, once each group of rules has seen its end."""
        self.wait_for_end(run_id)
        since_s = self._end_seen_s[run_id] + 2  # A round that begins late still reads as of its due time.

        def rounds_began_s():
            return (isoparse(group["lastEvaluation"]).timestamp() for group in self.api("rules")["groups"])

        wait_for(lambda: min(rounds_began_s()) > since_s, "a whole round of the rules")
        raised = self.query(f'last_over_time(ALERTS{{wf_run_id="{run_id}"}}[1h])')
        return sorted(labels["alertname"] for labels, _ in raised)

    def wait_for_trace(self, recording):
        """Every span of the run as Jaeger has it, once all have arrived."""
        recorded = list(recording.spans())

        def arrived():
            traces = {span.trace_id for span in recorded}
            found = {span["spanID"]: span for trace_id in traces for span in self.jaeger.trace(trace_id)}
            return found.keys() >= {span.span_id for span in recorded} and found

        return wait_for(arrived, "every span in Jaeger")

    def _command(self, name):
        folder, listen = self.folder, f"--web.listen-address=127.0.0.1:{self.port.get(name)}"
        if name == "collector":
            return [program("otelcol"), "--config", folder / "collector.yaml"], ("grpc", "http")
        if name == "jaeger":
            return [program("jaeger"), "--config", folder / "jaeger.yaml"], ("jaeger_otlp", "jaeger")
        if name == "prometheus":
            return [
                program("prometheus"),
                f"--config.file={folder}/prometheus.yml",
                f"--storage.tsdb.path={folder}/data/prometheus",
                "--web.enable-remote-write-receiver",
                "--enable-feature=exemplar-storage",
                "--storage.tsdb.retention.time=30d",
                listen,
            ], (name,)
        return [
            program("prometheus-alertmanager"),
            f"--config.file={folder}/alertmanager.yml",
            f"--storage.path={folder}/data/alertmanager",
            "--cluster.listen-address=",
            listen,
        ], (name,)


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.alerts += body["alerts"] if self.path == "/alerts" else [body]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"ok")  # As Slack answers.

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def running_stack(folder, *names, **how):
    with contextlib.closing(Stack(folder)) as stack:
        stack.start(*names, **how)
        yield stack
