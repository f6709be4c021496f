"""Reaches every value that a job holds, whatever it is wrapped in, by the road it came: a pickle."""

import io
import pickle
from collections.abc import Callable
from typing import Any

_TOILS_OWN = ("_description", "_registry", "_rvs", "_promiseJobStore", "_fileStore", "_defer")


def plain_values(job: Any) -> list[str | int]:
    """Return the texts and whole numbers that a job holds, FileIDs included."""
    return _taken_apart(job)[1]


def replace_values(job: Any, change: Callable[[object], object]) -> int:
    """Apply ``change`` to each plain value of a job, and return how many changed."""
    content, values = _taken_apart(job)
    changed = [change(value) for value in values]
    count = sum(new != old for old, new in zip(values, changed, strict=True))

    class Assembler(pickle.Unpickler):
        def persistent_load(self, key: Any) -> Any:
            return changed[int(key)] if key else job

    if count:
        vars(job).update(Assembler(io.BytesIO(content)).load())
    return count


def _taken_apart(job: Any) -> tuple[bytes, list[str | int]]:
    values: list[str | int] = []

    class Collector(pickle.Pickler):
        def persistent_id(self, value: Any) -> bytes | None:
            if value is job:
                return b""
            if type(value) in (str, int) or type(value).__name__ == "FileID":
                values.append(value)
                return b"%d" % (len(values) - 1)
            return None

    content = io.BytesIO()
    Collector(content, pickle.HIGHEST_PROTOCOL).dump(
        {k: v for k, v in vars(job).items() if k not in _TOILS_OWN}
    )
    return content.getvalue(), values
