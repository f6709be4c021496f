"""A small OTLP/HTTP receiver that can misbehave. Well-behaved delivery is tested on real Jaeger too."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Receiver(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        # answer(path, body) gives a status, or a status with headers and a body, or None to hang.
        self.answer = lambda path, body: 200
        self.requests = []  # (path, headers, status)
        self.traces = []
        self.metrics = []
        self.logs = []  # The records.
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    @property
    def spans(self):
        return [s for r in self.traces for rs in r.resource_spans for ss in rs.scope_spans for s in ss.spans]

    @property
    def span_ids(self):
        return sorted(span.span_id.hex() for span in self.spans)

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        answer = self.server.answer(self.path, body)
        if answer is None:
            self.server.closing.wait()
            return
        status, headers, reply = answer if isinstance(answer, tuple) else (answer, {}, b"")
        self.server.requests.append((self.path, self.headers, status))
        if status == 200 and self.path.endswith("/v1/traces"):
            self.server.traces.append(ExportTraceServiceRequest.FromString(body))
        elif status == 200 and self.path.endswith("/v1/metrics"):
            self.server.metrics.append(ExportMetricsServiceRequest.FromString(body))
        elif status == 200 and self.path.endswith("/v1/logs"):
            sent = ExportLogsServiceRequest.FromString(body).resource_logs
            self.server.logs += (
                record for each in sent for scope in each.scope_logs for record in scope.log_records
            )
        self.send_response(status)
        for name, value in {"Content-Length": str(len(reply)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def receiver():
    server = Receiver()
    yield server
    server.close()
