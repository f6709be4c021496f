"""Keeps the smallest failing incident so far, and writes cuts of it.

It is whole on disk at every moment, so shrinking can stop at any.
"""

import hashlib
import os
import shutil
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from otel_wf.incidents.host import file_sha256
from otel_wf.incidents.manifest import MANIFEST_FILE, Incident, InputFile, read_manifest, write_manifest
from otel_wf.incidents.packing import only_listed_inputs
from otel_wf.incidents.shrunk import SHRUNK_FILE, Content, Shrunk, read_stored, write_stored
from otel_wf.recording.usage import Usage
from otel_wf.replay.layout import source_of
from otel_wf.replay.running import ReplayEnd
from otel_wf.shrinking.formats import Format
from otel_wf.shrinking.indexes import make_index
from otel_wf.shrinking.search import Kept

WORK_FOLDER = "work"  # For candidates and their replays.
_PROGRESS_FILE = "progress.json"


class DataFile(NamedTuple):
    """An input that can be cut by records."""

    path: str
    format: Format
    indexes: tuple[str, ...]


class Cut(NamedTuple):
    """A change to the best incident so far."""

    description: str
    records: Mapping[DataFile, Kept] = {}
    samples: Kept | None = None  # None: all.
    removed: frozenset[str] = frozenset()


Contents = Mapping[str, Content]  # Of the files that were cut, by their paths.


class Progress(msgspec.Struct):
    """What a later call needs to go on. It quotes the whole inputs' messages, and is never packed."""

    failure: ReplayEnd = ReplayEnd(0, None)  # How the whole inputs fail, with the streams that tell of it.
    under_gdb: ReplayEnd | None = None
    tried: dict[str, bool] = {}  # Whether each candidate, by its files' hash, failed in the same way.
    needed: set[str] = set()  # The inputs of which the failure has been seen to need some record.


class Best:
    """The incident in ``folder``, or the original for as long as there is none."""

    def __init__(self, original: Incident, home: Path, folder: Path, new_id: str) -> None:
        self.folder = folder
        self.shrunk = read_stored(folder / SHRUNK_FILE, Shrunk) or Shrunk(original.id)
        at_hand = tuple(e._replace(stored=source_of(e, original, home)) for e in original.inputs)
        self.shrunk.only_listed |= only_listed_inputs(original._replace(inputs=at_hand), home)
        self.progress = read_stored(folder / _PROGRESS_FILE, Progress) or Progress()
        inputs = tuple(e._replace(stored=e.stored and str(home / e.stored)) for e in original.inputs)
        notes = (f"This is incident {original.id}, shrunk.", *original.notes)
        # The exception and the usage are those of the whole inputs.
        new = original._replace(id=new_id, inputs=inputs, notes=notes, exception=None, usage=Usage())
        self.incident = read_manifest(folder) if self.is_saved else new
        self.entries = {entry.path: entry for entry in self.incident.inputs}

    @property
    def is_saved(self) -> bool:
        return (self.folder / MANIFEST_FILE).exists()

    def source_of(self, entry: InputFile) -> Path | None:
        source = source_of(entry, self.incident, self.folder)
        return Path(source) if source else None

    def candidate(self, cut: Cut, folder: Path) -> tuple[Incident, Contents]:
        """Write a cut's files and indexes into ``folder``. The incident has their absolute paths."""
        entries = {path: entry for path, entry in self.entries.items() if path not in cut.removed}
        contents = {}
        for number, ((path, form, indexes), kept) in enumerate(cut.records.items()):
            (place := folder / str(number)).mkdir(parents=True)
            target = place / os.path.basename(path)
            form.write(Path(str(self.source_of(entries[path]))), target, kept, cut.samples)
            entries[path] = _as_copy(entries[path], target)
            had = range(self.shrunk.inputs[path].after.records or 0)  # A mate may be shorter than its group.
            contents[path] = form.content(target, sum(len(had[each.start : each.stop]) for each in kept))
            for index in filter(None, map(entries.get, indexes)):
                new = place / os.path.basename(index.path)
                if make_index(target, form, Path(str(self.source_of(index))), new):
                    entries[index.path] = _as_copy(index, new)
                else:
                    del entries[index.path]
        # As an output, a removed input's path still leads into the replay's folder, and not to the real file.
        outputs = (*self.incident.outputs, *(path for path in self.entries if path not in entries))
        return self.incident._replace(inputs=tuple(entries.values()), outputs=outputs), contents

    def take(self, incident: Incident, contents: Contents | None = None) -> None:
        """Make a candidate the best, and remove the files that it replaces."""
        self.entries = {entry.path: self._stored(entry) for entry in incident.inputs}
        self.incident = incident._replace(inputs=tuple(self.entries.values()))
        for path, content in (contents or {}).items():
            self.shrunk.inputs[path].after = content
        self.progress.tried[key_of(incident)] = True
        # Ctrl-C must not come between the counts and the files that they describe.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self.save_progress()
            write_manifest(self.folder, self.incident)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        stored = {self.folder / entry.stored for entry in self.incident.inputs if entry.stored}
        for file in set(self.folder.glob("inputs/*/*")) - stored:
            file.unlink()
            with suppress(OSError):
                file.parent.rmdir()

    def save_progress(self) -> None:
        write_stored(self.folder / _PROGRESS_FILE, self.progress)
        write_stored(self.folder / SHRUNK_FILE, self.shrunk)

    def with_copies(self, incident: Incident, limit_bytes: int) -> Incident:
        """Give the incident with those of its unsaved inputs that now fit, since a pack would lack them."""
        inputs: list[InputFile] = []
        for entry in incident.inputs:
            source = self.source_of(entry) if entry.state in ("listed", "over_limit") else None
            if source and (size_bytes := source.stat().st_size) <= limit_bytes:
                limit_bytes -= size_bytes
                entry = _as_copy(entry, shutil.copy(source, self.folder / WORK_FOLDER / str(len(inputs))))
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


def key_of(incident: Incident) -> str:
    """Hash an incident's inputs, by which a candidate is known again."""
    files = [(entry.path, entry.sha256) for entry in incident.inputs]
    return hashlib.sha256(ascii(files).encode()).hexdigest()[:16]


def _as_copy(entry: InputFile, file: Path | str) -> InputFile:
    copy = entry._replace(size_bytes=os.path.getsize(file), stored=str(file), sha256=file_sha256(file))
    return copy._replace(state="changed" if entry.state == "changed" else "copied", source=None)
