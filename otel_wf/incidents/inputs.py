"""Finds a failure's input files, and a way to each as it was when the command started."""

from __future__ import annotations

import glob
import itertools
import os
import re
import stat
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol
from urllib.parse import unquote

from otel_wf.incidents import command_line
from otel_wf.incidents.folder_ages import FolderAges
from otel_wf.incidents.launch import Launch
from otel_wf.incidents.leads import MOST_FILES, entries_below, in_variables, is_pipe, own_script, relatives
from otel_wf.incidents.manifest import InputFile, InputState
from otel_wf.incidents.named_paths import SYSTEM_FOLDERS, FileState, Named, path_words
from otel_wf.incidents.rewriting import is_within, small_text
from otel_wf.incidents.shell_reading import Reading, read_shell

# A folder outside the task's own is taken only if it is small: it may be anything, such as a whole project.
_MOST_IN_FOREIGN_FOLDER = 200


class StoredFile(Protocol):
    """A file that the task read from the engine's store."""

    @property
    def file_id(self) -> str: ...
    @property
    def path(self) -> str | None: ...
    @property
    def size_bytes(self) -> int | None: ...


@dataclass(frozen=True)
class Wanted:
    """An input, and where its content is: in a file, in the engine's store, or in memory."""

    entry: InputFile
    readable: str | None = None
    file_id: str | None = None
    data: bytes | None = None


class Found(NamedTuple):
    inputs: Sequence[Wanted]
    folders: Sequence[str] = ()
    outputs: Sequence[str] = ()
    notes: Sequence[str] = ()
    absent_folders: Sequence[str] = ()
    partial_folders: Sequence[str] = ()
    pipes: Sequence[str] = ()


