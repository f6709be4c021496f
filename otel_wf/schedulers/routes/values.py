"""The values in a rules file. Each reader raises ``UserError`` with the fix."""

import math
import re
from difflib import get_close_matches
from typing import Any

from otel_wf.base.errors import UserError
from otel_wf.base.units import parse_duration, parse_size

# Below this, a bare number was surely meant as megabytes or gigabytes.
_LEAST_BARE_BYTES = 10**7
_LABEL = r"((?:[a-z0-9.-]+/)?\w(?:[\w.-]{0,61}\w)?) *= *((?:\w(?:[\w.-]{0,61}\w)?)?)"
_PARTITION = r"[\w*@][\w.@*+:/-]*"


def nearest(word: str, known: list[str]) -> str:
    close = get_close_matches(word.lower(), [name.lower() for name in known], n=1, cutoff=0.5)
    return next((f' Did you mean "{name}"?' for name in known if [name.lower()] == close), "")


def text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise UserError(f"{value!r} is not a name; write one in double quotes")
    if re.search(r"[\x00-\x1f\x7f]", value):
        raise UserError(f"{value!r} holds a control character; remove it")
    return value.strip()


def patterns(value: Any) -> tuple[str, ...]:
    if value == []:
        raise UserError("an empty list matches nothing; name something, or remove the key")
    return tuple(map(text, value if isinstance(value, list) else [value]))


def partition(value: Any) -> str:
    names = [name.strip() for entry in patterns(value) for name in entry.split(",")]
    if not all(re.fullmatch(_PARTITION, name) for name in names):
        raise UserError(f"{value!r} is not a partition's name; options for the scheduler go in args")
    return ",".join(names)


def node_selector(value: Any) -> str:
    """Read labels as a table, or as kubectl's ``-l`` takes them, and give them in that second form."""
    if isinstance(value, dict) and all(isinstance(each, str) for each in value.values()):
        value = [f"{key}={each}" for key, each in value.items()]
    labels = (
        [] if isinstance(value, dict) else [part for entry in patterns(value) for part in entry.split(",")]
    )
    found = [re.fullmatch(_LABEL, label.strip(), re.ASCII) for label in labels]
    if not found or not all(found):
        raise UserError(f'{value!r} is not a node selector; write it like "disk=ssd,example.org/pool=big"')
    return ",".join(f"{match[1]}={match[2]}" for match in found if match)


def arguments(value: Any) -> tuple[str, ...]:
    words = () if value == [] else patterns(value)
    for before, word in zip(("--=", *words), words, strict=False):
        if re.match(r"--?[\w-]+\s", word):
            option, rest = word.split(None, 1)
            raise UserError(f'{word!r} would be passed as one argument; write "{option}", "{rest}"')
        if re.match(r"--[\w-]+=\S*\s+--[\w-]+(?:=|$)", word):
            raise UserError(f"{word!r} would be passed as one argument; give each option its own quotes")
        if word in ("-", "--") or (not word.startswith("-") and re.match(r"--[\w-]*=", before)):
            raise UserError(f'{word!r} is not an option; write options like "--constraint=nvme"')
    return words


def size_bytes(value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise UserError(f'{value!r} is not a size; write it like "32G"')
    size = parse_size(str(value))
    if re.fullmatch(r"[\d.\s]+", str(value)) and 0 < size < _LEAST_BARE_BYTES:
        raise UserError(f'{value!r} has no unit; write it like "{value}G" or "{value}M"')
    return size


def cores(value: Any) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise UserError(f"{value!r} is not a number of cores; write it like 16")
    return number


def duration_s(value: Any) -> float:
    """Read a duration. A bare number is refused, since it is seconds to Toil and minutes to Slurm."""
    return parse_duration(str(value))
