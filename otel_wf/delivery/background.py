"""Sends beside a run, with a thread for each signal, so that none waits behind another's backlog."""

import threading
import time
from functools import partial

from otel_wf.base.guard import guard, say, warn_once
from otel_wf.base.settings import Settings
from otel_wf.base.threads import Thread
from otel_wf.delivery.claim import Claimed
from otel_wf.delivery.endpoint import Signal
from otel_wf.delivery.metrics import Snapshot
from otel_wf.delivery.refusal import Refused
from otel_wf.delivery.sender import Sender
from otel_wf.recording.folder import RunFolder

_EVERY_S = 5.0  # As the SDK's batch processor.
_LONGEST_BACKOFF_S = 60.0
_LONGEST_RETRY_AFTER_S = 3600.0
_SET_ASIDE_S = 60.0
_REFUSALS_IN_A_ROW = 8
PATIENCE_AT_END_S = 3.5
_KEPT = "The run goes on and is recorded; `otel-wf send` delivers what is missing."


class BackgroundDelivery:
    """Starts sending when it is made, or raises ``UserError``. Only the run's end waits for it."""

    def __init__(self, folder: RunFolder, settings: Settings) -> None:
        self.sender = Sender(folder, settings)
        self._patience_s = settings.end_wait_s or PATIENCE_AT_END_S
        self._offered: Snapshot | None = None  # They are cumulative, so only the newest matters.
        self._delivered: Snapshot | None = None
        self._not_taken: set[Signal] = set()
        self._ending = threading.Event()
        self._threads = {signal: Thread(partial(self._work, signal)) for signal in self.sender.places}

    def offer_metrics(self, snapshot: Snapshot) -> None:
        self._offered = snapshot

    def is_behind(self) -> bool:
        behind = {signal: backlog.is_behind() for signal, backlog in self.sender.backlogs.items()}
        behind["metrics"] = "metrics" in self.sender.places and self._offered is not self._delivered
        return any(is_so for signal, is_so in behind.items() if signal not in self._not_taken)

    def finish(self, *, quietly: bool = False) -> None:
        """Wait a few seconds for the last requests. With ``quietly``, print nothing but warnings."""
        self._ending.set()
        deadline_s = time.monotonic() + self._patience_s
        for signal, thread in self._threads.items():
            if not thread.join(max(0, deadline_s - time.monotonic())):
                _warn(f"{self.sender.places[signal]} is slow or does not answer, so the run does not wait")
        for shortfall in self.sender.shortfalls():
            warn_once("endpoint", f"{shortfall}.")
        if self._not_taken and not quietly and not self.is_behind():
            say(f"the endpoint takes no {' or '.join(sorted(self._not_taken))}, so none were sent")

    def _work(self, signal: Signal) -> None:
        pause_s, backoff_s, again_s, last = 0.1, _EVERY_S, 0.0, False
        while not last:
            last = self._ending.wait(pause_s)
            pause_s, again = _EVERY_S, last or time.monotonic() >= again_s
            again_s = time.monotonic() + _SET_ASIDE_S if again else again_s
            with guard("sending"):
                if refusal := self._try(signal, again=again):
                    pause_s = max(backoff_s, min(refusal.retry_after_s or 0, _LONGEST_RETRY_AFTER_S))
                backoff_s = min(2 * backoff_s, _LONGEST_BACKOFF_S) if refusal else _EVERY_S

    def _try(self, signal: Signal, *, again: bool) -> Refused | None:
        try:
            if signal != "metrics":
                self.sender.backlogs[signal].send(again=again, patience=_REFUSALS_IN_A_ROW)
            elif (snapshot := self._offered) is not None and snapshot is not self._delivered:
                self.sender.send_metrics(snapshot)
                self._delivered = snapshot
        except Refused as refusal:
            if refusal.kind == "unsupported" and signal != "traces":
                self._not_taken.add(signal)  # As Jaeger does not. A proxy that is restarting says the same.
            elif not isinstance(refusal, Claimed):
                _warn(str(refusal))
            return refusal
        self._not_taken.discard(signal)
        return None


def _warn(cause: str) -> None:
    warn_once("endpoint", f"{cause}{'' if cause.endswith('?') else '.'} {_KEPT}")
