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

    __slots__ = ()

    @classmethod
    def of(cls: type[Record], given: Mapping[str, Any]) -> Record:
        return cls(*map(given.get, *_columns(cls)))

    def attributes(self) -> dict[str, Any]:
        return {name: got for each, name in _names(type(self)) if (got := getattr(self, each)) is not None}


_columns: Any = cache(
    lambda kind: tuple(
        zip(*((each.metadata.get("name"), each.default) for each in fields(kind)), strict=True)
    )
)
_names: Any = cache(
    lambda kind: [(each.name, each.metadata["name"]) for each in fields(kind) if each.metadata]
)
