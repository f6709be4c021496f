"""Changes the values that a job holds, and lays out the stored files that they refer to.

Each value is reached by the road that it came, a pickle, whatever it is wrapped in.
"""

import contextlib
import io
import itertools
import os
import pickle
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from toil.fileStores import FileID
from toil.jobStores.abstractJobStore import NoSuchFileException

from otel_wf.base.guard import say
from otel_wf.base.text import counted, some
from otel_wf.base.units import format_size
from otel_wf.incidents.copying import copy_with_holes

_FILE, _FOLDER = "toilfile:", "toildir:"
# How a file store's ID begins when a job keeps it as a plain string.
_ID_STARTS = ("files/", "files-flat/", "job-files/")
_MOST_LISTED = 20
_TOILS_OWN = ("_description", "_registry", "_rvs", "_promiseJobStore", "_fileStore", "_defer")


def replace_values(job: Any, change: Callable[[object], object]) -> int:
    """Apply ``change`` to each plain value of a job, and return how many changed."""
    content, values = _taken_apart(job)
    changed = [change(value) for value in values]
    count = sum(new != old for old, new in zip(values, changed, strict=True))

    class Assembler(pickle.Unpickler):
        def persistent_load(self, key: Any) -> Any:
            return changed[int(key)] if key else job

    if count:
        vars(job).update(Assembler(io.BytesIO(content)).load())
    return count


def _taken_apart(job: Any) -> tuple[bytes, list[str | int]]:
    """Return a pickle with gaps, and the texts and whole numbers that fill them, FileIDs included."""
    values: list[str | int] = []

    class Collector(pickle.Pickler):
        def persistent_id(self, value: Any) -> bytes | None:
            if value is job:
                return b""
            if type(value) in (str, int) or type(value).__name__ == "FileID":
                values.append(value)
                return b"%d" % (len(values) - 1)
            return None

    held = {name: value for name, value in vars(job).items() if name not in _TOILS_OWN}
    Collector(content := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(held)
    return content.getvalue(), values


def save_inputs(job: Any, store: Any, folder: Path, limit_bytes: int) -> None:
    found: dict[str, str] = {}
    for value in _taken_apart(job)[1]:
        with contextlib.suppress(ValueError, IndexError, RuntimeError):  # Text that only begins like a URI.
            for file_id, name in _files_in(value):
                found.setdefault(file_id, name)
    folder.mkdir()
    disk = shutil.disk_usage(folder)
    room_bytes, lines = min(limit_bytes, disk.free - disk.total // 10), []
    for file_id, name in found.items():
        if not _exists(store, file_id):
            lines.append(f"{name} is no longer in the job store ({file_id})")
        elif (size_bytes := store.get_file_size(file_id)) > room_bytes:
            reason = "is over OTEL_WF_EXPORT_LIMIT or would leave under a tenth of the disk"
            lines.append(f"{name} ({format_size(size_bytes)}) {reason}; it is {file_id} in the job store")
        else:
            path = _free_path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            with store.read_file_stream(file_id) as source, path.open("wb") as target:
                copy_with_holes(source, target)
            path.chmod(0o755 if getattr(file_id, "executable", False) else 0o644)
            room_bytes -= size_bytes
            lines.append(f"{path.relative_to(folder)} ({format_size(size_bytes)})")
    heading = f"it refers to {counted(len(found), 'stored file')}" + (f", in {folder}:" if found else "")
    say(some([heading, *lines], 1 + _MOST_LISTED, "\n  "))


def _files_in(value: object) -> Iterator[tuple[str, str]]:
    if not isinstance(value, str):
        return
    if isinstance(value, FileID) or value.startswith(_ID_STARTS):
        yield value, _plain(unquote(value))
    elif value.startswith(_FILE):
        packed = value.removeprefix(_FILE)
        # CWL gives the packed ID. WDL quotes it, and adds the task, the folder and the file's name.
        file_id = FileID.unpack(packed if ":" in packed else unquote(packed.partition("/")[0]))
        yield file_id, _plain(unquote(packed))
    elif value.startswith(_FOLDER):
        yield from _files_below(*_listing_of(value))


def _listing_of(uri: str) -> tuple[Mapping[str, Any], str]:
    try:
        from toil.lib.directory import decode_directory
    except ImportError:  # Before Toil 9 only the CWL runner had folders.
        from toil.cwl.cwltoil import decode_directory
    contents, _, _, *named = decode_directory(uri)
    return contents, _plain(named[0] if named and named[0] else "folder")


def _files_below(contents: Mapping[str, Any], place: str) -> Iterator[tuple[str, str]]:
    for name, entry in contents.items():
        path = f"{place}/{_plain(name)}"
        if isinstance(entry, dict):
            yield from _files_below(entry, path)
        else:
            yield from ((file_id, path) for file_id, _ in _files_in(entry))


def _plain(name: str) -> str:
    last = os.path.basename(name.rstrip("/"))
    return "input" if last in ("", ".", "..") else last


def _exists(store: Any, file_id: str) -> bool:
    try:
        return bool(store.file_exists(file_id))
    except NoSuchFileException:
        return False


def _free_path(folder: Path, name: str) -> Path:
    paths = (folder / (name if number == 1 else f"{number}-{name}") for number in itertools.count(1))
    return next(path for path in paths if not path.exists() and not any(map(Path.is_file, path.parents)))
