"""Keeps secrets out of all that we write.

A secret becomes ``[redacted:NAME]``, where NAME is the variable from which a replay takes it back.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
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
_VALUE = r"""(?P<value>"[^"\n]*"|'[^'\n]*'|[^\s'";&|]+)"""
_PATTERNS = (
    r"(?<=://)[^\s/:@]*:(?P<value>[^\s/]+)@",
    r"(?i)(?P<name>authorization|x-api-key|x-auth-token|private-token): *(?:(?:bearer|basic|token) +)?"
    r"""(?P<value>[^\s'"]+)""",
    r"(?<![\w.-])(?P<name>[\w.-]{1,80})=" + _VALUE,
    r"(?<![\w-])(?P<name>--?[a-zA-Z][\w-]{2,80}) +(?!-)" + _VALUE,
    r"""\bcurl\b[^|;\n]{0,500}? (?:-u|--user) ['"]?[^\s:]+:(?P<value>[^\s'"]+)""",
)
_CREDENTIAL_FILE = (
    r"(?i)/\.(?:ssh|aws|azure|gnupg|kube|docker|config/gcloud)/|\.(?:pem|key|p12|pfx|keytab|ngc)$"
    r"|/(?:\.?netrc|\.env(?:\.\w+)?|\.pgpass|\.s3cfg|\.boto|\.git-credentials|id_(?:rsa|dsa|ecdsa|ed25519)"
    r"|[\w.-]*(?:credentials|secrets?|token|password)(?:\.(?:json|ya?ml|txt|ini|toml|csv))?)$"
)
_MAY_HOLD_SECRET = r"(?i)://|pass|secret|token|cred|key|auth|cookie|pat=|jwt|dsn|sig|pwd|headers|curl"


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
        self._names: dict[str, str] = {}
        self._known: tuple[str, ...] = ()
        self._harmless: set[str] = set()
        self.learn_environment(environ or {})

    def learn(self, value: str, name: str, *, however_short: bool = False) -> str:
        """Hide ``value`` from now on. Returns the variable that stands for it."""
        if value in self._names:
            return self._names[value]
        taken = set(self._names.values())
        name = base = re.sub(r"\W", "_", name, flags=re.ASCII)
        for number in range(2, len(taken) + 2):
            if name in taken:
                name = f"{base}_{number}"
        self._names[value] = name
        if len(value) >= _SHORTEST_KNOWN_SECRET or (however_short and value):
            self._known = tuple(sorted((*self._known, value), key=len, reverse=True))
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
        return any(value.encode(errors="surrogateescape") in content for value in self._known)

    def text(self, text: str) -> str:
        if re.search(_MAY_HOLD_SECRET, text):
            for pattern in _PATTERNS:
                text = self._hide_matches(pattern, text)
        for value in self._known:
            if value in text:
                hidden = placeholder(self._names[value])
                parts = re.split(r"(\[redacted:\w+\])", text)
                parts[::2] = [part.replace(value, hidden) for part in parts[::2]]
                text = "".join(parts)
        return text

    def arguments(self, argv: Sequence[str]) -> tuple[str, ...]:
        shown = list(argv)
        for index, argument in enumerate(argv):
            before = argv[index - 1] if index else ""
            name, equals, value = argument.partition("=")
            if re.fullmatch(r"--?[\w-]+", before) and is_secret_name(before) and argument[:1] != "-":
                shown[index] = self._hide(argument, before)
            elif equals and re.fullmatch(r"--?[\w.-]+|\w+", name) and is_secret_name(name):
                # One argument is one value, spaces and all, unless it is a shell's script.
                if not re.fullmatch(r"-[a-z]*c", before):
                    shown[index] = f"{name}={self._hide(value, name)}"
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

    def _hide(self, value: str, label: str) -> str:
        if not value or value.startswith("$") or re.fullmatch(PLACEHOLDER, value):
            return value
        return placeholder(self.learn(value, "OTEL_WF_SECRET_" + label.strip("-").upper()))

    def _hide_matches(self, pattern: str, text: str) -> str:
        search = re.compile(pattern).search
        pieces, done, position = [], 0, 0
        while match := search(text, position):
            name = match.groupdict().get("name") or "password"
            start, end = match.span("value")
            in_query = text[match.start() - 1 : match.start()] in ("?", "&")
            if not (is_secret_name(name) or (in_query and name.lower() in ("sig", "signature", "key"))):
                position = start  # The value may itself hold a secret, as in --env=TOKEN=x.
                continue
            if text[start] in "'\"":
                start, end = start + 1, end - 1
            pieces += [text[done:start], self._hide(text[start:end], name)]
            done, position = end, match.end()
        return "".join(pieces) + text[done:]


def restore(text: str, environ: Mapping[str, str], missing: set[str]) -> str:
    """Put secrets back from ``environ``. The names it lacks are added to ``missing``."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in environ:
            missing.add(match[1])
        return environ.get(match[1], match[0])

    return re.sub(PLACEHOLDER, value, text)
