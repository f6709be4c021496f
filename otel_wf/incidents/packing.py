"""Chooses what of an incident may leave its owner's hands, and makes one archive of it."""

import fnmatch
import gzip
import io
import os
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from otel_wf.base.errors import UserError
from otel_wf.base.quiet_files import as_script, small_content
from otel_wf.base.text import for_terminal
from otel_wf.base.units import NS_PER_S
from otel_wf.incidents.manifest import (
    MANIFEST_FILE,
    Incident,
    InputFile,
    manifest_bytes,
    redacted_launch,
    redacted_output,
)
from otel_wf.incidents.shrunk import SHRUNK_FILE, Shrunk, read_stored
from otel_wf.redaction import Redactor
from otel_wf.redaction.files import holds_secret, is_credential_file
from otel_wf.shell.followed_paths import follow_paths
from otel_wf.shell.named_paths import is_list, named_paths, path_words, paths_listed_in

# Sequence data is often compressed already, and higher levels take several times as long.
_COMPRESSION_LEVEL = 3


def for_packing(
    incident: Incident, home: Path, *, with_inputs: bool, with_listed: bool
) -> tuple[Incident, set[str]]:
    """Return the incident as the pack has it, and the inputs left out as only another file names them.

    Secrets are looked for again, since the rules may be newer than the incident.
    """
    redactor = Redactor(os.environ, _file_names(incident))
    only_listed = set() if with_listed else only_listed_inputs(incident, home)
    launches = tuple(redacted_launch(launch, redactor) for launch in incident.launches)

    def packed(entry: InputFile) -> InputFile:
        content = small_content(home / entry.stored) if entry.stored else None
        is_credential = is_credential_file(entry.path) or is_credential_file(entry.source or "")
        if holds_secret(redactor, entry.path, content or b"") or is_credential:
            return entry._replace(state="withheld", stored=None, sha256=None)
        if entry.stored and (entry.path in only_listed or not with_inputs):
            return entry._replace(state="listed", stored=None)
        return entry

    inputs = tuple(packed(entry) for entry in incident.inputs if with_inputs or entry.path not in only_listed)
    if not (with_inputs or with_listed) and (shrunk := read_stored(home / SHRUNK_FILE, Shrunk)):
        # The inputs that shrinking has removed are among its outputs.
        incident = incident._replace(
            outputs=tuple(p for p in incident.outputs if p not in shrunk.only_listed)
        )
    return redacted_output(incident._replace(launches=launches, inputs=inputs), redactor), only_listed


def _file_names(incident: Incident) -> Iterator[str]:
    """Yield the paths that existed in the run, whole and as the command's folder sees them."""
    for path in (*(each.path for each in incident.inputs), *incident.folders, *incident.partial_folders):
        for place in (path, os.path.dirname(path)):
            yield from (place, *(os.path.relpath(place, launch.cwd) for launch in incident.launches))


def only_listed_inputs(incident: Incident, home: Path) -> set[str]:
    """Find the inputs that only another file names, as a sample sheet names other patients' files."""
    stored = {entry.path: home / entry.stored for entry in incident.inputs if entry.stored}

    def text_of(path: str, word: str = "") -> str | None:
        return as_script(small_content(stored[path])) if path in stored else None

    named: set[str] = set()
    for launch in incident.launches:
        followed = follow_paths(launch, text_of)
        named.update(named_paths(launch), followed.named, followed.programs, followed.scripts)
        named.update(path_words(launch.environment.values()))
    patterns = [path for path in named if "*" in path or "?" in path]
    lists = {path: text for path in stored if is_list(text := text_of(path) or "")}
    listed = {p for path, text in lists.items() for p in paths_listed_in(text, path) if p != path}
    if shrunk := read_stored(home / SHRUNK_FILE, Shrunk):  # A cut list no longer names them all.
        listed |= shrunk.only_listed
    unnamed = listed.intersection(entry.path for entry in incident.inputs) - named
    return {path for path in unnamed if not any(fnmatch.fnmatch(path, each) for each in patterns)}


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
