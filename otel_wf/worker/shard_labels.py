"""Labels the shards of a scatter with the values that tell them apart."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any
from urllib.parse import unquote

LONGEST_LABEL = 100
_MOST_FIELDS = 20
_NAMES_A_SAMPLE = r"(?i)sample|name|(?:^|[_.])id$"


def fields_of(values: Mapping[str, Any]) -> dict[str, str]:
    """Flatten a shard's values into the first few that could label it. A file is known by its name."""
    return dict(islice(_fields(values, ""), _MOST_FIELDS))


def telling_apart(rows: Sequence[Mapping[str, str]]) -> list[str]:
    """Label each row with the values of as few fields as tell it from the others."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    ranked = sorted(names, key=lambda name: not re.search(_NAMES_A_SAMPLE, name))
    chosen: list[str] = []

    def distinct(fields: Sequence[str]) -> int:
        return len({tuple(map(row.get, fields)) for row in rows})

    while ranked:
        best = max(ranked, key=lambda name: distinct([*chosen, name]))
        if chosen and distinct([*chosen, best]) == distinct(chosen):
            break
        chosen.append(best)
    return [",".join(row[name] for name in names if name in chosen and name in row) for row in rows]


def _fields(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping) and value.get("class") in ("File", "Directory"):
        yield name, value.get("basename") or os.path.basename(unquote(value.get("location", "")))
    elif isinstance(value, Mapping | list):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _fields(inner, f"{name}.{key}")
    elif value is not None:
        is_path = isinstance(value, str) and re.match(r"/|[a-z][a-z0-9]+:\S*(?:/|%2F)", value)
        yield name, os.path.basename(unquote(value).rstrip("/")) if is_path else str(value)
