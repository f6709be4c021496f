"""Shortens a set of names so that they can still be told apart."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, count

from otel_wf.base.text import one_line, shortened

_ROUNDS = 3


def shortened_apart(names: Iterable[str], limit: int) -> dict[str, str]:
    """Give each name a label of its own. Names that would look alike are shown from where they differ."""
    lines = {name: one_line(name, 10_000) for name in names}
    labels = {name: shortened(line, limit) for name, line in lines.items()}
    # A letter or two beside the cut would not tell a reader which is which.
    looks = {name: shortened(line, limit - 4) for name, line in lines.items() if labels[name] != line}
    for turn in range(_ROUNDS):
        for group in _alike(labels if turn else looks):
            shared = os.path.commonprefix([lines[name] for name in group])  # noqa: RUF071
            before_word = re.sub(rf"[^\W_]{{1,{limit // 4}}}$", "", shared)
            for name in group if before_word else ():
                labels[name] = shortened("…" + lines[name][len(before_word) :], limit, limit // 2)
    marks = map(" #{}".format, count(1))
    while groups := _alike(labels):
        for name, mark in zip(chain.from_iterable(groups), marks, strict=False):
            labels[name] = shortened(lines[name], limit - len(mark)) + mark
    return labels


def _alike(labels: dict[str, str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name, label in labels.items():
        groups[label].append(name)
    return [group for group in groups.values() if len(group) > 1]
