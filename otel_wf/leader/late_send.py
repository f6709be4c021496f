"""Delivers a run from outside its leader: afterwards, elsewhere, or as a leaderless run's sender."""

from otel_wf.base.settings import Settings
from otel_wf.conventions import spans as kinds
from otel_wf.delivery.endpoint import Signal
from otel_wf.delivery.sender import Sender
from otel_wf.leader.fold import Fold
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.leader_state import read_leader_states
from otel_wf.recording.reader import Recording
from otel_wf.recording.writer import RecordingWriter
from otel_wf.schedulers.orphans import ask_about_orphans

_REFUSALS_IN_A_ROW = 300


class LateSender:
    def __init__(self, folder: RunFolder, settings: Settings) -> None:
        self.sender = Sender(folder, settings)
        self._folder = folder
        self._fold = Fold(RecordingWriter(folder), settings.export)

    def has_leader(self) -> bool:
        return bool(read_leader_states(self._folder))

    def leader_is_running(self) -> bool:
        return any(
            s.status == kinds.RUNNING and not s.dead for s in read_leader_states(self._folder).values()
        )

    def close_what_was_left(self) -> None:
        """Fold the journals that dead writers left. A running leader folds its own."""
        if not self.leader_is_running():
            self._fold.take_strays(self._folder.journal_names(), alone=False)

    def send(self, signal: Signal, *, again: bool = True) -> None:
        """Send one signal, or raise ``Refused``. Metrics are the run's totals, stamped now."""
        if signal != "metrics":
            return self.sender.backlogs[signal].send(again=again, patience=_REFUSALS_IN_A_ROW)
        self.sender.metrics.add_recorded(self._folder)
        recording = Recording(self._folder, ask_about_orphans)
        status = recording.state().status
        status = kinds.RUNNING if status == kinds.QUEUED else status
        return self.sender.send_metrics(self.sender.metrics.snapshot(recording.open_spans(), status=status))
