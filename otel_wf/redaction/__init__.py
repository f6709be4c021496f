"""Keeps secrets out of all that we write.

A secret becomes ``[redacted:NAME]``, where NAME is the variable from which a replay takes it back.
"""

import json
import os
import re
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import quote, unquote

from otel_wf.redaction import rules
from otel_wf.redaction.names import is_exporter_credential, is_secret, value_test
from otel_wf.redaction.variables import is_kept, kept_patterns
from otel_wf.redaction.workflow_secrets import reported, variable_for

PLACEHOLDER = r"\[redacted:(\w+)\]"
# Replacing a shorter value wherever it appears would garble ordinary text, and give the value away.
_SHORTEST_ANYWHERE = 6
_SHORTEST_AS_A_WORD = 4
# Of the secrets found in text, such as the signatures of many URLs, only the latest are looked for elsewhere.
_MOST_FOUND = 200


def placeholder(name: str) -> str:
    return f"[redacted:{name}]"


class Redactor:
    """Hides the secrets whose values it knows, and finds others by their form or by the name before them.

    ``file_names`` are known to name files or folders, which are never secrets.
    """

    def __init__(self, environ: Mapping[str, str] | None = None, file_names: Iterable[str] = ()) -> None:
        self._variables: dict[str, str] = {}  # By the secret for which each stands.
        self._spellings: dict[str, str] = {}  # The same, by each text that is hidden wherever it appears.
        self._found: deque[str] = deque()
        self._uses: Counter[str] = Counter()
        self._reports_seen = 0
        self._also_kept: list[str] = []
        self._file_names = set(file_names)
        self._folder = ""
        self.learn_environment(environ or {})

    def note_folder(self, folder: str) -> None:
        """Look for files in a command's working folder from now on, and not in this process's."""
        self._folder = folder

    def learn(self, value: str, name: str) -> str:
        """Hide ``value`` from now on, and return the variable that stands for it."""
        if value not in self._variables:
            name = re.sub(r"\W", "_", name, flags=re.ASCII)
            self._uses[name] += 1
            self._variables[value] = name if self._uses[name] == 1 else f"{name}_{self._uses[name]}"
        if len(value) >= _SHORTEST_ANYWHERE or (value and value in reported):
            self._spellings.update(dict.fromkeys(_spellings(value), self._variables[value]))
        return self._variables[value]

    def learn_environment(self, environ: Mapping[str, str]) -> None:
        """Hide the values of the variables that have a secret's name."""
        self._also_kept = kept_patterns(environ) or self._also_kept
        for name in filter(value_test, environ):
            value = environ.get(name, "")
            if is_secret(name, value) and not self._names_a_file(value):
                self.learn(value, name)
            if name == "OTEL_WF_NOTIFY":
                for url in re.split(r"[\s,]+", value):
                    self.learn(url, name)
            elif is_exporter_credential(name):
                for header in value.split(","):
                    content = header.partition("=")[2].strip()
                    for form in (content, unquote(content), unquote(content).rpartition(" ")[2]):
                        self.learn(form, name)

    def holds_known_secret(self, content: bytes) -> bool:
        """True if the content has a known secret. A plain word, as "postgres" is, may be there by chance."""
        values = (v for v in self._known() if v in reported or not re.fullmatch(r"[a-z]{1,12}", v))
        return any(os.fsencode(value) in content for value in values if len(value) >= _SHORTEST_ANYWHERE)

    def text(self, text: str) -> str:
        """Return the text with a placeholder for each secret."""
        text = self._hide_known(text)  # First, since a rule may see only a part of one.
        found = rules.in_text(text)
        return self._hide_known(self._hide_found(text, found)) if found else text

    def arguments(self, argv: Sequence[str]) -> tuple[str, ...]:
        """Return a program's arguments with a placeholder for each secret."""
        self._known()
        if re.search(rules.MAY_HOLD_SECRET, " ".join(argv)):
            found: dict[int, list[rules.Finding]] = {}
            for index, finding in rules.in_words(argv):
                found.setdefault(index, []).append(finding)
            shown = [self._hide_found(word, found.get(index, ())) for index, word in enumerate(argv)]
            argv = [self.text(word) for word in shown]
        return tuple(
            placeholder(self._variables[word])
            if len(word) >= _SHORTEST_AS_A_WORD and word in self._variables
            else self._hide_known(word)
            for word in argv
        )

    def environment(self, environ: Mapping[str, str]) -> dict[str, str]:
        """Return every variable's name, but only the values that are known to be harmless."""
        self.learn_environment(environ)
        return {
            name: self.text(value)
            if is_kept(name, value, self._also_kept)
            and (not is_secret(name, value) or self._names_a_file(value))
            else placeholder(re.sub(r"\W", "_", name))
            for name, value in environ.items()
        }

    def hidden(self, value: str, label: str) -> str:
        """Return what to write in place of a value that has just been taken for a secret."""
        if not value or re.fullmatch(PLACEHOLDER, value) or self._names_a_file(value):
            return value
        if "[redacted:" in value:  # A known secret is a part of this one.
            value = restore(value, {name: secret for secret, name in list(self._variables.items())})
        if value not in self._variables:
            self._found.append(value)
        if len(self._found) > _MOST_FOUND and (oldest := self._found.popleft()) not in reported:
            for spelling in _spellings(oldest):
                self._variables.pop(spelling, None)
                self._spellings.pop(spelling, None)
        return placeholder(self.learn(value, variable_for(label)))

    def _names_a_file(self, value: str) -> bool:
        """True for the name of a file or folder that exists, or that did when it was first seen."""
        if value not in self._variables and os.path.lexists(os.path.join(self._folder, value)):
            self._file_names.add(value)
        return value.rstrip("/") in self._file_names or value in self._file_names

    def _known(self) -> dict[str, str]:
        """Return the texts to hide, with those that an engine has reported since the last call."""
        if self._reports_seen < len(reported):
            reports = list(reported.items())
            for value, name in reports:
                self.learn(value, name)
            self._reports_seen = len(reports)
        return self._spellings.copy()  # Another thread may add to it.

    def _hide_known(self, text: str) -> str:
        present = [(value, name) for value, name in self._known().items() if value in text]
        for value, name in sorted(present, key=lambda pair: -len(pair[0])):
            pattern = (
                re.escape(value) if len(value) >= _SHORTEST_ANYWHERE else rf"(?<!\w){re.escape(value)}(?!\w)"
            )
            parts = re.split(r"(\[redacted:\w+\])", text)
            parts[::2] = [re.sub(pattern, placeholder(name), part) for part in parts[::2]]
            text = "".join(parts)
        return text

    def _hide_found(self, text: str, found: Iterable[rules.Finding]) -> str:
        pieces, done = [], 0
        hidden = [match.span() for match in re.finditer(PLACEHOLDER, text)]
        for start, end, label in sorted(found, key=lambda each: (each.start, -each.end)):
            if start >= done and not any(low < edge < high for low, high in hidden for edge in (start, end)):
                pieces += [text[done:start], self.hidden(text[start:end], label)]
                done = end
        return "".join(pieces) + text[done:]


def _spellings(value: str) -> set[str]:
    """Return the value as it is, and as Python, JSON, a URL and a shell's quotes write it."""
    in_shell = (value.replace("'", quoted) for quoted in ("'\"'\"'", "'\\''"))
    return {value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, "", errors="replace"), *in_shell}


def restore(text: str, environ: Mapping[str, str]) -> str:
    """Put back the secrets whose variables are in ``environ``."""
    return re.sub(PLACEHOLDER, lambda match: environ.get(match[1], match[0]), text)
