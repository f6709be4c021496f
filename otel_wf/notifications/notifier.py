"""Decides when messages go: soon, few, and never in the run's way."""

import hashlib
import threading
import time

from otel_wf.base.guard import guard, warn_once
from otel_wf.base.settings import NOTIFY_VARIABLE, Settings
from otel_wf.base.threads import Thread
from otel_wf.notifications.news import Wording, kind_of_news
from otel_wf.notifications.posting import NO_ANSWER, Message, post
from otel_wf.recording.files import make_folder, replace_file
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.span import Span

_GATHER_S, _PAUSE_S = 1.0, 15.0
_MOST_AN_HOUR, _LONG_PAUSE_S = 10, 900.0
_MOST_KINDS = 10_000
_PATIENCE_S, _PATIENCE_AT_END_S = 65.0, 3.0


class Notifier:
    """Sends a leader's messages from a thread. Only one thread may call ``add``, which never waits."""

    def __init__(self, folder: RunFolder, settings: Settings) -> None:
        self._urls, self._wording = settings.notify or "", wording_for(folder, settings)
        self._told: set[tuple[object, ...]] = set()
        self._news: list[Span] = []
        self._sent_s: list[float] = []
        self._has_answered = True
        self._ending = threading.Event()
        self._lock = threading.Lock()
        Thread(self._work)

    def add(self, span: Span) -> None:
        kind = kind_of_news(span)
        if kind is not None and kind not in self._told and len(self._told) < _MOST_KINDS:
            self._told.add(kind)
            with self._lock:
                self._news.append(span)

    def finish(self, status: str) -> None:
        """Send the remaining news and the run's end. The sending may outlive the leader."""
        self._ending.set()
        if news := self._take_news():
            post(self._urls, self._wording.of_news(news), 0)
        patience_s = _PATIENCE_AT_END_S if self._has_answered else 0
        _warn_of(post(self._urls, self._wording.of_end(status), patience_s))

    def _take_news(self) -> list[Span]:
        with self._lock:
            news, self._news = self._news, []
        return news

    def _work(self) -> None:
        pause_s = _GATHER_S
        while not self._ending.wait(pause_s):
            pause_s = _GATHER_S
            if news := self._take_news():
                self._sent_s = [*self._sent_s, time.monotonic()][-_MOST_AN_HOUR:]
                is_flood = len(self._sent_s) == _MOST_AN_HOUR and time.monotonic() - self._sent_s[0] < 3600
                pause_s = _LONG_PAUSE_S if is_flood else _PAUSE_S
                with guard("sending a message"):
                    self._send(self._wording.of_news(news))

    def _send(self, message: Message) -> None:
        self._has_answered = False
        problem = post(self._urls, message, _PATIENCE_S)
        self._has_answered = problem is None
        _warn_of(problem)


def wording_for(folder: RunFolder, settings: Settings) -> Wording:
    return Wording(folder, folder.info().workflow, settings.send_text and not folder.keeps_text)


def tell_without_leader(folder: RunFolder, settings: Settings, span: Span) -> None:
    """Send a span's news, unless marker files show that it was told or the hour's quota is spent."""
    if (kind := kind_of_news(span)) is None:
        return
    make_folder(told := folder.path / "notified")
    name, hour = hashlib.sha256(ascii(kind).encode()).hexdigest()[:16], int(time.time() // 3600)
    slots = [told / f"hour-{hour}-{number}" for number in range(_MOST_AN_HOUR)]
    is_first = not slots[-1].exists() and replace_file(told / name, b"", only_if_new=True)
    if is_first and any(replace_file(slot, b"", only_if_new=True) for slot in slots):
        # A scheduler ends all of a job's processes with its last command, so this waits a little.
        message = wording_for(folder, settings).of_news([span])
        _warn_of(post(settings.notify or "", message, _PATIENCE_AT_END_S if span.failed else 0))


def _warn_of(problem: str | None) -> None:
    if problem not in (None, NO_ANSWER):
        warn_once("notify", f"{NOTIFY_VARIABLE}: {problem}. `otel-wf doctor --notify` tests it.")
