"""Delivers a run from outside its leader: afterwards, elsewhere, or as a leaderless run's sender."""

from otel_wf.conventions import spans as kinds
from otel_wf.delivery.endpoint import Endpoint
from otel_wf.delivery.metrics import RunMetrics
from otel_wf.delivery.sender import Sender
from otel_wf.incidents.keeper import IncidentKeeper
from otel_wf.leader.stray_journals import fold_strays
from otel_wf.recording import otlp_json
from otel_wf.recording.files import whole_lines
from otel_wf.recording.folder import RunFolder
from otel_wf.recording.leader_state import read_leader_states
from otel_wf.recording.reader import Recording
from otel_wf.recording.writer import SPANS, RecordingWriter
from otel_wf.settings import Settings


class LateSender:
    def __init__(self, folder: RunFolder, endpoint: Endpoint, settings: Settings) -> None:
        self.sender = Sender(folder, endpoint, settings)
        self._folder = folder
        self._writer = RecordingWriter(folder)
        self._keeper = IncidentKeeper(folder, settings.export)
        self._metrics = RunMetrics(folder.info())
        self._counted_bytes: dict[str, int] = {}

    def has_leader(self) -> bool:
        return bool(read_leader_states(self._folder))

    def leader_is_running(self) -> bool:
        return any(
            s.status == kinds.RUNNING and not s.dead for s in read_leader_states(self._folder).values()
        )

    def send_spans(self) -> None:
        """A running leader folds its own journals. Otherwise close and fold what has been left."""
        if not self.leader_is_running():
            fold_strays(self._writer, self._keeper, self._folder.journal_names(), alone=False)
        self.sender.send_spans()

    def send_metrics(self) -> bool:
        """Totals, stamped now. False if the endpoint takes no metrics."""
        for path in self._folder.files(SPANS):
            for line in whole_lines(path, self._counted_bytes.setdefault(path.name, 0)):
                self._counted_bytes[path.name] += len(line)
                if span := otlp_json.decode_line(line):
                    self._metrics.add(span)
        recording = Recording(self._folder)
        status = recording.state().status
        request = self._metrics.snapshot(
            recording.open_spans(), status=kinds.RUNNING if status == kinds.QUEUED else status
        )
        return self.sender.send_metrics(request)
