"""The leader's sending thread. Nothing waits for it, except a few seconds at the run's end."""

import threading
from typing import Any

from otel_wf.delivery.endpoint import parse_endpoint
from otel_wf.delivery.sender import Sender
from otel_wf.delivery.transport import Refused
from otel_wf.guard import guard, warn_once
from otel_wf.recording.folder import RunFolder
from otel_wf.settings import Settings
from otel_wf.text import counted
from otel_wf.threads import Thread

_EVERY_S = 3.0
_LONGEST_BACKOFF_S = 60.0
_LONGEST_RETRY_AFTER_S = 3600.0
PATIENCE_AT_END_S = 3.5
_KEPT = "The run goes on and is recorded; `otel-wf send` delivers what is missing."


class BackgroundDelivery:
    def __init__(self, folder: RunFolder, settings: Settings) -> None:
        self._sender: Sender | None = None
        self._metrics: Any = None  # They are cumulative, so only the newest matters.
        self._sent_metrics: Any = None
        self._ending = threading.Event()
        with guard("preparing to send"):
            self._sender = sender = Sender(
                folder, parse_endpoint(settings.endpoint or "", settings.otel), settings
            )
            self._thread = Thread(lambda: self._work(sender))

    @property
    def rejected_spans(self) -> int:
        return self._sender.rejected_spans if self._sender else 0

    def unsent_bytes(self) -> int:
        return self._sender.unsent_bytes() if self._sender else 0

    def offer_metrics(self, request: Any) -> None:
        self._metrics = request

    def is_behind(self) -> bool:
        return self._sender is not None and bool(
            self.unsent_bytes() or self._metrics is not self._sent_metrics
        )

    def finish(self) -> None:
        if self._sender is None:
            return
        self._ending.set()
        if not self._thread.join(PATIENCE_AT_END_S):
            self._warn(f"{self._sender.endpoint} is slow or does not answer, so the run ends without waiting")
        if self.rejected_spans:
            self._warn(
                f"{self._sender.endpoint} rejected {counted(self.rejected_spans, 'span')}; see its log", ""
            )

    def _work(self, sender: Sender) -> None:
        pause_s, backoff_s, last = 0.1, _EVERY_S, False
        while not last:
            last = self._ending.wait(pause_s)
            pause_s = _EVERY_S
            with guard("sending"):
                refusals = [self._send_spans(sender), self._send_metrics(sender)]
                backoff_s = min(2 * backoff_s, _LONGEST_BACKOFF_S) if refusals[0] else _EVERY_S
                asked_s = max(refusal.retry_after_s or 0 if refusal else 0 for refusal in refusals)
                pause_s = max(backoff_s, min(asked_s, _LONGEST_RETRY_AFTER_S))

    def _send_spans(self, sender: Sender) -> Refused | None:
        try:
            sender.send_spans()
        except Refused as refusal:
            self._warn(str(refusal))
            return refusal
        return None

    def _send_metrics(self, sender: Sender) -> Refused | None:
        request = self._metrics
        try:
            if request is not self._sent_metrics:
                sender.send_metrics(request)
                self._sent_metrics = request
        except Refused as refusal:
            self._warn(str(refusal))
            return refusal
        return None

    def _warn(self, cause: str, consolation: str = _KEPT) -> None:
        warn_once("endpoint", f"{cause}{'' if cause.endswith('?') else '.'} {consolation}".strip())