class InputFinder:
    def __init__(
        self, scratch: str | None, start_ns: int, reads: Sequence[StoredFile], pinned: Mapping[str, str]
    ) -> None:
        self._scratch = scratch
        # A command's folder is known by its real path, and on clusters scratch is often behind a link.
        self._scratch_names = (scratch + "/", os.path.realpath(scratch) + "/") if scratch else ()
        self._start_ns = start_ns
        self._all_reads = reads
        self._reads = {read.path: read for read in reads if read.path}
        self._pinned = pinned
        self._wanted: dict[str, Wanted] = {}
        self._skipped: set[str] = set()
        self._folders: dict[str, None] = {}
        self._outputs: dict[str, None] = {}
        self._notes: list[str] = []
        self._ages = FolderAges(start_ns)
        self._needed_folders: set[str] = set()
        self._partial_folders: dict[str, None] = {}
        self._pipes: dict[str, None] = {}

    def found(self) -> Found:
        """The likeliest inputs come first, since the limit is spent in this order."""
        if len(self._wanted) >= MOST_FILES:
            self._notes.append(f"Only the first {MOST_FILES:,} input files are listed.")
        needed = {*self._needed_folders, *map(os.path.dirname, self._outputs)}
        absent = sorted(set(filter(None, map(self._ages.outermost_absent, needed))))
        return Found(
            list(self._wanted.values()),
            list(self._folders),
            list(self._outputs),
            self._notes,
            [top for top in absent if not any(is_within(path, top) for path in self._wanted)],
            list(self._partial_folders),
            list(self._pipes),
        )

    def add_data(self, path: str, data: bytes) -> None:
        self._wanted[path] = Wanted(InputFile(path, "copied", len(data)), data=data)

    def add_unnamed(self, path: str, readable: str | None) -> None:
        """An open file that has been deleted, as temporary files are."""
        size_bytes = os.path.getsize(readable) if readable else None
        self._wanted[path] = Wanted(
            InputFile(path, "copied" if readable else "missing", size_bytes), readable
        )

    def add_command(self, launch: Launch, named: Named) -> None:
        streams = list(filter(None, (launch.stdout.path, launch.stderr.path)))
        self._skipped.update(streams)
        reading = read_shell(launch, lambda path, word: own_script(path, word, launch.cwd))
        self._ages.learn(launch.cwd, named, map(os.path.dirname, (*streams, *self._reads)), reading.made)
        self._needed_folders.update(reading.made, reading.entered, filter(os.path.isdir, named.tokens))
        self.add_outputs(sorted(reading.written - {*reading.named, *reading.programs, launch.stdin.path}))
        for path in (*reading.scripts, *sorted(reading.programs)):
            if path in reading.scripts or own_script(path, path, launch.cwd):
                self._add(path, named.files.get(path))
        self._pipes.update((path, None) for path in named.tokens if is_pipe(path, launch))
        # Programs and images are identified rather than saved, unless the task brought them along.
        installed = [*command_line.programs(launch.argv), launch.argv[0]]
        installed += [launch.container.image] if launch.container else []
        places = (
            os.path.normpath(os.path.join(launch.cwd, name)) for name in (*installed, *reading.programs)
        )
        self._skipped.update(path for path in places if not self._in_scratch(path))
        # A file's time is too coarse to tell this: a shell makes its outputs within the same tick.
        new = (path for path in named.tokens if path not in named.files and path not in self._reads)
        self.add_outputs([path for path in new if os.path.isfile(path) and path not in self._skipped])
        for path, then in named.files.items():
            self._add(path, then)
        self._add_from_shell(launch, reading, named)
        for path in (path for path in named.files if path not in reading.scripts):
            for listed in self._listed_in(path):
                self._add(listed)
        for token in named.tokens:
            for relative in relatives(token, is_file=token in named.files):
                self._add(relative)
        for path in self._reads:
            self._add(path)
        for folder in (*named.folders, *filter(self._in_scratch, [launch.cwd])):
            self._add_folder(folder)
        line = " ".join(launch.argv)
        paths = (path for path in named.tokens if os.path.dirname(path) != launch.cwd or path in line)
        self.add_outputs(list(filter(self._is_unmade_output, paths)))

    def _add_from_shell(self, launch: Launch, reading: Reading, named: Named) -> None:
        """What only variables, ``cd`` and scripts lead to. Their state at the start was not noted."""
        words = {**in_variables(launch), **reading.named}
        noted = set(named.tokens)
        for path in (path for path in words if path not in noted):
            if os.path.isdir(path):
                self._needed_folders.add(path)
                if self._ages.existed(path):
                    self._add_folder(path)
            elif path in reading.written:
                self.add_outputs([path])
            elif os.path.isfile(path) and not os.access(path, os.X_OK):
                for each in (path, *relatives(path, is_file=True)):
                    self._add(each)
                for listed in self._listed_in(path) if path not in reading.scripts else ():
                    self._add(listed)
            elif not os.path.exists(path):
                for relative in relatives(path, is_file=False) if re.search(r"[/.]", words[path]) else ():
                    self._add(relative)
                if "/" in words[path] and self._is_unmade_output(path):
                    self.add_outputs([path])

    def add_outputs(self, paths: Iterable[str]) -> None:
        for path in paths:
            if not path.startswith(SYSTEM_FOLDERS) or self._in_scratch(path):
                self._outputs[path] = None
                self._skipped.add(path)

    def add_named_in(self, values: Iterable[str]) -> None:
        """The files that variables name."""
        for word in path_words(values):
            if os.path.isabs(word) and not os.access(word, os.X_OK):
                self._add(os.path.normpath(word))

    def add_task(self, staged: Iterable[str], unread: Mapping[str, int | None]) -> None:
        """For a failure of the task's own code: what it was given, under its names in the store."""
        stored = {**unread, **{read.file_id: read.size_bytes for read in self._all_reads}}
        for file_id, size_bytes in stored.items():
            name = os.path.basename(unquote(file_id)) or "input"
            names = (name if number == 1 else f"{number}-{name}" for number in itertools.count(1))
            path = next(p for n in names if (p := os.path.join(self._scratch or "/", n)) not in self._wanted)
            self._wanted[path] = Wanted(
                InputFile(path, "restored", size_bytes, source=file_id), file_id=file_id
            )
        self.add_staged(staged)

    def add_staged(self, paths: Iterable[str]) -> None:
        for path in paths:
            if path not in self._reads:
                self._add_folder(path) if os.path.isdir(path) else self._add(path)

    def _add(self, path: str, then: FileState | None = None) -> None:
        """``then`` is the file's state at the start, where the command line named it."""
        is_system = (
            path.startswith(SYSTEM_FOLDERS)
            and not self._in_scratch(path)
            and not path.startswith("/dev/shm/")
        )
        if path in self._wanted or path in self._skipped or is_system or len(self._wanted) >= MOST_FILES:
            return
        readable = path if os.path.exists(path) else self._pinned.get(path, path)
        now, read = _state(readable), self._reads.get(path)
        if then is None and read is None and (now is None or self._is_new(path, now)):
            if now is not None:
                self._outputs[path] = None
            return
        if now is not None and then is not None and now[:2] != then[:2] and path in self._pinned:
            readable = self._pinned[path]  # The job has put another file under the name since.
            now = _state(readable)
        intact = now is not None and (now[:2] == then[:2] if then else now.mtime_ns <= self._start_ns)
        state: InputState = "copied" if intact else "missing" if now is None else "changed"
        shown, source = then or now, os.path.realpath(path)
        entry = InputFile(path, state, source=read.file_id if read and self._in_scratch(source) else source)
        if shown is not None:
            entry = replace(entry, size_bytes=shown.size_bytes, mode=shown.mode, mtime_ns=shown.mtime_ns)
        if not intact and read is not None and _store_has_original(read, then, readable if now else None):
            entry = replace(entry, state="restored", size_bytes=read.size_bytes, source=read.file_id)
            self._wanted[path] = Wanted(entry, file_id=read.file_id)
        elif not intact and then is not None and not then.size_bytes:  # It was there to be written to.
            self._wanted[path] = Wanted(replace(entry, state="copied"), data=b"")
        else:
            self._wanted[path] = Wanted(entry, readable if now else None)

    def _is_new(self, path: str, now: FileState) -> bool:
        return now.mtime_ns > self._start_ns or not self._ages.existed(os.path.dirname(path))

    def _add_folder(self, top: str) -> None:
        if (top + "/").startswith(SYSTEM_FOLDERS) and not self._in_scratch(top):
            return
        own = self._in_scratch(top)
        entries = list(
            itertools.islice(entries_below(top), (MOST_FILES if own else _MOST_IN_FOREIGN_FOLDER) + 1)
        )
        holds_task = (self._scratch or os.getcwd()).startswith(top.rstrip("/") + "/")
        if not own and (
            holds_task or top == os.path.expanduser("~") or len(entries) > _MOST_IN_FOREIGN_FOLDER
        ):
            if top != "/":
                self._partial_folders[top] = None
                self._notes.append(
                    f"The folder {top} is named by the command, but only files named in it are saved."
                )
            return
        self._folders[top] = None
        for path in entries:
            if not os.path.isdir(path):
                self._add(path)
            elif self._ages.existed(path):
                self._folders[path] = None

    def _is_unmade_output(self, path: str) -> bool:
        """A fixed program gets as far as writing it, and a replay must not do so among the real results."""
        folder = os.path.dirname(path)
        if self._in_scratch(path) or folder == "/" or path.startswith(SYSTEM_FOLDERS) or glob.has_magic(path):
            return False
        if (
            path in self._wanted
            or path in self._skipped
            or os.path.lexists(path)
            or not os.path.isdir(folder)
        ):
            return False
        stem_of = glob.iglob(glob.escape(path) + ".*")
        return all(file in self._wanted or file in self._outputs for file in stem_of)

    def _listed_in(self, path: str) -> list[str]:
        """The files that a small text file names, as a list of samples does."""
        wanted = self._wanted.get(path)
        text = small_text(wanted.readable) if wanted and wanted.readable else None
        words = path_words((text or "").splitlines())
        places = (os.path.normpath(os.path.join(os.path.dirname(path), word)) for word in words)
        # A script names its programs by their paths too.
        return [p for p in places if os.path.isfile(p) and (self._in_scratch(p) or not os.access(p, os.X_OK))]

    def _in_scratch(self, path: str) -> bool:
        return (path + "/").startswith(self._scratch_names)


def _state(path: str) -> FileState | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return FileState.of(status) if stat.S_ISREG(status.st_mode) else None


def _store_has_original(read: StoredFile, then: FileState | None, changed: str | None) -> bool:
    arrived_ns = getattr(read, "mtime_ns", None)
    if then is not None and (then.size_bytes != read.size_bytes or arrived_ns not in (None, then.mtime_ns)):
        return False  # The job itself had changed it before the command ran.
    # A change made through a link has reached the stored file too.
    return changed is None or not (os.path.islink(changed) or os.stat(changed).st_nlink > 1)
