"""Reads what a `nextflow run` command says of its pipeline and its parameters."""

import contextlib
import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec

from otel_wf.base.quiet_files import small_content
from otel_wf.leader.invocation import Start

_REPOSITORY = r"https?://.*|[\w-]+/[\w-]+"


def start_of(words: Sequence[str]) -> Start:
    """Describe a command. Of a script that starts Nextflow, only the script is known."""
    if "run" not in words:
        script = next(filter(os.path.isfile, reversed(words[:2])), None)
        return Start(script and os.path.abspath(script), command=words)
    options = words[words.index("run") + 1 :]
    parameters = parameters_in(options, Path())
    named = (each for each in parameters.values() if isinstance(each, str))
    inputs = [os.path.abspath(each) for each in named if os.path.isfile(each)]
    return Start(_pipeline(options), parameters, inputs, words)


def workflow_name(project: str) -> str:
    """Name a pipeline by its absolute path or its repository. Most scripts are called main.nf."""
    path = Path(project.removesuffix(".git"))
    return (path.parent.name if path.name == "main.nf" else path.name.removesuffix(".nf")) or "pipeline"


def _pipeline(options: Sequence[str]) -> str | None:
    """Find the script or repository. A word that follows an option may be that option's value."""
    words = [(before, word) for before, word in pairwise(["", *options]) if not word.startswith("-")]
    plain = [word for before, word in words if not before.startswith("-")]
    others = [word for before, word in words if not before.startswith("--")]
    scripts = [word for word in others if word.endswith(".nf") or Path(word, "main.nf").exists()]
    remote = [word for word in others if re.fullmatch(_REPOSITORY, word) and not os.path.exists(word)]
    found = next(iter([*plain, *scripts, *remote]), None)
    if found and os.path.exists(found):
        return os.path.abspath(os.path.join(found, "main.nf") if os.path.isdir(found) else found)
    return found


def parameters_in(options: Sequence[str], launch_folder: Path) -> dict[str, Any]:
    """Collect those of -params-file and of the command, which win. Those of a config are not known."""
    parameters: dict[str, Any] = {}
    pairs = list(pairwise([*options, "-"]))
    for path in (launch_folder / value for word, value in pairs if word == "-params-file"):
        with contextlib.suppress(msgspec.DecodeError):  # Nextflow will say what is wrong with it.
            parameters.update(msgspec.yaml.decode(small_content(path) or b"{}", type=dict[str, Any]))
    for word, following in pairs:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            is_switch = re.match(r"-(?![\d.])", following)
            parameters[name] = value if equals else True if is_switch else following
    return parameters
