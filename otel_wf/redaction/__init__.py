"""Keeps secrets out of all that we write.

A secret becomes ``[redacted:NAME]``, where NAME is the variable from which a replay takes it back.
"""

import os
import re
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import unquote

from otel_wf.redaction import rules
from otel_wf.redaction.names import bar_for, is_exporter_credential, is_secret
from otel_wf.redaction.variables import is_kept

PLACEHOLDER = r"\[redacted:(\w+)\]"
# Replacing a shorter value wherever it appears would garble ordinary text, and give the value away.
_SHORTEST_KNOWN_SECRET = 6
# Of the secrets found in text, such as the signatures of many URLs, only the latest are looked for elsewhere.
_MOST_FOUND = 200
_KEEP_VARIABLE = "OTEL_WF_KEEP_ENV"


def placeholder(name: str) -> str:
    return f"[redacted:{name}]"


class Redactor:
    """Knows secrets by their value, and finds others by the name in front of them."""

    def __init__(self, environ: Mapping[str, str] | None = None) -> None:
        self._names: dict[str, str] = {}  # By value.
        self._known: dict[str, str] = {}  # Those of them that are hidden wherever they appear.
        self._found: deque[str] = deque()
        self._uses: Counter[str] = Counter()
        self._harmless: set[str] = set()
        self._also_kept: list[str] = []
        self.learn_environment(environ or {})

    def learn(self, value: str, name: str, *, however_short: bool = False) -> str:
        """Hide ``value`` from now on. Returns the variable that stands for it."""
        if known := self._names.get(value):
            return known
        name = re.sub(r"\W", "_", name, flags=re.ASCII)
        self._uses[name] += 1
        self._names[value] = name = name if self._uses[name] == 1 else f"{name}_{self._uses[name]}"
        if len(value) >= _SHORTEST_KNOWN_SECRET or (however_short and value):
            self._known.update(dict.fromkeys(_spellings(value), name))
        return name

    def learn_environment(self, environ: Mapping[str, str]) -> None:
        for name in environ:
            if name in self._harmless:
                continue
            value = environ.get(name, "")
            if name == _KEEP_VARIABLE:
                self._also_kept = value.replace(",", " ").split()
            elif bar_for(name) is None:
                self._harmless.add(name)
            elif is_secret(name, value):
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
        """A password that is a plain word, such as "postgres", is in many a file by chance."""
        values = (value for value in list(self._known) if not re.fullmatch(r"[a-z]{1,12}", value))
        return any(os.fsencode(value) in content for value in values)

    def text(self, text: str) -> str:
        text = self._hide_known(text)  # First, since a rule may see only a part of one.
        found = rules.in_text(text)
        return self._hide_known(self._hide_found(text, found)) if found else text

    def arguments(self, argv: Sequence[str]) -> tuple[str, ...]:
        if not re.search(rules.MAY_HOLD_SECRET, " ".join(argv)):
            return tuple(map(self._hide_known, argv))
        found: dict[int, list[rules.Finding]] = {}
        for index, finding in rules.in_words(argv):
            found.setdefault(index, []).append(finding)
        shown = [self._hide_found(word, found.get(index, ())) for index, word in enumerate(argv)]
        return tuple(map(self._hide_known, [self.text(word) for word in shown]))

    def environment(self, environ: Mapping[str, str]) -> dict[str, str]:
        """All names, and the values that are known to be harmless."""
        self.learn_environment(environ)
        return {
            name: self.text(value)
            if is_kept(name, value, self._also_kept) and not is_secret(name, value)
            else placeholder(re.sub(r"\W", "_", name))
            for name, value in environ.items()
        }

    def hidden(self, value: str, label: str) -> str:
        """What to write in place of a secret that has just been found."""
        if not value or re.fullmatch(PLACEHOLDER, value):
            return value
        if "[redacted:" in value:  # A known secret is a part of this one.
            value = restore(value, {name: secret for secret, name in list(self._names.items())}, set())
        if value not in self._names:
            self._found.append(value)
        if len(self._found) > _MOST_FOUND:
            for spelling in _spellings(self._found.popleft()):
                self._names.pop(spelling, None)
                self._known.pop(spelling, None)
        return placeholder(self.learn(value, "OTEL_WF_SECRET_" + label.strip("-").upper()))

    def _hide_known(self, text: str) -> str:
        present = [(value, name) for value, name in list(self._known.items()) if value in text]
        for value, name in sorted(present, key=lambda pair: -len(pair[0])):
            parts = re.split(r"(\[redacted:\w+\])", text)
            parts[::2] = [part.replace(value, placeholder(name)) for part in parts[::2]]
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


def _spellings(value: str) -> tuple[str, str]:
    """An exception's text has it as Python writes strings."""
    return value, repr(value)[1:-1]


def restore(text: str, environ: Mapping[str, str], missing: set[str]) -> str:
    """Put secrets back from ``environ``. The names it lacks are added to ``missing``."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in environ:
            missing.add(match[1])
        return environ.get(match[1], match[0])

    return re.sub(PLACEHOLDER, value, text)
