"""Keeps secrets out of all that we write.

A secret becomes ``[redacted:NAME]``, where NAME is the variable from which a replay takes it back.
"""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from functools import lru_cache
from urllib.parse import unquote

PLACEHOLDER = r"\[redacted:(\w+)\]"
# Replacing a shorter value wherever it appears would garble ordinary text, and give the value away.
_SHORTEST_KNOWN_SECRET = 6
_SECRET_NAME = (
    r"(?i)(?:passw(?:or)?d|passphrase|secrets?|token|credentials?|api[-_]?key"
    r"|(?:access|secret|private|account|license|encryption)[-_]?key|authorization|cookie"
    r"|(?<![a-z])(?:pass|pat|jwt|auth|dsn|signature|sig)|(?<=_)pwd|(?<=_)key|otlp\w*_headers)(?![a-z])"
)
# These name where a secret is kept, or a switch, rather than hold one.
_HARMLESS_NAME = (
    r"(?i)[-_](?:file|path|dir|sock|url|stdin|type|mode|name|env)$|askpass|^-*(?:no|use)-"
    r"|^-*(?:pass|sig|signature)$|(?:two|one|single|multi|first|second|low|high|only)[-_]?pass|sort_key"
)
_VALUE = r""""[^"\n]*"|'[^'\n]*'|[^\s'";&|]+"""
_QUOTED = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
# What leads up to a secret, and the secret. Apart, so that only a secret's value is ever read through.
_PATTERNS = (
    (r"://[^\s/:@]*:", r"[^\s/]+(?=@)"),
    (r"://", r"[\w.~%-]{16,}(?=@)"),
    (
        r"(?i)(?P<name>authorization|x-api-key|x-auth-token|private-token): *(?:(?:bearer|basic|token) +)?",
        r"""[^\s'"]+""",
    ),
    (r"(?<![\w.-])(?P<name>[\w.-]{1,80})=", _VALUE),
    (r"(?<![\w-])(?P<name>--?[a-zA-Z][\w-]{2,80}) +(?!-)", _VALUE),
    (r"""['"](?P<name>--?[\w-]{2,80})['"], (?!.-)""", _QUOTED),  # A command in an exception's text.
    (r"""['"](?P<name>[\w.-]{2,80})['"] ?: ?""", _QUOTED),
    (r"""\bcurl\b[^|;\n]{0,500}? (?:-u|--user) ['"]?[^\s:]+:""", r"""[^\s'"]+"""),
)
# Of the secrets found in text, such as the signatures of many URLs, only the latest are looked for elsewhere.
_MOST_FOUND = 200
_CREDENTIAL_FILE = (
    r"(?i)/\.(?:ssh|aws|azure|gnupg|kube|docker|config/gcloud)/|\.(?:pem|key|p12|pfx|keytab|ngc)$"
    r"|/(?:\.?netrc|\.env(?:\.\w+)?|\.pgpass|\.s3cfg|\.boto|\.git-credentials|id_(?:rsa|dsa|ecdsa|ed25519)"
    r"|[\w.-]*(?:credentials|secrets?|token|password)(?:\.(?:json|ya?ml|txt|ini|toml|csv))?)$"
)
_MAY_HOLD_SECRET = r"(?i)://|pass|secret|token|cred|key|auth|cookie|pat=|jwt|dsn|sig|pwd|headers|curl"


@lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    return bool(re.search(_SECRET_NAME, name)) and not re.search(_HARMLESS_NAME, name)


def is_exporter_credential(name: str) -> bool:
    return name.startswith("OTEL_EXPORTER_OTLP") and name.endswith("_HEADERS")


def is_credential_file(path: str) -> bool:
    return bool(re.search(_CREDENTIAL_FILE, path))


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
            if not is_secret_name(name):
                self._harmless.add(name)
                continue
            value = environ.get(name, "")
            self.learn(value, name)
            if is_exporter_credential(name):
                for header in value.split(","):
                    content = header.partition("=")[2].strip()
                    for form in (content, unquote(content), unquote(content).rpartition(" ")[2]):
                        self.learn(form, name)

    def holds_secret(self, content: bytes) -> bool:
        return any(value.encode(errors="surrogateescape") in content for value in list(self._known))

    def text(self, text: str) -> str:
        text = self._hide_known(text)  # First, since a pattern may see only a part of one.
        if re.search(_MAY_HOLD_SECRET, text):
            for lead, value in _PATTERNS:
                text = self._hide_matches(lead, value, text)
            text = self._hide_known(text)
        return text

    def arguments(self, argv: Sequence[str]) -> tuple[str, ...]:
        shown = list(argv)
        for index, argument in enumerate(argv):
            before = argv[index - 1] if index else ""
            name, equals, value = argument.partition("=")
            if re.fullmatch(r"--?[\w-]+", before) and is_secret_name(before) and argument[:1] != "-":
                shown[index] = self.hidden(argument, before)
            elif equals and re.fullmatch(r"--?[\w.-]+|\w+", name) and is_secret_name(name):
                # One argument is one value, spaces and all, unless it is a shell's script.
                if not re.fullmatch(r"-[a-z]*c", before):
                    shown[index] = f"{name}={self.hidden(value, name)}"
            elif before in ("-u", "--user") and argv[0].endswith("curl"):
                shown[index] = self.text(f"curl -u {argument}").removeprefix("curl -u ")
        return tuple(self.text(argument) for argument in shown)

    def environment(self, environ: Mapping[str, str]) -> dict[str, str]:
        self.learn_environment(environ)
        return {
            name: placeholder(re.sub(r"\W", "_", name))
            if value and is_secret_name(name)
            else self.text(value)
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

    def _hide_matches(self, lead: str, value: str, text: str) -> str:
        pieces, done = [], 0
        for match in re.finditer(lead, text):
            name = match.groupdict().get("name") or "password"
            in_query = text[match.start() - 1 : match.start()] in ("?", "&")
            is_secret = is_secret_name(name) or (in_query and name.lower() in ("sig", "signature", "key"))
            if match.start() >= done and is_secret and (found := re.compile(value).match(text, match.end())):
                start, end = found.span()
                if text[start] in "'\"":
                    start, end = start + 1, end - 1
                names_a_variable = text[start:end].startswith("$") and text[start - 1] != "'"
                if not names_a_variable:
                    pieces += [text[done:start], self.hidden(text[start:end], name)]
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
