"""Holds the secrets among a workflow's inputs, which its engine reports. Every redactor hides them."""

import os
import re
from collections.abc import Mapping

from otel_wf.redaction.names import any_value, is_secret, looks_scrambled, value_test
from otel_wf.redaction.variables import is_kept, kept_patterns

_DEEPEST = 12  # YAML can make a table that holds itself.
# What a table of credentials holds beside its secrets.
_NO_SECRET = (
    r"(?i)(?:user|login|name|host|server|port|region|url|endpoint|file|path|dir|type|id|mail|profile)$"
)

# By value, each with the variable from which a replay takes it back. Entries are only ever added.
reported: dict[str, str] = {}


def variable_for(label: str) -> str:
    """Return the name of the variable that stands for a secret which came from no variable."""
    return "OTEL_WF_SECRET_" + label.strip("-").upper()


def report_inputs(value: object, name: str = "", depth: int = 0) -> None:
    """Note each value that has a secret's name, at any depth of an engine's inputs or settings."""
    if isinstance(value, str | int):
        if is_secret(name, text := str(value)) and len(text) >= 4 and not os.path.lexists(text):
            reported.setdefault(text, variable_for(name))
        return
    if depth > _DEEPEST:
        return
    name = name if value_test(name) else name.removesuffix("s")  # Each of the api_keys is an api_key.
    if isinstance(value, list | tuple):
        for item in value:
            report_inputs(item, name, depth + 1)
    elif isinstance(value, Mapping) and value.get("class") not in ("File", "Directory"):
        holds_secrets = value_test(name) is any_value
        for key, item in value.items():
            own = str(key)
            if holds_secrets and not re.search(_NO_SECRET, own):
                own = own if value_test(own) is any_value else name
            elif own == "pass" and any("user" in str(other) for other in value):
                own = "user_pass"
            report_inputs(item, own, depth + 1)


def report_variable(name: str) -> None:
    """Note a variable that the workflow asks to have passed to its jobs, which is how secrets are given."""
    value = os.environ.get(name, "")
    is_suspect = looks_scrambled(value) or name.upper().endswith("LOGIN")
    if is_suspect and not is_kept(name, value, kept_patterns(os.environ)) and not os.path.lexists(value):
        reported.setdefault(value, name)
