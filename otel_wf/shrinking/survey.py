"""Looks at each input once, to tell its format, its mates and indexes, and count its records."""

import os
import re
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path

from otel_wf.base.errors import UserError
from otel_wf.base.text import one_line, some
from otel_wf.incidents.manifest import Incident, InputFile
from otel_wf.incidents.shrunk import Content, ShrunkInput
from otel_wf.redaction.files import is_code
from otel_wf.replay.layout import SCRIPT_ENDINGS, source_of
from otel_wf.replay.plan import plan_replay
from otel_wf.shell.named_paths import is_within
from otel_wf.shrinking.best import WORK_FOLDER, Best, DataFile
from otel_wf.shrinking.compression import BGZF, ERRORS, need_pysam
from otel_wf.shrinking.formats import Cram, Fasta, Fastq, Format, Lines, format_of
from otel_wf.shrinking.indexes import indexes_of
from otel_wf.shrinking.processes import TooSlow, in_processes

UNKNOWN_FORM = "its form is not known"
Group = tuple[DataFile, ...]  # Files that are cut in step: mates, or one alone.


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
            raise UserError(f"{name} is none of the inputs, which are {some(known)}")
        found.update(matches)
    return found


class Survey:
    """Sorts the original's inputs into data that can be cut, its indexes, code, and all else."""

    def __init__(self, original: Incident, home: Path, best: Best) -> None:
        self._original, self._best = original, best
        left = {path: best.source_of(entry) for path, entry in best.entries.items()}
        # The original tells where a header ends. One that was never saved may have gone since.
        found = {e.path: source_of(e, original, home) or left.get(e.path) for e in original.inputs}
        sources = {path: Path(source) for path, source in found.items() if source}
        self.plan = plan_replay(original, home)
        self.code = {*self.plan.scripts, *(path for path, source in sources.items() if _runs(path, source))}
        self._why_whole: dict[str, str] = {}
        self.files: dict[str, DataFile] = {}
        for entry in original.inputs:
            source = sources.get(entry.path)
            if source and entry.path not in self.code and (form := self._format_of(entry, source)):
                self.files[entry.path] = DataFile(entry.path, form, indexes_of(entry.path, form, sources))
        for index in {index for file in self.files.values() for index in file.indexes}:
            self.files.pop(index, None)
            self._why_whole.pop(index, None)
        links: list[str] = []  # To each FASTA, in a folder where htslib may index it.
        for path, form, _ in self.files.values():
            if isinstance(form, Fasta):
                links.append(str(best.folder / WORK_FOLDER / f"reference-{len(links)}.fa"))
                os.symlink(sources[path], links[-1])
            elif isinstance(form, Cram):
                form.references = links
        self.groups: list[Group] = list(zip(self.files.values()))  # Mates are known once they are counted.

    def _format_of(self, entry: InputFile, source: Path) -> Format | None:
        """Tell an input's format, or else note why it stays whole."""
        if entry.state == "withheld":
            self._why_whole[entry.path] = "it may hold a secret"
        elif any(each.stdin.path == entry.path and each.stdin.offset for each in self._original.launches):
            self._why_whole[entry.path] = "the command reads it from the middle"
        elif source.stat().st_size:
            try:
                if form := format_of(entry.path, source):
                    return form
                self._why_whole[entry.path] = UNKNOWN_FORM
            except (*ERRORS, UserError) as error:
                self._why_whole[entry.path] = f"it cannot be read ({one_line(str(error))})"
        return None

    def why_whole(self) -> dict[str, str]:
        """Say of the inputs that are left, by their paths, why they cannot be cut."""
        reasons = {path: why for path, why in self._why_whole.items() if path in self._best.entries}
        extended = {path[:at]: path for path in reasons for at, each in enumerate(path) if each == "."}
        for path in self.files.keys() & extended & self._best.entries.keys():
            reasons[path] = f"{os.path.basename(extended[path])} may be its index, and cannot be made here"
        return reasons

    def kept(self, keep: frozenset[str], only: frozenset[str]) -> set[str]:
        """Give the inputs that must stay as they are. Mates and indexes share their file's fate."""
        families = list(map(paths_of, self.groups))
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
            file = self.files.get(entry.path)
            new = ShrunkInput(file and file.format.name, entry.size_bytes, Content(), Content())
            each, left = inputs.setdefault(entry.path, new), now.get(entry.path)
            if file and left and (each.after.records is None or left.sha256 != entry.sha256):
                each.after = self._content(file, self._best.source_of(left), end_s)
                each.before = each.after if each.before.records is None else each.before
        self.groups = []
        for file in self.files.values():
            mates = (n for n, group in enumerate(self.groups) if self._are_mates(group[0], file))
            if isinstance(file.format, Fastq | Fasta) and (place := next(mates, None)) is not None:
                self.groups[place] += (file,)
            else:
                self.groups.append((file,))

    def _content(self, file: DataFile, source: Path | None, end_s: float) -> Content:
        (result,) = in_processes([partial(file.format.content, Path(str(source)))], end_s)
        if isinstance(result, TooSlow):
            raise result
        if isinstance(result, Exception):
            self._why_whole[file.path] = f"it cannot be read to its end ({one_line(str(result))})"
            del self.files[file.path]
            return Content()
        return result

    def _are_mates(self, one: DataFile, other: DataFile) -> bool:
        """True for files that begin with the same read, or are as long and named as R1 and R2."""
        if type(one.format) is not type(other.format):
            return False
        first, second = (self._best.shrunk.inputs[file.path].before for file in (one, other))
        reads = {re.sub(r"[/._][123]$", "", "".join(each.excerpt.split()[:1])) for each in (first, second)}
        differences = [{a, b} for a, b in zip(one.path, other.path, strict=False) if a != b]
        is_same_read = isinstance(one.format, Fastq) and len(reads) == 1
        return is_same_read or (first.records == second.records and differences == [{"1", "2"}])


def paths_of(files: Iterable[DataFile]) -> frozenset[str]:
    return frozenset(path for file in files for path in (file.path, *file.indexes))


def _runs(path: str, source: Path) -> bool:
    """True for a program or a script."""
    with source.open("rb") as file:
        is_program = re.match(rb"\x7fELF|#! ?/", file.read(4))
    return is_code(path) or path.endswith(SCRIPT_ENDINGS) or bool(is_program)
