"""Finds a failure's input files, and a way to each as it was when the command started."""

import glob
import itertools
import os
import stat
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from otel_wf.base.quiet_files import as_script, small_content, status_of
from otel_wf.incidents.host import describe_program
from otel_wf.incidents.manifest import Incident, InputFile, InputState
from otel_wf.recording.journal import FileRead
from otel_wf.redaction.files import is_credential_file
from otel_wf.shell import command_line
from otel_wf.shell.followed_paths import follow_paths
from otel_wf.shell.launch import Launch
from otel_wf.shell.named_paths import (
    MOST_FILES,
    SYSTEM_FOLDERS,
    is_within,
    named_paths,
    path_words,
    paths_listed_in,
)
from otel_wf.worker.failed_command import FailedCommand, Kept, TaskInputs
from otel_wf.worker.related_files import Folders, in_variables, is_own_script, is_pipe
from otel_wf.worker.start import FileState, Start
from otel_wf.worker.tool import Tool
from otel_wf.worker.watchdog import step

# A folder outside the task's own is taken only if it is small: it may be anything, such as a whole project.
_MOST_IN_FOREIGN_FOLDER = 200
_MOST_IN_OWN_FOLDER = 2000


class Wanted(NamedTuple):
    """An input, and where its content is: in a file, in the engine's store, or in memory."""

    entry: InputFile
    readable: str | None = None
    file_id: str | None = None
    data: bytes | None = None


Found = tuple[Incident, Sequence[Wanted]]
# Adds to an incident what its files show. The flag keeps it to the task's own folder.
Find = Callable[[Incident, bool], Found]


def find_for_command(
    failed: FailedCommand, kept: Mapping[str, Kept], incident: Incident, own_only: bool
) -> Found:
    files, launch, stdin = dict(kept), failed.launch, incident.launches[0].stdin
    tool = failed.tool or Tool(bool)  # One that declares nothing.
    data = files.pop(stdin.path or "").data if stdin.kind == "data" else None
    for path, target in () if own_only else failed.inputs.staged_links.items():
        step()
        if not os.path.islink(path):  # The command has moved or replaced it, and its target is still there.
            files[path] = Kept(None, copy=target)
    finder = _Finder(failed.inputs, failed.start, files, own_only)
    finder.skipped.update(tool.engines_files)
    if (name := stdin.path) and data is not None:
        finder.wanted[name] = Wanted(InputFile(name, "copied", len(data)), data=data)
    elif name and failed.stdin.path and not (own_only or name in files or os.path.exists(name)):
        way = failed.stdin.readable_path()  # To an open file that has been deleted, as temporary files are.
        entry = InputFile(name, "copied", os.path.getsize(way)) if way else InputFile(name, "missing")
        finder.wanted[name] = Wanted(entry, way)
    for shown, given in zip(incident.launches, failed.launches, strict=True):
        finder.add_command(shown)
        # What the worker inherited names the site's files, such as certificates, and not inputs.
        finder.add_named_in(text for name, text in given.environment.items() if os.environ.get(name) != text)
    finder.add_helpers(tool.helpers)
    if failed.inputs.scratch is None:  # Declared inputs, which the command line need not name.
        finder.add_staged(failed.inputs.staged)
    finder.add_outputs(map(os.path.abspath, tool.outputs))
    search_path = None if own_only or launch.container else launch.search_path
    programs = [describe_program(name, launch.cwd, search_path, step) for name in failed.culprit.programs]
    if not launch.container:
        finder.add_temporary_folders(filter(None, map(launch.environment.get, ("TMPDIR", "TMP", "TEMP"))))
    return finder.found(incident.with_programs(programs) if programs else incident)


def find_for_task(
    inputs: TaskInputs, unread: Mapping[str, int | None], incident: Incident, own_only: bool
) -> Found:
    """Find a failed task's inputs. ``unread`` has the IDs and sizes of the stored files it was given."""
    finder = _Finder(inputs, Start(time.time_ns()), {}, own_only)
    finder.add_stored({**unread, **{read.file_id: read.size_bytes for read in inputs.reads}})
    finder.add_staged(inputs.staged)
    return finder.found(incident)


