"""The search, on lists of numbers."""

import math

import pytest
from hypothesis import given, settings, strategies as st

from otel_wf.shrinking.search import narrow, picked


def search(count, fails, ways=2):
    left, tried = list(range(count)), []

    def first_accepted(cuts):
        nonlocal left
        for number, cut in enumerate(cuts):
            tried.append(candidate := list(picked(enumerate(left), cut)))
            if fails(candidate):
                left = candidate
                return number
        return None

    narrow(count, first_accepted, ways)
    return left, tried


@pytest.mark.parametrize("count", [1, 2, 3, 5, 100, 257])
def test_one_record_anywhere_takes_two_tries_a_halving_at_most(count):
    for bad in range(count):
        left, tried = search(count, lambda kept, bad=bad: bad in kept)
        assert left == [bad]
        assert len(tried) <= 2 * math.ceil(math.log2(count))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(4, 500), st.integers(1, 9), st.data())
def test_records_that_must_all_be_there_are_found(count, ways, data):
    needed = data.draw(st.sets(st.integers(0, count - 1), min_size=2, max_size=4))
    left, tried = search(count, needed.issubset, ways)
    assert left == sorted(needed)
    if ways <= 2:
        assert len(tried) <= 2 * len(needed) * math.ceil(math.log2(count))


@pytest.mark.parametrize("ways", [2, 3, 7])
def test_mates_in_one_file_are_not_parted_on_the_way(ways):
    def fails(kept):
        return 700 in kept and all(number ^ 1 in kept for number in kept)

    assert search(1002, fails, ways)[0] == [700, 701]


def test_reading_stops_after_the_last_record_that_is_kept():
    numbered = enumerate("HHabcdefg", -2)
    assert "".join(picked(numbered, [range(0), range(1, 3)])) == "HHbc"
    assert next(numbered) == (4, "e")
