"""Sends one run's three signals, each to its endpoint."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress

from otel_wf.base.guard import guard
from otel_wf.base.settings import Settings
from otel_wf.base.text import counted
from otel_wf.delivery.backlog import Backlog
from otel_wf.delivery.connect import ProviderExporter, open_exporter
from otel_wf.delivery.endpoint import Signal, endpoints_of
from otel_wf.delivery.exporters import Exporter
from otel_wf.delivery.metrics import RunMetrics, Snapshot
from otel_wf.delivery.refusal import Receipt
from otel_wf.delivery.sdk_records import log_records, readable_spans, sdk_resource
from otel_wf.recording.files import replace_file
from otel_wf.recording.folder import TO_BE_SENT_FILE, RunFolder
from otel_wf.recording.selection import Selection
from otel_wf.recording.sent import Mark
from otel_wf.recording.span import Span

_ALERTED_FILE = "alerted.json"
_HAVE_LOGS = Selection(failed_only=True, notable_only=True)
_LOGS_A_REQUEST = 100  # A job's may take 32 KiB.


class Sender:
    """Each signal may have a thread of its own. ``places`` says where each enabled signal goes."""

    def __init__(self, folder: RunFolder, settings: Settings) -> None:
        self._folder, self._settings, self._info = folder, settings, folder.info()
        self._endpoints = endpoints_of(settings.endpoint or "", settings.otel) if settings.sends else {}
        self.places = {signal: str(endpoint) for signal, endpoint in self._endpoints.items()}
        if not self._sends_text():
            self.places.pop("logs", None)
        self._resource = self._spans_resource = sdk_resource(self._info.resource)
        self._exporters: dict[Signal, Exporter] = {}
        if (provider := settings.tracer_provider) is not None:
            self.places["traces"] = "the tracer_provider"
            self._exporters["traces"] = ProviderExporter(provider)
            self._spans_resource = sdk_resource(self._info.resource, getattr(provider, "resource", None))
        # Loaded now: at the program's exit, Python refuses some imports.
        for signal in self.places.keys() - self._exporters.keys():
            self._exporters[signal] = open_exporter(signal, self._endpoints[signal], settings.otel)
        self.backlogs: dict[Signal, Backlog] = {}
        if "traces" in self.places:
            self.backlogs["traces"] = Backlog(folder, self._mark("sent", "traces"), self._export_spans)
        if "logs" in self.places:
            mark = self._mark("logged", "logs")
            self.backlogs["logs"] = Backlog(folder, mark, self._export_logs, _HAVE_LOGS, _LOGS_A_REQUEST)
        self.metrics = RunMetrics(self._info, self._resource, self._alerted(), self._sends_text)

    def unsent_bytes(self) -> int:
        return self.backlogs["traces"].mark.unsent_bytes(self._folder) if "traces" in self.backlogs else 0

    def send_metrics(self, snapshot: Snapshot) -> None:
        self._exporters["metrics"].export(snapshot.data)
        if self.metrics.note_delivered(snapshot):
            with guard("marking what has been sent"):
                replace_file(self._folder.path / _ALERTED_FILE, json.dumps(snapshot.failure_counts).encode())

    def shortfalls(self) -> list[str]:
        """Describe what was rejected or refused by endpoints that otherwise work."""
        found = []
        for signal, backlog in self.backlogs.items():
            noun, (count, reason) = "span" if signal == "traces" else "log record", backlog.rejected
            if count:
                why = f": {reason}" if reason else "; see its log"
                found.append(f"{self.places[signal]} rejected {counted(count, noun)} for good{why}")
            if backlog.refusal and any(backlog.mark.refused.values()):
                found.append(f"{backlog.refusal} to some {noun}s, which `otel-wf send` offers again")
        return found

    def _alerted(self) -> dict[str, int] | None:
        """Read how many failures of each kind an endpoint was told of. None if nobody has watched the run."""
        with suppress(OSError, ValueError, TypeError, AttributeError):
            told = json.loads((self._folder.path / _ALERTED_FILE).read_bytes())
            return {kind: int(count) for kind, count in told.items()}
        return {} if (self._folder.path / TO_BE_SENT_FILE).exists() else None

    def _sends_text(self) -> bool:
        """True if free text may be sent now. A process that joins the run can forbid it at any time."""
        return self._settings.send_text and not self._folder.keeps_text

    def _mark(self, kind: str, signal: Signal) -> Mark:
        place = self.places[signal]
        return Mark(self._folder.file(kind, hashlib.sha256(place.encode()).hexdigest()[:12], ".json"), place)

    def _export_spans(self, spans: Sequence[Span]) -> Receipt:
        readable = readable_spans(spans, self._spans_resource, self._folder, send_text=self._sends_text())
        return self._exporters["traces"].export(readable)

    def _export_logs(self, spans: Sequence[Span]) -> Receipt:
        records = log_records(spans, self._resource, self._folder) if self._sends_text() else []
        return self._exporters["logs"].export(records) if records else Receipt()
