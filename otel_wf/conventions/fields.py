"""Frozen records that are quick to define and to make, and typed fields that stand for span attributes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

Made = TypeVar("Made", bound="FromAttributes")


def attribute(name: str, default: object = None) -> Any:
    return field(default=default, metadata={"name": name})


if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**promises: object) -> object:  # Python 3.10 lacks it.
        return lambda base: base


@dataclass_transform(frozen_default=True)
class Record:
    """A subclass is a dataclass that only mypy keeps from being changed.

    Each method that ``dataclass`` writes is compiled in every worker, and a frozen one is made four times
    as slowly.
    """

    def __init_subclass__(cls) -> None:
        dataclass(cls, init=cls.__init__ is object.__init__, eq=False, repr=False)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._values() == other._values()

    def __hash__(self) -> int:
        return hash(self._values())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"

    def _values(self) -> tuple[object, ...]:
        return tuple(getattr(self, name) for name in _fields(type(self)))


class FromAttributes(Record):
    """Its fields are made by ``attribute``. Most are never set, so their defaults stay on the class."""

    if not TYPE_CHECKING:

        def __init__(self, *values: object, **named: object) -> None:
            self.__dict__ = dict(zip(_fields(type(self)), values), **named) if values else named  # noqa: B905

    @classmethod
    def of(cls: type[Made], given: Mapping[str, Any]) -> Made:
        made = object.__new__(cls)
        made.__dict__ = {each: given[name] for each, name in _names(cls).items() if name in given}
        return made

    def attributes(self) -> dict[str, Any]:
        names = _names(type(self))
        return {names[each]: got for each, got in vars(self).items() if got is not None and each in names}


_fields: Any = cache(lambda kind: [each.name for each in fields(kind)])
_names: Any = cache(lambda kind: {each.name: each.metadata["name"] for each in fields(kind) if each.metadata})
