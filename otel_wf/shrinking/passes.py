"""Decides what to cut next: lists, the largest input, whole files, records, samples, and references."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from otel_wf.base.quiet_files import as_script, small_content
from otel_wf.base.text import counted
from otel_wf.incidents.shrunk import Content
from otel_wf.replay.verdict import fault_lines
from otel_wf.shell.named_paths import path_words
from otel_wf.shrinking.best import Cut, DataFile
from otel_wf.shrinking.formats import Fasta
from otel_wf.shrinking.search import Kept, narrow, picked
from otel_wf.shrinking.survey import Group, Survey, paths_of
from otel_wf.shrinking.trials import CannotCut, Trials

_Item = TypeVar("_Item")
# Where most records are needed, as for a checksum, to prove it takes two tries for each.
_MOST_IN_VAIN = 200
_IN_ITS_BYTES = "the failure is gone once its records are written anew, so it lies in its bytes"


class Passes:
    """Goes over the inputs in rounds, since one cut may allow another, until a round cuts nothing."""

    def __init__(self, trials: Trials, survey: Survey, kept: Collection[str]) -> None:
        self._trials, self._best, self._survey, self._kept = trials, trials.best, survey, kept
        self.given_up: set[str] = set()
        names = set(map(os.path.basename, self._best.entries))
        self._lists = {  # Small texts that name other inputs.
            path
            for path, form, _ in survey.files.values()
            if form.name in ("lines", "CSV")
            and _file_names(self._text_of(path).splitlines()).intersection(names) - {os.path.basename(path)}
        }

    def run(self) -> None:
        inputs = None
        while inputs != self._best.incident.inputs:
            inputs = self._best.incident.inputs
            for group in filter(lambda each: each[0].path in self._lists, self._cuttable()):
                self._narrow(group)
            # Every try copies and reads all that is left.
            for group in [each for each in self._cuttable() if not _is_reference(each)][:1]:
                self._empty([group])
                self._narrow(group)
            self._remove_files(named=False)
            self._empty(self._cuttable())
            for group in filter(lambda each: not _is_reference(each), self._cuttable()):
                self._narrow(group)
            for group in self._cuttable():
                self._narrow(group, by_samples=True)
            for group in filter(_is_reference, self._cuttable()):
                self._narrow(group)
            self._remove_files(named=True)

    def _cuttable(self) -> list[Group]:
        """List the groups that are left and may be cut, the largest first."""
        entries, whole = self._best.entries, self.given_up.union(self._kept, self._survey.why_whole())
        left = (tuple(file for file in group if file.path in entries) for group in self._survey.groups)
        groups = (group for group in left if group and whole.isdisjoint(file.path for file in group))
        return sorted(groups, key=lambda group: -sum(entries[file.path].size_bytes or 0 for file in group))

    def _narrow(self, group: Group, *, by_samples: bool = False) -> None:
        """Cut a group down to the records, or the samples, that the failure needs."""
        shrunk, all_records = self._best.shrunk, [range(self._records(group))]
        count = (self._now(group[0]).samples or 0) if by_samples else self._records(group)
        is_first, last_gain = True, shrunk.tries

        def cut(kept: Kept) -> Cut:
            left = counted(sum(map(len, kept)), "sample" if by_samples else "record")
            records, samples = (all_records, kept) if by_samples else (kept, None)
            return Cut(f"{_names(group)}, {left}", dict.fromkeys(group, records), samples)

        def first_accepted(offers: Sequence[Kept]) -> int | None:
            nonlocal is_first, last_gain
            accepted = self._trials.first_accepted(list(map(cut, offers)))
            if accepted != 0 and not by_samples:
                self._best.progress.needed.update(file.path for file in group)
            if accepted is not None:
                last_gain = shrunk.tries
            elif is_first and not self._trials.keeps_the_failure(cut([range(count)])):
                raise CannotCut(_IN_ITS_BYTES)
            elif shrunk.tries - last_gain >= _MOST_IN_VAIN:
                raise CannotCut(f"{_MOST_IN_VAIN} tries in a row cut nothing. Run this again to go on")
            is_first = False
            return accepted

        try:
            narrow(count, first_accepted, self._trials.jobs)
        except CannotCut as why:
            self._trials.say(f"note: {_names(group)} is cut no further: {why}.")
            self.given_up.update(file.path for file in group)

    def _empty(self, groups: Sequence[Group]) -> None:
        def cut(gone: Sequence[Group]) -> Cut:
            files = [file for group in gone for file in group]
            return Cut(f"{_names(files)}, no records", dict.fromkeys(files, ()))

        # One record cannot be shown to be irrelevant, so it goes only if the fault is known to lie elsewhere.
        needed = self._best.progress.needed
        least = 1 if self._is_distinct() and needed else 2
        may_go = [g for g in groups if self._records(g) >= least and needed.isdisjoint(paths_of(g))]
        self._leave_out(may_go, cut)

    def _remove_files(self, *, named: bool) -> None:
        """Remove the files that the command, its scripts and its lists name, or else the others."""
        entries, files = self._best.entries, self._survey.files
        names, indexes = self._names_used(), paths_of(files.values()) - set(files)
        containers = filter(None, (launch.container for launch in self._best.incident.launches))
        mounted = (mount.source for container in containers for mount in container.mounts)
        staying = indexes.union(self._kept, self._best.progress.needed, mounted)

        def may_go(path: str) -> bool:
            if path in staying or (os.path.basename(path) in names) != named:
                return False
            has_records = path in files and self._now(files[path]).records
            return not named or (self._is_distinct() and not has_records and path not in self._survey.code)

        def cut(paths: Sequence[str]) -> Cut:
            removed = paths_of(files[path] for path in paths if path in files).union(paths)
            what = os.path.basename(paths[0]) if len(paths) == 1 else counted(len(paths), "file")
            return Cut(f"without {what}", removed=removed)

        self._leave_out(sorted(filter(may_go, entries), key=lambda p: -(entries[p].size_bytes or 0)), cut)

    def _leave_out(self, items: Sequence[_Item], cut: Callable[[Sequence[_Item]], Cut]) -> None:
        """Leave out as many of the items, which come largest first, as can go."""
        left = list(reversed(items))

        def first_accepted(offers: Sequence[Kept]) -> int | None:
            nonlocal left
            for number, offer in enumerate(offers):
                staying = list(picked(enumerate(left), offer))
                stay = set(staying)
                without = cut([item for item in left if item not in stay])
                with suppress(CannotCut):  # The search among its records will say why.
                    if self._trials.first_accepted([without], partial(self._is_irrelevant, without)) == 0:
                        left = staying
                        return number
            return None

        if left and first_accepted([()]) is None:
            narrow(len(left), first_accepted)

    def _is_irrelevant(self, cut: Cut) -> bool:
        """True if the failure also stays with only the first record of each file that goes, and the last.

        Otherwise it needs some record, and it is another failure that an empty or missing file gives.
        """
        gone = cut.removed | paths_of(cut.records)
        groups = [g for g in self._cuttable() if self._records(g) > 1 and any(f.path in gone for f in g)]
        records = {file: range(self._records(group)) for group in groups for file in group}
        for end, one in (("first", slice(1)), ("last", slice(-1, None))) if groups else ():
            kept = {file: [whole[one]] for file, whole in records.items()}
            if not self._trials.keeps_the_failure(Cut(f"{_names(kept)}, only the {end} record", kept)):
                self._best.progress.needed.update(file.path for file in kept if len(groups) == 1)
                return False
        return True

    def _names_used(self) -> set[str]:
        """Collect the names of files in the command, and in the scripts and lists that are left."""
        launches, entries = self._best.incident.launches, self._best.entries
        words = [word for each in launches for word in (*each.argv, each.stdin.path or "")]
        texts = (self._text_of(path) for path in entries if path in self._survey.code or path in self._lists)
        return _file_names(words).union(*(_file_names(text.splitlines()) for text in texts))

    def _text_of(self, path: str) -> str:
        entry = self._best.entries.get(path)
        return as_script(small_content((entry and self._best.source_of(entry)) or "")) or ""

    def _is_distinct(self) -> bool:
        """True if a message or a function tells the failure from others of the same status or signal."""
        known = self._best.progress.failure
        return bool(self._trials.gdb) or any(fault_lines(text, known.signal) for text in known.said.values())

    def _records(self, group: Group) -> int:
        return max(self._now(file).records or 0 for file in group)

    def _now(self, file: DataFile) -> Content:
        return self._best.shrunk.inputs[file.path].after


def _is_reference(group: Group) -> bool:
    """True for an indexed FASTA, of which fewer contigs are needed once the other inputs are cut."""
    return isinstance(group[0].format, Fasta) and bool(group[0].indexes)


def _file_names(words: Iterable[str]) -> set[str]:
    return set(map(os.path.basename, path_words(words)))


def _names(files: Iterable[DataFile]) -> str:
    names = [os.path.basename(file.path) for file in files]
    return " and ".join(names) if len(names) <= 2 else counted(len(names), "file")
