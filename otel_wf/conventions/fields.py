"""Typed fields that stand for span attributes."""

from collections.abc import Mapping
from dataclasses import field, fields
from functools import cache
from typing import Any, TypeVar

Record = TypeVar("Record", bound="FromAttributes")


def attribute(name: str, default: object = None) -> Any:
    return field(default=default, metadata={"name": name})


class FromAttributes:
    """For a dataclass whose fields are made by ``attribute``, and that is never changed.

    Each method that ``dataclass`` writes is compiled in every worker, so the common ones stand here.
    """

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.attributes() == other.attributes()

    def __hash__(self) -> int:
        return hash(frozenset(self.attributes().items()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.attributes()})"

    @classmethod
    def of(cls: type[Record], given: Mapping[str, Any]) -> Record:
        # Readers make millions, and __init__ sets every field. Defaults stay on the class.
        made = object.__new__(cls)
        own = {each: given[name] for each, name in _names(cls).items() if name in given}
        object.__setattr__(made, "__dict__", own)
        return made

    def attributes(self) -> dict[str, Any]:
        names = _names(type(self))
        return {names[each]: got for each, got in vars(self).items() if got is not None and each in names}


_names: Any = cache(lambda kind: {each.name: each.metadata["name"] for each in fields(kind) if each.metadata})