class _Finder:
    """Looks for inputs, as watched work. ``own_only`` keeps it in the task's folder."""

    def __init__(self, inputs: TaskInputs, start: Start, kept: Mapping[str, Kept], own_only: bool) -> None:
        self._scratch = scratch = inputs.scratch
        # A command's folder is known by its real path, and on clusters scratch is often behind a link.
        self._scratch_names = (scratch + "/", os.path.realpath(scratch) + "/") if scratch else ()
        self._start = start
        self._reads = {read.path: read for read in inputs.reads if read.path}
        self._kept = kept
        self._own_only = own_only
        self._listings = Folders()
        self._real_folder: Callable[[str], str] = cache(os.path.realpath)
        self.wanted: dict[str, Wanted] = {}
        self.skipped: set[str] = set()
        self._folders: dict[str, None] = {}
        self._outputs: dict[str, None] = {}
        self._present_folders: set[str] = set()  # At the start, whatever has become of them.
        self._needed_folders: set[str] = set()
        self._made_folders: set[str] = set()
        self._cwds: set[str] = set()
        self._partial_folders: dict[str, None] = {}
        self._pipes: dict[str, None] = {}

    def found(self, incident: Incident) -> Found:
        """List the likeliest inputs first, since the limit is spent in this order."""
        partial = self._partial_folders
        mounts = [mount for each in incident.launches if each.container for mount in each.container.mounts]
        covered = {mount.target for mount in mounts if mount.source != mount.target}  # As a container's /tmp.
        seen = (top for top in partial if top not in covered)
        notes = [f"Of the folder {top}, only the files that the command names are saved." for top in seen]
        if len(self.wanted) >= MOST_FILES:
            notes.append(f"Only the first {MOST_FILES:,} input files are listed.")
        for folder in {os.path.dirname(path) for path in self.wanted} | self._present_folders:
            self._present_folders.update(map(str, (Path(folder), *Path(folder).parents)))
        needed = filter(self._may_look_at, {*self._needed_folders, *map(os.path.dirname, self._outputs)})
        used = {*self._folders, *self._cwds, *map(os.path.dirname, (*self.wanted, *self._outputs))}
        absent = sorted({*filter(None, map(self._outermost_absent, needed))})
        described = incident._replace(
            folders=tuple(self._folders),
            outputs=tuple(self._outputs),
            absent_folders=(*incident.absent_folders, *absent),
            partial_folders=tuple(partial),
            read_only_folders=tuple(sorted(filter(self._is_read_only, used))),
            unsaved_streams=(*incident.unsaved_streams, *self._pipes),
            notes=(*incident.notes, *notes),
        )
        return described, list(self.wanted.values())

    def add_temporary_folders(self, paths: Iterable[str]) -> None:
        """Note those that were missing or read-only, so that a replay fails as the command did."""
        for path in filter(self._may_look_at, map(os.path.normpath, filter(os.path.isabs, paths))):
            if not os.path.isdir(path):
                self._needed_folders.add(path)
            elif self._is_read_only(path):
                self._folders[path] = None

    def add_helpers(self, paths: Iterable[str]) -> None:
        """Add the workflow's own programs with their folders, so that a replay's PATH leads to the copies."""
        for path in filter(self._may_look_at, paths):
            self._folders[os.path.dirname(path)] = None
            self.skipped.discard(path)
            self._add(path)

    def add_command(self, launch: Launch) -> None:
        streams = list(filter(None, (launch.stdout.path, launch.stderr.path)))
        self.skipped.update(streams)
        self._cwds.add(launch.cwd)
        self._present_folders.update([launch.cwd], map(os.path.dirname, (*streams, *self._reads)))
        tokens = list(filter(self._may_look_at, named_paths(launch)))
        followed = follow_paths(launch, lambda path, word: self._own_script(path, word, launch.cwd))
        self._made_folders.update(followed.made)
        self.add_outputs(sorted(followed.written - {*followed.named, *followed.programs, launch.stdin.path}))
        for path in (*followed.scripts, *sorted(followed.programs)):
            if path in followed.scripts or self._own_script(path, path, launch.cwd):
                self._add(path)
        self._pipes.update((path, None) for path in tokens if is_pipe(path, launch))
        # Programs and images are identified rather than saved, unless the task brought them along.
        installed = [*command_line.programs(launch.argv), launch.argv[0]]
        installed += [launch.container.image] if launch.container else []
        places = (os.path.join(launch.cwd, name) for name in (*installed, *followed.programs))
        self.skipped.update(path for path in map(os.path.normpath, places) if not self._in_scratch(path))
        # Variables, `cd` and scripts lead to more, but less surely.
        words, plain = {**in_variables(launch), **followed.named}, set(tokens)
        more = [path for path in words if path not in plain and self._may_look_at(path)]
        self.add_outputs(path for path in more if path in followed.written and not os.path.isdir(path))
        named = [*tokens, *(p for p in more if p not in self._outputs and _is_likely(p, words[p]))]
        self._needed_folders.update(followed.made, followed.entered, filter(os.path.isdir, named))
        for path in named:
            self._add(path)
        lists = [path for path in named if path in self.wanted and path not in followed.scripts]
        relatives = (self._listings.relatives(path, is_file=path in self.wanted) for path in named)
        for path in itertools.chain(*map(self._listed_in, lists), *relatives):
            self._add(path)
        # An engine stages a file that it has read as a link, by which the command knows it.
        staged = {self._real_path(path) for path in self.wanted}
        for path in (*self._reads, *self._kept):
            if self._may_look_at(path) and (path in self._kept or self._real_path(path) not in staged):
                self._add(path)
        folders = (path for path in named if os.path.isdir(path) and self._start.existed(path))
        for folder in (*folders, *filter(self._in_scratch, [launch.cwd])):
            self._add_folder(folder)
        line = " ".join(launch.argv)
        spelt = [path for path in tokens if os.path.dirname(path) != launch.cwd or path in line]
        self.add_outputs([*filter(self._is_unmade_output, (*spelt, *(p for p in more if "/" in words[p])))])

    def add_outputs(self, paths: Iterable[str]) -> None:
        for path in paths:
            if not self._is_systems(path):
                self._outputs[path] = None
                self.skipped.add(path)

    def add_named_in(self, values: Iterable[str]) -> None:
        """Add the files that variables name."""
        for word in path_words(values):
            if os.path.isabs(word) and self._may_look_at(word) and not os.access(word, os.X_OK):
                self._add(os.path.normpath(word))

    def add_stored(self, stored: Mapping[str, int | None]) -> None:
        """Add files of the engine's store, under their names there."""
        for file_id, size in stored.items():
            name = os.path.basename(unquote(file_id)) or "input"
            names = (name if number == 1 else f"{number}-{name}" for number in itertools.count(1))
            path = next(p for n in names if (p := os.path.join(self._scratch or "/", n)) not in self.wanted)
            self.wanted[path] = Wanted(InputFile(path, "restored", size, source=file_id), file_id=file_id)

    def add_staged(self, paths: Iterable[str]) -> None:
        for path in filter(self._may_look_at, paths):
            if path not in self._reads:
                self._add_folder(path) if os.path.isdir(path) else self._add(path)

    def _add(self, path: str) -> None:
        is_system = self._is_systems(path) and not path.startswith("/dev/shm/")
        if path in self.wanted or path in self.skipped or is_system or len(self.wanted) >= MOST_FILES:
            return
        if not self._may_look_at(path) or (self._own_only and self._leads_out(path)):
            return
        then, read, kept = self._start.files.get(path), self._reads.get(path), self._kept.get(path)
        status = _status(path)
        seen = status and FileState.of(status)
        # A file whose time lies in the future has not been written to, unless its inode has changed too.
        is_newer = status and min(status.st_mtime_ns, status.st_ctime_ns) > self._start.stamp_ns
        content = Wanted(InputFile(path, "missing"), path if seen else None)
        at_failure = kept and (kept.state or ((target := _status(kept.copy or "")) and FileState.of(target)))
        was_set_aside = kept is not None and (kept.data is not None or kept.copy)
        if kept and was_set_aside and at_failure and (seen is None or seen[:2] != at_failure[:2]):
            seen, is_newer = at_failure, at_failure.mtime_ns > self._start.stamp_ns
            content = content._replace(readable=kept.copy, data=kept.data)
        was_kept = at_failure is not None and at_failure.mtime_ns <= self._start.stamp_ns
        if not (then or read or was_kept or self._start.existed(path)):
            if status or kept:
                self.add_outputs([path])
            return
        if not (then or read or kept or seen):
            return  # A folder, a pipe or a dead link.
        intact = seen is not None and (seen[:2] == then[:2] if then else not is_newer)
        state: InputState = "copied" if intact else "missing" if seen is None else "changed"
        source = self._real_path(path)
        entry = InputFile(path, state, source=read.file_id if read and self._in_scratch(source) else source)
        if shown := then or at_failure or seen:
            entry = entry._replace(size_bytes=shown.size_bytes, mode=shown.mode, mtime_ns=shown.mtime_ns)
        if not intact and read is not None and _store_has_original(read, then, path if status else None):
            entry = entry._replace(state="restored", size_bytes=read.size_bytes, source=read.file_id)
            self.wanted[path] = Wanted(entry, file_id=read.file_id)
        elif not intact and then is not None and not then.size_bytes:  # It was there to be written to.
            self.wanted[path] = Wanted(entry._replace(state="copied"), data=b"")
        else:
            self.wanted[path] = content._replace(entry=entry)

    def _add_folder(self, top: str) -> None:
        own = self._in_scratch(top)
        if self._is_systems(top + "/"):
            return
        most = _MOST_IN_OWN_FOLDER if own else _MOST_IN_FOREIGN_FOLDER
        is_anything = top == os.path.expanduser("~") or is_within(self._scratch or os.getcwd(), top)
        below = itertools.islice(self._listings.entries_below(top), most + 1)
        entries = None if is_anything and not own else list(below)
        if entries is None or len(entries) > most:
            if top != "/":
                self._partial_folders[top] = None
            return
        self._folders[top] = None
        for path in entries:
            if not os.path.isdir(path):
                self._add(path)
            elif self._start.existed(path):
                self._folders[path] = None

    def _outermost_absent(self, folder: str) -> str | None:
        """Find the outermost folder that was absent. If the command's own is gone, only mkdir tells."""
        if folder in self._present_folders or folder in ("/", "//") or self._start.existed(folder):
            return None
        told = folder in self._made_folders or all(map(os.path.isdir, self._cwds))
        return self._outermost_absent(os.path.dirname(folder)) or (folder if told else None)

    def _is_unmade_output(self, path: str) -> bool:
        """True for an output that was never made. A replay must not write it among the real results."""
        folder = os.path.dirname(path)
        if self._in_scratch(path) or folder == "/" or path.startswith(SYSTEM_FOLDERS) or glob.has_magic(path):
            return False
        is_known = path in self.wanted or path in self.skipped
        if is_known or os.path.lexists(path) or not os.path.isdir(folder):
            return False
        return all(file in self.wanted or file in self._outputs for file in self._listings.extending(path))

    def _listed_in(self, path: str) -> list[str]:
        """List the files that a small text file names, as a list of samples does."""
        text = None if is_credential_file(path) else self._text_of(path)
        places = filter(self._may_look_at, paths_listed_in(text or "", path))
        # A script names its programs by their paths too.
        return [p for p in places if os.path.isfile(p) and (self._in_scratch(p) or not os.access(p, os.X_OK))]

    def _own_script(self, path: str, word: str, cwd: str) -> str | None:
        text = self._text_of(path)
        return text if text is not None and is_own_script(path, word, cwd, text) else None

    def _text_of(self, path: str) -> str | None:
        if not self._may_look_at(path):
            return None
        kept = self._kept.get(path, Kept(None))
        return as_script(small_content(kept.copy or path) if kept.data is None else kept.data)

    def _is_read_only(self, folder: str) -> bool:
        return self._may_look_at(folder) and os.path.isdir(folder) and not os.access(folder, os.W_OK)

    def _leads_out(self, path: str) -> bool:
        return os.path.islink(path) or (path in self._kept and self._kept[path].state is None)

    def _real_path(self, path: str) -> str:
        folder, name = os.path.split(path)
        is_link = os.path.islink(path)
        return os.path.realpath(path) if is_link else os.path.join(self._real_folder(folder), name)

    def _may_look_at(self, path: str) -> bool:
        step()
        return not self._own_only or self._in_scratch(path)

    def _is_systems(self, path: str) -> bool:
        return path.startswith(SYSTEM_FOLDERS) and not self._in_scratch(path)

    def _in_scratch(self, path: str) -> bool:
        return (path + "/").startswith(self._scratch_names)


def _is_likely(path: str, word: str) -> bool:
    """True for a folder, a file that is no program, and a word that looks like a path or a stem."""
    if os.path.exists(path):
        return os.path.isdir(path) or (os.path.isfile(path) and not os.access(path, os.X_OK))
    return "/" in word or "." in word


def _status(path: str) -> os.stat_result | None:
    return status if (status := status_of(path)) and stat.S_ISREG(status.st_mode) else None


def _store_has_original(read: FileRead, then: FileState | None, changed: str | None) -> bool:
    if then and (then.size_bytes != read.size_bytes or read.mtime_ns not in (None, then.mtime_ns)):
        return False  # The job itself had changed it before the command ran.
    # A change made through a link has reached the stored file too.
    return changed is None or not (os.path.islink(changed) or os.stat(changed).st_nlink > 1)
