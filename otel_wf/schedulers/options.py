"""Reads a scheduler's submit options. Each value stays one argument: no shell is involved."""

from collections.abc import Sequence


def take(options: Sequence[str], names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the other options, and the values of those with these names."""
    kept, found = [], []
    words = iter(options)
    for word in words:
        name, equals, value = word.partition("=")
        if word in names:
            found.append(next(words, ""))
        elif equals and name.startswith("--") and name in names:
            found.append(value)
        elif "-p" in names and word.startswith("-p"):  # Only sbatch joins a value to its letter.
            found.append(word[2:])
        else:
            kept.append(word)
    return kept, found
