"""The smallest failing incident so far. It is whole on disk at every moment, so shrinking can stop at any."""

import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import msgspec

from otel_wf.incidents.manifest import MANIFEST_FILE, Incident, InputFile, read_manifest, write_manifest
from otel_wf.incidents.shrunk import SHRUNK_FILE, Shrunk, read_stored
from otel_wf.recording.files import replace_file
from otel_wf.recording.usage import Usage
from otel_wf.replay.layout import source_of
from otel_wf.shrinking.cuts import Candidate, as_copy
from otel_wf.shrinking.sameness import Ending

WORK_FOLDER = "work"  # For candidates and their replays.
_PROGRESS_FILE = "progress.json"


class Progress(msgspec.Struct):
    """What a later call needs to go on. It quotes the whole inputs' messages, and is never packed."""

    plain: Ending | None = None  # How the whole inputs fail.
    debugged: Ending | None = None  # The same under gdb.
    tried: dict[str, bool] = {}  # Whether each candidate, by its files' hash, failed in the same way.
    needed: set[str] = set()  # The inputs of which the failure has been seen to need some record.


class Best:
    """The incident in ``folder``, or the original for as long as there is none."""

    def __init__(self, original: Incident, home: Path, folder: Path, new_id: str) -> None:
        self.folder = folder
        self.shrunk = read_stored(folder / SHRUNK_FILE, Shrunk) or Shrunk(original.id)
        self.progress = read_stored(folder / _PROGRESS_FILE, Progress) or Progress()
        self.is_saved = (folder / MANIFEST_FILE).exists()
        inputs = tuple(e._replace(stored=e.stored and str(home / e.stored)) for e in original.inputs)
        notes = (f"This is incident {original.id}, shrunk.", *original.notes)
        # The exception and the usage are those of the whole inputs.
        new = original._replace(id=new_id, inputs=inputs, notes=notes, exception=None, usage=Usage())
        self.incident = read_manifest(folder) if self.is_saved else new
        self.entries = {entry.path: entry for entry in self.incident.inputs}

    def source_of(self, entry: InputFile) -> Path | None:
        source = source_of(entry, self.incident, self.folder)
        return Path(source) if source else None

    def take(self, candidate: Candidate) -> None:
        """Make a candidate the best, and remove the files that it replaces."""
        self.entries = {entry.path: self._stored(entry) for entry in candidate.incident.inputs}
        self.incident = candidate.incident._replace(inputs=tuple(self.entries.values()))
        for path, content in candidate.contents.items():
            self.shrunk.inputs[path].after = content
        # Ctrl-C must not come between the counts and the files that they describe.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self.save_progress()
            write_manifest(self.folder, self.incident)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        self.is_saved = True
        stored = {self.folder / entry.stored for entry in self.incident.inputs if entry.stored}
        for file in set(self.folder.glob("inputs/*/*")) - stored:
            file.unlink()
            with suppress(OSError):
                file.parent.rmdir()

    def save_progress(self) -> None:
        replace_file(self.folder / _PROGRESS_FILE, msgspec.json.encode(self.progress))
        replace_file(self.folder / SHRUNK_FILE, msgspec.json.encode(self.shrunk))

    def with_copies(self, incident: Incident, limit_bytes: int) -> Incident:
        """Give the incident with those of its unsaved inputs that now fit, since a pack would lack them."""
        inputs: list[InputFile] = []
        for entry in incident.inputs:
            source = self.source_of(entry) if entry.state in ("listed", "over_limit") else None
            if source and (size_bytes := source.stat().st_size) <= limit_bytes:
                limit_bytes -= size_bytes
                entry = as_copy(
                    entry, Path(shutil.copy(source, self.folder / WORK_FOLDER / str(len(inputs))))
                )
            inputs.append(entry)
        return incident._replace(inputs=tuple(inputs))

    def _stored(self, entry: InputFile) -> InputFile:
        """Bring a file into the folder, under a name that no other content has."""
        if entry.stored is None or not os.path.isabs(entry.stored):
            return entry
        name = f"inputs/{(entry.sha256 or '')[:8]}/{os.path.basename(entry.path)}"
        place = self.folder / name
        place.parent.mkdir(parents=True, exist_ok=True)
        draft = self.folder / WORK_FOLDER / "draft"
        try:
            os.link(entry.stored, draft)
        except OSError:
            shutil.copyfile(entry.stored, draft)
        draft.replace(place)
        draft.unlink(missing_ok=True)  # It stays if both were one file already.
        return entry._replace(stored=name)
