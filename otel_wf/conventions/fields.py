"""Typed fields that stand for span attributes."""

from collections.abc import Callable, Mapping
from dataclasses import field, fields
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar

Record = TypeVar("Record", bound="FromAttributes")


def attribute(name: str, default: object = None) -> Any:
    return field(default=default, metadata={"name": name})


class FromAttributes:
    """For a dataclass whose fields are made by ``attribute``."""

    @classmethod
    def of(cls: type[Record], given: Mapping[str, Any]) -> Record:
        # Readers make millions, and a frozen class's own __init__ is slow. Defaults stay on the class.
        made = object.__new__(cls)
        made.__dict__.update({each: given[name] for each, name in _pairs(cls) if name in given})
        return made

    def attributes(self) -> dict[str, Any]:
        names, values_of = _named(type(self))
        return {name: got for name, got in zip(names, values_of(self), strict=True) if got is not None}


_pairs: Any = cache(
    lambda kind: [(each.name, each.metadata["name"]) for each in fields(kind) if each.metadata]
)


def _named_anew(kind: Any) -> tuple[list[str], Callable[[object], tuple[object, ...]]]:
    own = [each for each in fields(kind) if each.metadata]
    return [each.metadata["name"] for each in own], attrgetter(*(each.name for each in own))


_named: Any = cache(_named_anew)
