"""A small TOML file of prices by partition."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec
import tomlkit
from tomlkit.exceptions import TOMLKitError

from otel_wf.base.errors import UserError
from otel_wf.base.text import one_line, saved_text
from otel_wf.base.units import KIB, format_size

_MOST_BYTES = 64 * KIB
_Amount = Annotated[float, msgspec.Meta(ge=0, le=10**12)]
_EXAMPLE = 'Write currency = "USD", then [partition.NAME] or [default] with core_hour, gb_hour and gpu_hour.'


class Price(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    core_hour: _Amount = 0
    gb_hour: _Amount = 0
    gpu_hour: _Amount = 0


class Prices(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    currency: str = ""
    partition: Mapping[str, Price] = {}
    default: Price | None = None

    def at(self, partition: str | None) -> Price | None:
        return self.partition.get(partition or "", self.default)


def load_prices(path: Path) -> Prices:
    with (path := path.expanduser()).open("rb") as file:
        content = file.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise UserError(f"{path}: a file of prices is at most {format_size(_MOST_BYTES)}. Is this the one?")
    try:
        table = tomlkit.parse("\n".join(saved_text(content).splitlines())).unwrap()
        prices = msgspec.convert(table, Prices, strict=False)
    except (TOMLKitError, msgspec.ValidationError) as error:
        raise UserError(f"{path}: {one_line(str(error))}. {_EXAMPLE}") from None
    if not prices.partition and prices.default is None:
        raise UserError(f"{path} has no prices. {_EXAMPLE}")
    return msgspec.structs.replace(prices, currency=one_line(prices.currency, 20))
