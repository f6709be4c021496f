"""Sends one endpoint what it has not had. The recording is the queue, and a small file marks the place."""

import hashlib
import json
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otel_wf.conventions import attributes as attr
from otel_wf.delivery.connect import open_transport
from otel_wf.delivery.endpoint import Endpoint
from otel_wf.delivery.span_messages import traces_request
from otel_wf.delivery.transport import Refused
from otel_wf.diagnosis.failure import rerun_command
from otel_wf.guard import guard
from otel_wf.recording.files import replace_file, whole_lines
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.otlp_json import decode_line
from otel_wf.recording.sent import read_mark, unsent_bytes
from otel_wf.recording.writer import SPANS
from otel_wf.settings import Settings

_BATCH_BYTES = 2**21  # Of JSON. As protobuf it is well under gRPC's usual 4 MiB.


class Sender:
    def __init__(self, folder: RunFolder, endpoint: Endpoint, settings: Settings) -> None:
        self.endpoint = endpoint
        self.sent_spans = 0
        self.rejected_spans = 0  # In partial successes. OTLP forbids sending those again.
        self.damaged_lines = 0
        self.takes_metrics = settings.otel.get("OTEL_METRICS_EXPORTER") != "none"
        self._folder = folder
        self._resource = folder.info().resource
        self._may_send_text = settings.send_text
        self._transport = open_transport(endpoint, settings.otel)
        self._mark_file = folder.file(
            "sent", hashlib.sha256(str(endpoint).encode()).hexdigest()[:12], ".json"
        )
        self._sent_bytes: dict[str, int] = {}
        self._batch_bytes = _BATCH_BYTES
        self._read_mark()

    @property
    def _send_text(self) -> bool:
        return self._may_send_text and not self._folder.keeps_text

    def unsent_bytes(self) -> int:
        return unsent_bytes(self._folder, self._sent_bytes)

    def send_spans(self) -> None:
        """Raises ``Refused``, after marking all that went before."""
        for path in self._folder.files(SPANS):
            while lines := self._next_lines(path):
                self._send_lines(path, lines)

    def send_metrics(self, request: Any) -> bool:
        """False if the endpoint takes none, as Jaeger does not."""
        try:
            if self.takes_metrics:
                if not self._send_text:
                    _shorten_replay_labels(request)
                self._transport.post("metrics", request.SerializeToString())
        except Refused as refusal:
            if refusal.kind != "unsupported":
                raise
            self.takes_metrics = False
        return self.takes_metrics

    def _next_lines(self, path: Path) -> list[bytes]:
        if path.stat().st_size <= self._sent_bytes.get(path.name, 0):
            return []
        self._read_mark()  # Another sender may have got further.
        lines: list[bytes] = []
        size_bytes = 0
        for line in whole_lines(path, self._sent_bytes.get(path.name, 0)):
            size_bytes += len(line)
            if lines and size_bytes > self._batch_bytes:
                break
            lines.append(line)
        return lines

    def _send_lines(self, path: Path, lines: list[bytes]) -> None:
        size_bytes = sum(map(len, lines))
        decoded = [decode_line(line) for line in lines if line.strip()]
        spans = [span for span in decoded if span is not None]
        rejected = 0
        if spans:
            request = traces_request(spans, self._resource, send_text=self._send_text)
            try:
                rejected = _rejected_in(self._transport.post("traces", request.SerializeToString()))
            except Refused as refusal:
                if refusal.kind != "content":
                    raise
                self._batch_bytes = size_bytes // 2 if len(lines) > 1 else _BATCH_BYTES
                if len(lines) > 1:
                    return
                # One span must not block the rest, but an endpoint that refuses all must not drain them.
                if not self._sent_bytes:
                    raise
                self._transport.post(
                    "traces", traces_request((), self._resource, send_text=False).SerializeToString()
                )
                rejected = 1
        self.sent_spans += len(spans) - rejected
        self.rejected_spans += rejected
        self.damaged_lines += len(decoded) - len(spans)
        self._sent_bytes[path.name] = self._sent_bytes.get(path.name, 0) + size_bytes
        with guard("marking what has been sent"):
            mark = {"endpoint": str(self.endpoint), "sent_bytes": self._sent_bytes}
            replace_file(self._mark_file, json.dumps(mark).encode())

    def _read_mark(self) -> None:
        for name, offset in read_mark(self._mark_file).items():
            self._sent_bytes[name] = max(self._sent_bytes.get(name, 0), offset)


def _shorten_replay_labels(request: Any) -> None:
    """The long form holds a path."""
    metrics = (
        metric
        for each in request.resource_metrics
        for scope in each.scope_metrics
        for metric in scope.metrics
    )
    for point in (point for metric in metrics for point in metric.gauge.data_points):
        labels = {pair.key: pair.value for pair in point.attributes}
        if attr.INCIDENT_REPLAY in labels and labels[attr.INCIDENT_REPLAY].string_value:
            labels[attr.INCIDENT_REPLAY].string_value = rerun_command(labels[attr.INCIDENT_ID].string_value)


def _rejected_in(reply: bytes) -> int:
    try:
        return int(ExportTraceServiceResponse.FromString(reply).partial_success.rejected_spans)
    except DecodeError:
        return 0  # Some gateways answer in JSON.
