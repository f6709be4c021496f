"""Turns a record into span attributes and back. ``Annotated`` on each field gives its attribute's name."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar

RecordT = TypeVar("RecordT", bound=NamedTuple)


def from_attributes(kind: type[RecordT], attributes: Mapping[str, Any]) -> RecordT:
    return kind._make(map(attributes.get, attribute_names(kind), kind._field_defaults.values()))


def as_attributes(record: NamedTuple) -> dict[str, Any]:
    pairs = zip(attribute_names(type(record)), record, strict=True)
    return {name: value for name, value in pairs if name and value is not None}


@cache
def attribute_names(kind: type) -> tuple[str, ...]:
    """List the attribute of each of a record's fields, with "" for a field that has none."""
    return tuple(getattr(hint, "__metadata__", [""])[0] for hint in kind.__annotations__.values())
