"""Runs a scheduler's own programs, and reads their options. No shell is involved."""

import os
import subprocess
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from otel_wf.base.text import one_line
from otel_wf.redaction import Redactor

PATIENCE_S = 30.0
IDS_A_QUERY = 5000  # Linux allows one argument 128 KiB.
# A user's defaults for these programs would filter or reformat the answer.
_DEFAULTS = ("SQUEUE_", "SACCT_", "SINFO_")


class Answer(NamedTuple):
    output: str | None  # None if the program is absent, failed or took too long.
    complaint: str


def ask(argv: Sequence[str], timeout_s: float = PATIENCE_S) -> Answer:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_DEFAULTS)}
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout_s,
            env={**environment, "LC_ALL": "C", "SLURM_TIME_FORMAT": "%s"},
        )
    except OSError as error:
        return Answer(None, f"cannot run {argv[0]}: {error.strerror}")
    except subprocess.TimeoutExpired:
        return Answer(None, f"{argv[0]} did not answer in {timeout_s:.0f} s")
    return Answer(None if done.returncode else done.stdout, done.stderr.strip())


@lru_cache(maxsize=256)
def quoted(message: str) -> str:
    """Make a scheduler's message fit for a span. It may repeat the job's command line, secrets and all."""
    return one_line(Redactor(os.environ).text(message), 600)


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
