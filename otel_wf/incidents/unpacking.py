"""Opens a pack, which may have come from anyone."""

import gzip
import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from otel_wf.base.errors import UserError
from otel_wf.base.units import MIB, format_size
from otel_wf.incidents.copying import copy_with_holes
from otel_wf.incidents.host import file_sha256
from otel_wf.incidents.manifest import MANIFEST_FILE, MOST_MANIFEST_BYTES, read_manifest
from otel_wf.shell.named_paths import MOST_FILES

# Packed again with tar, it has members for folders too, and on macOS a second file beside each.
_MOST_FILES, _MOST_MEMBERS = 2 * MOST_FILES + 100, 5 * MOST_FILES
_CHECKED_FIRST_BYTES = 128 * MIB  # These are decompressed twice.
_OWN_FILES = (MANIFEST_FILE, "replay.sh", "README.txt")
_DAMAGE = (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error, ValueError, RecursionError)


class _Bounded(gzip.GzipFile):
    """Refuses large reads, since tarfile reads an extended header into memory whatever size it claims."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= MIB:
            raise UserError("it has an oversized header")
        return super().read(size)


@contextmanager
def unpacked(pack: Path, beside: Path, limit_bytes: int) -> Iterator[Path]:
    """Unpack into a temporary folder in ``beside``, and yield the folder that has the manifest."""
    with tempfile.TemporaryDirectory(prefix=".otel-wf-", dir=beside) as holding:
        try:
            home = _extract(pack, Path(holding), limit_bytes)
            _verify(home, limit_bytes)
        except _DAMAGE as error:
            raise UserError(f"{pack} is damaged, or is no pack: {error}. Ask for a new copy.") from error
        except UserError as error:
            raise UserError(f"{pack} is refused: {str(error).replace(holding + '/', '')}") from error
        except OSError as error:
            raise UserError(f"cannot unpack {pack}: {error.strerror}") from error
        yield home


def _extract(pack: Path, folder: Path, limit_bytes: int) -> Path:
    """Write the pack's files into ``folder``, and return the folder that has its manifest."""
    with _Bounded(pack) as compressed, tarfile.open(fileobj=compressed, mode="r:") as archive:
        # Making files is slow, so a pack of many small ones is refused before the first is made.
        for _, member in _checked_files(archive, limit_bytes):
            if member.offset + member.size > _CHECKED_FIRST_BYTES:
                break
        for name, member in _checked_files(archive, limit_bytes):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if member.islnk():
                os.link(folder / _inside(member.linkname), folder / name)
            elif member.size > shutil.disk_usage(folder).free:
                raise UserError(f"{name} does not fit on this disk. Choose another with --dir.")
            elif content := archive.extractfile(member):
                with (folder / name).open("xb") as file:
                    copy_with_holes(content, file)
        compressed.read(MIB)  # The checksum comes after the archive's padding.
    for manifest in (*folder.glob(MANIFEST_FILE), *folder.glob(f"*/{MANIFEST_FILE}")):
        return manifest.parent
    raise ValueError(f"it has no {MANIFEST_FILE}")


def _checked_files(archive: tarfile.TarFile, limit_bytes: int) -> Iterator[tuple[str, tarfile.TarInfo]]:
    """Yield each file with its name, and refuse the pack at the first header that breaks a rule."""
    total_bytes = 0
    names: set[str] = set()
    for number, member in enumerate(archive):
        name = _inside(member.name)
        is_own = name.count("/") <= 1 and os.path.basename(name) in _OWN_FILES and number < 10
        total_bytes += max(0, member.size - MOST_MANIFEST_BYTES) if is_own else member.size
        _check_size(total_bytes, limit_bytes)
        if number >= _MOST_MEMBERS or len(names) >= _MOST_FILES:
            raise UserError(f"it has more than {_MOST_FILES:,} files or {_MOST_MEMBERS:,} members")
        if member.isreg() or (member.islnk() and _inside(member.linkname) in names):
            names.add(name)
            yield name, member
        elif not member.isdir():
            raise UserError(f"{member.name} is a link or a device, and a pack holds only files")


def _inside(name: str) -> str:
    if name.startswith("/") or ".." in name.split("/"):
        raise UserError(f"the path {name} leaves its folder")
    return os.path.normpath(name)


def _check_size(size_bytes: int, limit_bytes: int) -> None:
    if size_bytes > limit_bytes:
        raise UserError(
            f"it unpacks to over {format_size(limit_bytes)}. If you trust it, raise OTEL_WF_EXPORT_LIMIT."
        )


def _verify(home: Path, limit_bytes: int) -> None:
    laid_out_bytes = 0  # One member may be laid out under many names.
    for entry in read_manifest(home).inputs:
        if entry.stored is not None:
            if not (home / entry.stored).is_file():
                raise ValueError(f"it lacks {entry.stored}")
            laid_out_bytes += (home / entry.stored).stat().st_size
            _check_size(laid_out_bytes, limit_bytes)
            if file_sha256(home / entry.stored) != entry.sha256:
                raise ValueError(f"{entry.stored} is not the file that was saved")
