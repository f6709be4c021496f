"""Makes one archive of an incident, which replays with nothing but a shell."""

import gzip
import io
import os
import tarfile
from collections.abc import Iterable
from pathlib import Path

from otel_wf.base.errors import UserError
from otel_wf.base.text import for_terminal
from otel_wf.base.units import NS_PER_S
from otel_wf.incidents.manifest import MANIFEST_FILE, Incident, manifest_bytes

# Sequence data is often compressed already, and higher levels take several times as long.
_COMPRESSION_LEVEL = 3


def write_pack(
    incident: Incident, home: Path, script: Iterable[str], readme: Iterable[str], output: Path
) -> None:
    """Write the archive. Nothing is left at ``output`` unless it is whole."""
    top = f"incident-{incident.id}"
    texts = {
        MANIFEST_FILE: manifest_bytes(incident),
        "README.txt": for_terminal("\n".join(readme) + "\n").encode(),
        "replay.sh": os.fsencode("\n".join(script) + "\n"),
    }
    draft = output.with_name(f".{output.name}.{os.urandom(4).hex()}")
    try:
        with (
            open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file,
            gzip.GzipFile("", "wb", _COMPRESSION_LEVEL, file, mtime=0) as compressed,
            tarfile.open(fileobj=compressed, mode="w") as archive,
        ):
            for name, content in texts.items():
                archive.addfile(_member(f"{top}/{name}", len(content), incident), io.BytesIO(content))
            _add_inputs(archive, incident, home, top)
        draft.replace(output)
    except OSError as error:
        raise UserError(f"cannot write {output}: {error.strerror}") from error
    finally:
        draft.unlink(missing_ok=True)


def _add_inputs(archive: tarfile.TarFile, incident: Incident, home: Path, top: str) -> None:
    first_with: dict[str | None, str] = {}
    for entry in incident.inputs:
        if entry.stored is None:
            continue
        copy, name = home / entry.stored, f"{top}/{entry.stored}"
        if not copy.is_file():
            raise UserError(f"the incident in {home} is damaged: it lacks {entry.stored}")
        if first_with.setdefault(entry.sha256 or name, name) == name:
            with copy.open("rb") as content:
                archive.addfile(_member(name, copy.stat().st_size, incident), content)
        else:
            link = _member(name, 0, incident)
            link.type, link.linkname = tarfile.LNKTYPE, first_with[entry.sha256]
            archive.addfile(link)


def _member(name: str, size_bytes: int, incident: Incident) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.size, member.mtime = size_bytes, incident.time_ns // NS_PER_S
    member.mode = 0o700 if name.endswith("/replay.sh") else 0o600
    return member
