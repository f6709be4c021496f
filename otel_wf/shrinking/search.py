"""Finds the few items of many that are needed, by asking whether parts of them can go."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

Kept = Sequence[range]  # Positions among the items that are left, in rising order.
_Item = TypeVar("_Item")


def narrow(count: int, first_accepted: Callable[[Sequence[Kept]], int | None], ways: int = 2) -> None:
    """Offer cuts of ``count`` items until each that is left has been found needed. One always stays.

    ``first_accepted`` makes the first of the cuts that it can, and returns which that was. Each needed item
    costs at most two offers a halving. More ``ways`` give more offers that can be tried at once.
    """
    parts = [count]  # The lengths of stretches that each hold something needed.
    while (size := max(parts)) > 1:
        place = parts.index(size)
        start, halves = sum(parts[:place]), _split(size, 2)
        pieces = list(dict.fromkeys((*_split(size, max(ways, 2)), *halves)))
        before, after = range(start), range(start + size, sum(parts))
        cuts = [(before, range(start + each.start, start + each.stop), after) for each in pieces]
        accepted = first_accepted(cuts)
        parts[place : place + 1] = map(len, halves if accepted is None else [pieces[accepted]])


def _split(size: int, ways: int) -> list[range]:
    step = -(-size // ways)
    step += step % 2 if step > 1 else 0  # Mates that follow each other in one file stay together.
    return [range(start, min(start + step, size)) for start in range(0, size, step)]


def picked(numbered: Iterable[tuple[int, _Item]], kept: Kept) -> Iterator[_Item]:
    """Yield the items whose number is kept or negative, and read no further than the last of them."""
    stretches = filter(None, kept)
    stretch = next(stretches, None)
    for number, item in numbered:
        while stretch and number >= stretch.stop:
            stretch = next(stretches, None)
        if number < 0 or (stretch and number >= stretch.start):
            yield item
        elif not stretch:
            return
