"""Decides what to cut next: lists, the largest input, whole files, records, samples, and references."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

from otel_wf.base.quiet_files import as_script, small_content
from otel_wf.base.text import counted
from otel_wf.incidents.shrunk import Content
from otel_wf.shell.named_paths import path_words
from otel_wf.shrinking.cuts import Cut, DataFile, Edit, Group, paths_of
from otel_wf.shrinking.formats import Fasta
from otel_wf.shrinking.search import Kept, narrow, picked
from otel_wf.shrinking.survey import Survey
from otel_wf.shrinking.trials import CannotCut, Trials

_Item = TypeVar("_Item")
# Where most records are needed, as for a checksum, to prove it takes two tries for each.
_MOST_IN_VAIN = 200


class _InVain(Exception):
    """So many tries in a row have cut nothing that this search is given up."""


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
                self._cut_records(group)
            # Every try copies and reads all that is left.
            for group in [each for each in self._cuttable() if not _is_reference(each)][:1]:
                self._empty([group])
                self._cut_records(group)
            self._remove_files(named=False)
            self._empty(self._cuttable())
            for group in filter(lambda each: not _is_reference(each), self._cuttable()):
                self._cut_records(group)
            for group in self._cuttable():
                self._cut_samples(group)
            for group in filter(_is_reference, self._cuttable()):
                self._cut_records(group)
            self._remove_files(named=True)

    def _cuttable(self) -> list[Group]:
        """List the groups that are left and may be cut, the largest first."""
        entries, why_whole, groups = self._best.entries, self._survey.why_whole, []
        unknown = sorted(set(why_whole).intersection(entries) - set(self._survey.files))
        extended = {path[:at]: path for path in unknown for at, each in enumerate(path) if each == "."}
        for whole in self._survey.groups:
            group = tuple(file for file in whole if file.path in entries)
            for path, _, _ in whole:
                why_whole.pop(path, None)
                if index := extended.get(path):
                    why_whole[path] = f"{os.path.basename(index)} may be its index, and cannot be made here"
            if group and not any(
                p in why_whole or p in self._kept or p in self.given_up for p, _, _ in group
            ):
                groups.append(group)
        return sorted(groups, key=lambda group: -sum(entries[file.path].size_bytes or 0 for file in group))

    def _cut_records(self, group: Group) -> None:
        def cut(kept: Kept) -> Cut:
            left = counted(sum(map(len, kept)), "record")
            return Cut(f"{_names(group)}, {left}", tuple(Edit(file, kept) for file in group))

        def note_needed() -> None:
            self._best.progress.needed.update(file.path for file in group)

        with self._giving_up(group):
            self._narrow(self._records(group), cut, note_needed, group)

    def _cut_samples(self, group: Group) -> None:
        def cut(kept: Kept) -> Cut:
            edit = Edit(group[0], [range(self._records(group))], kept)
            return Cut(f"{_names(group)}, {counted(sum(map(len, kept)), 'sample')}", (edit,))

        with self._giving_up(group):
            self._narrow(self._now(group[0]).samples or 0, cut, lambda: None, group)

    def _narrow(
        self, count: int, cut: Callable[[Kept], Cut], on_refusal: Callable[[], None], group: Group
    ) -> None:
        shrunk, is_first = self._best.shrunk, True
        last_gain = shrunk.tries

        def first_accepted(offers: Sequence[Kept]) -> int | None:
            nonlocal is_first, last_gain
            accepted = self._trials.first_accepted(list(map(cut, offers)))
            if accepted != 0:
                on_refusal()
            if accepted is not None:
                last_gain = shrunk.tries
            elif is_first and not self._trials.keeps_the_failure(cut([range(count)])):
                raise CannotCut(
                    "the failure is gone once its records are written anew, so it lies in its bytes"
                )
            elif shrunk.tries - last_gain >= _MOST_IN_VAIN:
                raise _InVain
            is_first = False
            return accepted

        narrow(count, first_accepted, self._trials.jobs)

    @contextmanager
    def _giving_up(self, group: Group) -> Iterator[None]:
        try:
            yield
        except (CannotCut, _InVain) as error:
            why = str(error) or f"{_MOST_IN_VAIN} tries in a row cut nothing. Run this again to go on"
            self._trials.say(f"note: {_names(group)} is cut no further: {why}.")
            self.given_up.update(file.path for file in group)

    def _empty(self, groups: Sequence[Group]) -> None:
        def cut(gone: Sequence[Group]) -> Cut:
            files = [file for group in gone for file in group]
            return Cut(f"{_names(files)}, no records", tuple(Edit(file, ()) for file in files))

        # One record cannot be shown to be irrelevant, so it goes only if the fault is known to lie elsewhere.
        least = 1 if self._is_distinct() and self._best.progress.needed else 2
        groups = [group for group in groups if self._records(group) >= least and not self._is_needed(group)]
        self._leave_out(groups, cut, list)

    def _remove_files(self, *, named: bool) -> None:
        """Remove the files that the command, its scripts and its lists name, or else the others."""
        entries, files = self._best.entries, self._survey.files
        names = self._names_used()
        indexes = paths_of([files.values()]) - set(files)
        staying = indexes.union(self._kept, self._best.progress.needed, self._survey.mounted)

        def may_go(path: str) -> bool:
            if path in staying or (os.path.basename(path) in names) != named:
                return False
            has_records = path in files and self._now(files[path]).records
            return not named or (self._is_distinct() and not has_records and path not in self._survey.code)

        def groups_of(paths: Iterable[str]) -> list[Group]:
            gone = set(paths)
            return [group for group in self._cuttable() if any(file.path in gone for file in group)]

        def cut(paths: Sequence[str]) -> Cut:
            removed = paths_of([[files[path] for path in paths if path in files]]).union(paths)
            what = os.path.basename(paths[0]) if len(paths) == 1 else counted(len(paths), "file")
            return Cut(f"without {what}", removed=removed)

        self._leave_out(
            sorted(filter(may_go, entries), key=lambda p: -(entries[p].size_bytes or 0)), cut, groups_of
        )

    def _leave_out(
        self,
        items: Sequence[_Item],
        cut: Callable[[Sequence[_Item]], Cut],
        groups_of: Callable[[Sequence[_Item]], list[Group]],
    ) -> None:
        """Leave out as many of the items, which come largest first, as can go."""
        left = list(reversed(items))

        def first_accepted(offers: Sequence[Kept]) -> int | None:
            nonlocal left
            for number, offer in enumerate(offers):
                staying = set(picked(((n, n) for n in range(len(left))), offer))
                gone = [item for n, item in enumerate(left) if n not in staying]
                confirm = partial(self._are_irrelevant, groups_of(gone))
                with suppress(CannotCut):  # The search among its records will say why.
                    if self._trials.first_accepted([cut(gone)], confirm) is not None:
                        left = [item for n, item in enumerate(left) if n in staying]
                        return number
            return None

        if left and first_accepted([()]) is None:
            narrow(len(left), first_accepted)

    def _are_irrelevant(self, groups: Sequence[Group]) -> bool:
        """True if the failure also stays with only their first records, and with only their last.

        Otherwise it needs some record, and it is another failure that an empty or missing file gives.
        """
        counts = {group: count for group in groups if (count := self._records(group)) > 1}
        for end in ("first", "last") if counts else ():
            edits = [
                Edit(file, [range(1) if end == "first" else range(count - 1, count)])
                for group, count in counts.items()
                for file in group
            ]
            files = [edit.file for edit in edits]
            if not self._trials.keeps_the_failure(
                Cut(f"{_names(files)}, only the {end} record", tuple(edits))
            ):
                self._best.progress.needed.update(file.path for file in files if len(counts) == 1)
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
        known = self._best.progress.plain
        return bool(self._trials.gdb or (known and known.states_a_fault))

    def _is_needed(self, group: Group) -> bool:
        return any(file.path in self._best.progress.needed for file in group)

    def _records(self, group: Group) -> int:
        return max(self._now(file).records or 0 for file in group)

    def _now(self, file: DataFile) -> Content:
        return self._best.shrunk.inputs[file.path].after


def _is_reference(group: Group) -> bool:
    """True for an indexed FASTA, of which fewer contigs are needed once the other inputs are cut."""
    return isinstance(group[0].format, Fasta) and bool(group[0].indexes)


def _file_names(words: Iterable[str]) -> set[str]:
    return set(map(os.path.basename, path_words(words)))


def _names(files: Sequence[DataFile]) -> str:
    names = [os.path.basename(file.path) for file in files]
    return " and ".join(names) if len(names) <= 2 else counted(len(names), "file")
