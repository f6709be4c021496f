"""Typed fields that stand for span attributes."""

from collections.abc import Mapping
from dataclasses import field, fields
from functools import cache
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
        made.__dict__.update({each: given[name] for each, name in _names(cls).items() if name in given})
        return made

    def attributes(self) -> dict[str, Any]:
        names = _names(type(self))
        return {names[each]: got for each, got in vars(self).items() if got is not None and each in names}


_names: Any = cache(lambda kind: {each.name: each.metadata["name"] for each in fields(kind) if each.metadata})
