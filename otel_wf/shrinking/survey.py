"""Looks at each input once, to tell its format and count its records."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path

from otel_wf.base.errors import UserError
from otel_wf.base.text import one_line
from otel_wf.incidents.manifest import Incident
from otel_wf.incidents.shrunk import Content, ShrunkInput
from otel_wf.redaction.files import is_code
from otel_wf.replay.layout import source_of
from otel_wf.replay.plan import plan_replay
from otel_wf.shell.named_paths import is_within
from otel_wf.shrinking.best import WORK_FOLDER, Best
from otel_wf.shrinking.compression import BGZF, ERRORS, need_pysam
from otel_wf.shrinking.cuts import DataFile, Group, in_groups, paths_of
from otel_wf.shrinking.formats import Cram, Fasta, Format, Lines, format_of
from otel_wf.shrinking.indexes import indexes_of
from otel_wf.shrinking.processes import TooSlow, in_processes

UNKNOWN_FORM = "its form is not known"
_MOST_NAMED = 10


def inputs_named(incident: Incident, names: Iterable[str]) -> set[str]:
    """Find the inputs that the user means by paths, the ends of paths, or folders."""
    found = set()
    for name in names:
        whole, end = os.path.abspath(name), "/" + os.path.normpath(name).strip("/")
        matches = [
            entry.path
            for entry in incident.inputs
            if any(is_within(path, whole) for path in (entry.path, entry.source or ""))
            or any(path.endswith(end) for path in (entry.path, f"/{entry.stored}"))
        ]
        matches = matches or [entry.path for entry in incident.inputs if end + "/" in entry.path]
        if not matches:
            known = [os.path.basename(entry.path) for entry in incident.inputs]
            more = " and more" if known[_MOST_NAMED:] else ""
            raise UserError(f"{name} is none of the inputs, which are {', '.join(known[:_MOST_NAMED])}{more}")
        found.update(matches)
    return found


class Survey:
    """Sorts the original's inputs into data that can be cut, its indexes, code, and all else."""

    def __init__(self, original: Incident, home: Path, best: Best) -> None:
        self._original, self._best = original, best
        left = {path: best.source_of(entry) for path, entry in best.entries.items()}
        # The original tells where a header ends. One that was never saved may have gone since.
        sources = {e.path: source_of(e, original, home) or left.get(e.path) for e in original.inputs}
        self._sources = {path: Path(source) for path, source in sources.items() if source}
        plan = plan_replay(original, home)
        self.runtimes = plan.runtimes
        self.code = {*plan.scripts, *(path for path, source in self._sources.items() if _runs(path, source))}
        containers = filter(None, (launch.container for launch in original.launches))
        self.mounted = {mount.source for container in containers for mount in container.mounts}
        self.why_whole: dict[str, str] = {}
        self.files = {
            path: DataFile(path, form, tuple(indexes_of(path, form, self._sources)))
            for path, form in self._formats()
        }
        for index in {index for file in self.files.values() for index in file.indexes}:
            self.files.pop(index, None)
            self.why_whole.pop(index, None)
        for file in self.files.values():
            if isinstance(file.format, Cram):
                file.format.references = self._references()
        self.groups: list[Group] = []  # Known once the files are counted.

    def _formats(self) -> Iterator[tuple[str, Format]]:
        from_an_offset = {launch.stdin.path for launch in self._original.launches if launch.stdin.offset}
        for entry in self._original.inputs:
            source = self._sources.get(entry.path)
            if entry.path in self.code or source is None:
                continue
            if entry.state == "withheld":
                self.why_whole[entry.path] = "it may hold a secret"
            elif entry.path in from_an_offset:
                self.why_whole[entry.path] = "the command reads it from the middle"
            elif source.stat().st_size:
                try:
                    if form := format_of(entry.path, source):
                        yield entry.path, form
                    else:
                        self.why_whole[entry.path] = UNKNOWN_FORM
                except (*ERRORS, UserError) as error:
                    self.why_whole[entry.path] = f"it cannot be read ({one_line(str(error))})"

    def _references(self) -> list[str]:
        """Link each FASTA into a folder where htslib may index it."""
        links = []
        for number, file in enumerate(self.files.values()):
            if isinstance(file.format, Fasta):
                links.append(link := self._best.folder / WORK_FOLDER / f"reference-{number}.fa")
                if not link.is_symlink():
                    link.symlink_to(self._sources[file.path])
        return list(map(str, links))

    def kept(self, keep: frozenset[str], only: frozenset[str]) -> set[str]:
        """Give the inputs that must stay as they are. Mates and indexes share their file's fate."""
        families = [paths_of([group]) for group in self.groups or zip(self.files.values())]
        kept, chosen = (set(paths).union(*filter(paths.intersection, families)) for paths in (keep, only))
        return kept | {entry.path for entry in self._original.inputs if only and entry.path not in chosen}

    def load_pysam(self, kept: Collection[str]) -> None:
        """Load pysam if a file that is to be cut needs it, or say how to install it."""
        for path, form, indexes in self.files.values():
            if path not in kept and (indexes or form.compression is BGZF or not isinstance(form, Lines)):
                need_pysam()

    def count(self, end_s: float) -> None:
        """Note what each input holds, and which are mates. One that cannot be read to its end is not cut."""
        now, inputs = self._best.entries, self._best.shrunk.inputs
        for entry in self._original.inputs:
            file, known = self.files.get(entry.path), inputs.get(entry.path)
            content = known.after if known else Content()
            is_counted = content.records is not None and now.get(entry.path, entry).sha256 == entry.sha256
            if file and entry.path in now and not is_counted:
                content = self._content(file, Path(str(self._best.source_of(now[entry.path]))), end_s)
            before = known.before if known and known.before.records is not None else content
            inputs[entry.path] = ShrunkInput(file and file.format.name, entry.size_bytes, before, content)
        self.groups = in_groups(self.files.values(), {path: each.before for path, each in inputs.items()})

    def _content(self, file: DataFile, source: Path, end_s: float) -> Content:
        (result,) = in_processes([partial(file.format.content, source)], end_s)
        if isinstance(result, TooSlow):
            raise result
        if isinstance(result, Exception):
            self.why_whole[file.path] = f"it cannot be read to its end ({one_line(str(result))})"
            del self.files[file.path]
            return Content()
        return result


def _runs(path: str, source: Path) -> bool:
    """True for a program or a script."""
    with source.open("rb") as file:
        return (
            is_code(path) or path.endswith((".sh", ".jar")) or bool(re.match(rb"\x7fELF|#! ?/", file.read(4)))
        )
