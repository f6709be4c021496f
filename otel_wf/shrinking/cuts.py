"""Knows which inputs can be cut and which belong together, and writes a cut of them."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from otel_wf.incidents.host import file_sha256
from otel_wf.incidents.manifest import Incident, InputFile, InputState
from otel_wf.incidents.shrunk import Content, Shrunk
from otel_wf.replay.layout import source_of
from otel_wf.shrinking.formats import Fasta, Fastq, Format
from otel_wf.shrinking.indexes import make_index
from otel_wf.shrinking.search import Kept


class DataFile(NamedTuple):
    """An input that can be cut by records."""

    path: str
    format: Format
    indexes: tuple[str, ...]


Group = tuple[DataFile, ...]  # Files that are cut in step: mates, or one alone.


class Edit(NamedTuple):
    file: DataFile
    records: Kept
    samples: Kept | None = None  # None: all.


class Cut(NamedTuple):
    """A change to the best incident so far."""

    description: str
    edits: tuple[Edit, ...] = ()
    removed: frozenset[str] = frozenset()


class Candidate(NamedTuple):
    """An incident after a cut. The ``stored`` paths of its new files are absolute."""

    incident: Incident
    contents: dict[str, Content]  # Of the files that were cut.


def make_candidate(incident: Incident, home: Path, shrunk: Shrunk, cut: Cut, folder: Path) -> Candidate:
    """Write the cut files and their indexes into ``folder``."""
    entries = {entry.path: entry for entry in incident.inputs if entry.path not in cut.removed}
    contents = {}
    for number, (file, records, samples) in enumerate(cut.edits):
        (place := folder / str(number)).mkdir(parents=True)
        target = place / os.path.basename(file.path)
        file.format.write(Path(str(source_of(entries[file.path], incident, home))), target, records, samples)
        entries[file.path] = as_copy(entries[file.path], target)
        had = range(shrunk.inputs[file.path].after.records or 0)  # A mate may be shorter than its group.
        contents[file.path] = file.format.content(target, sum(len(had[r.start : r.stop]) for r in records))
        for path in filter(entries.__contains__, file.indexes):
            index, new = entries.pop(path), place / os.path.basename(path)
            if make_index(target, file.format, Path(str(source_of(index, incident, home))), new):
                entries[path] = as_copy(index, new)
    # As an output, a removed input's path still leads into the replay's folder, and not to the real file.
    gone = [entry.path for entry in incident.inputs if entry.path not in entries]
    inputs = tuple(entries[entry.path] for entry in incident.inputs if entry.path in entries)
    return Candidate(incident._replace(inputs=inputs, outputs=(*incident.outputs, *gone)), contents)


def as_copy(entry: InputFile, file: Path) -> InputFile:
    state: InputState = "changed" if entry.state == "changed" else "copied"
    size_bytes, sha256 = file.stat().st_size, file_sha256(file)
    return entry._replace(state=state, size_bytes=size_bytes, stored=str(file), sha256=sha256, source=None)


def paths_of(groups: Iterable[Collection[DataFile]]) -> frozenset[str]:
    return frozenset(path for group in groups for file in group for path in (file.path, *file.indexes))


def in_groups(files: Iterable[DataFile], contents: Mapping[str, Content]) -> list[Group]:
    """Put mates together: files that begin with the same read, or are as long and named as R1 and R2."""

    def are_mates(one: DataFile, other: DataFile) -> bool:
        if type(one.format) is not type(other.format):
            return False
        first, second = contents[one.path], contents[other.path]
        if isinstance(one.format, Fastq) and _first_read(first) == _first_read(second):
            return True
        differences = [{a, b} for a, b in zip(one.path, other.path, strict=False) if a != b]
        return first.records == second.records and differences == [{"1", "2"}]

    groups: list[list[DataFile]] = []
    for file in files:
        may_have_mates = isinstance(file.format, Fastq | Fasta)
        mates = (group for group in groups if are_mates(group[0], file)) if may_have_mates else iter(())
        if group := next(mates, None):
            group.append(file)
        else:
            groups.append([file])
    return list(map(tuple, groups))


def _first_read(content: Content) -> str:
    return re.sub(r"[/._][123]$", "", "".join(content.excerpt.split()[:1]))
