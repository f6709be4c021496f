"""Remembers what a service's ``start`` returned, which is how its clients find it."""

import contextlib
import hashlib
import pickle
import re
from collections.abc import Iterator, Mapping
from typing import Any

# Smaller numbers and shorter words are too likely to mean something else in a job's arguments.
_LEAST_NUMBER, _LEAST_CHARACTERS = 1024, 4
_DEEPEST = 6


def remember(host: Any, address: object, store: Any) -> None:
    """Keep an address in the store, as it may hold a password. Toil deletes its own copy once it is read."""
    content = pickle.dumps([*_remembered(host, store), pickle.dumps(address)])
    with store.write_shared_file_stream(_file_name(host)) as file:
        file.write(content)


def earlier_addresses(host: Any, store: Any) -> list[object]:
    """Return the addresses that a service has had, oldest first. A restarted run starts it again."""
    pickles = _remembered(host, store)
    for file_id in filter(store.file_exists, host._rvs.get((), ())):
        with store.read_file_stream(file_id) as file:
            pickles.append(file.read())
    found = []
    for content in pickles:
        # A promise that was never kept raises, as does a class that has gone from the user's code.
        with contextlib.suppress(RuntimeError, ImportError, AttributeError):
            found.append(pickle.loads(content))
    return found


def changed_parts(old: object, new: object, depth: int = 0) -> Iterator[tuple[str | int, str | int]]:
    """Yield the words and numbers that differ between two addresses of one shape."""
    if type(old) is not type(new) or depth > _DEEPEST:
        return
    if isinstance(old, str | int) and isinstance(new, str | int):
        if old != new and (len(old) >= _LEAST_CHARACTERS if isinstance(old, str) else old >= _LEAST_NUMBER):
            yield old, new
    elif isinstance(old, list | tuple) and isinstance(new, list | tuple):
        for before, after in zip(old, new, strict=False):
            yield from changed_parts(before, after, depth + 1)
    elif isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() & new.keys():
            yield from changed_parts(old[key], new[key], depth + 1)
    elif hasattr(old, "__dict__"):
        yield from changed_parts(vars(old), vars(new), depth + 1)


def readdressed(value: object, changes: Mapping[str | int, str | int]) -> object:
    """Return a number or text with old parts replaced, also within a URL. Anything else is itself."""
    if type(value) is int:
        return changes.get(value, value)
    if type(value) is not str or not changes:
        return value
    # New parts stand for themselves, in case one of them contains an old one.
    words = {str(new): str(new) for new in changes.values()} | {str(k): str(v) for k, v in changes.items()}
    choices = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)(?:{choices})(?!\w)", lambda match: words[match[0]], value)


def _remembered(host: Any, store: Any) -> list[bytes]:
    from toil.jobStores.abstractJobStore import NoSuchFileException

    try:
        with store.read_shared_file_stream(_file_name(host)) as file:
            return list(pickle.load(file))
    except NoSuchFileException:
        return []


def _file_name(host: Any) -> str:
    return "otel-wf-service-" + hashlib.sha256(str(host.jobStoreID).encode()).hexdigest()[:16]
