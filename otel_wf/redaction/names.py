"""Whether a name, such as a variable's or an option's, says that its value is a secret."""

import re
from functools import lru_cache
from typing import Literal

# What a value must look like for the name to count: anything, a password, or a generated key.
Bar = Literal["any", "password", "generated"]

_ALWAYS = (
    r"\w*(?:passw(?:or)?d|passphrase|secret|credential|cred|apikey|sshpass)s?|\w*(?<!de)token|authorization|cookie|jwt"
    r"|\w+_(?:pwd|dsn)|\w*otlp\w*_headers|otel_wf_notify|(?:api|access|secret|private|account|license|encryption|signing"
    r"|subscription|auth|app|client|master)_?key(?:_(?:data|base))?"
    r"|(?:db|ssh|mysql|pg|smtp|ftp|user|admin|root|proxy|key|store|mail|redis|login)_?pass"
)
_NEVER = (
    r"(?:no|use|with|ask|prompt|show|print)_\w+|(?:pad|eos|bos|unk|max|mask|sep|cls|end|start|per|page|next)_?token"
    r"|(?:two|one|single|multi|first|second|low|high|only|qc|filter)_?pass|(?:sort|public|pub|cache)_key"
)
_NO_VALUE = (
    r"(?i)true|false|yes|no|on|off|none|null|nil|unset|[01~-]"
    r"|\*+|x{3,}|<[^<>]*>|\{\{.*\}\}|\{\w*\}|%s|\[redacted:\w+\]"
)
_FILE_NAME = (
    r"(?:/[\w.+-]+)+\.\w{1,6}|(?:~|\.{1,2})/.*|[\w./-]+\.(?:txt|json|ya?ml|pem|key|[ct]sv|vcf|bam|gz)"
)


@lru_cache(maxsize=2048)
def bar_for(name: str) -> Bar | None:
    """By the name's last words, so that TOKEN_FILE, --pass-only and --group_key name no secret."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+", "_", name).strip("_").lower()
    words = re.sub(r"_(?:\d+|prod|dev|test|old|new|value|string|b64|base64)$", "", words)

    def ends_in(pattern: str) -> bool:
        return bool(re.search(rf"(?:^|_)(?:{pattern})$", words))

    if ends_in(_NEVER):
        return None
    if ends_in(_ALWAYS):
        return "any"
    if ends_in("pass|pw|auth"):
        return "password"
    return "generated" if ends_in("key|pat|sas|sig|signature|session|sessionid|webhook") else None


def is_secret(name: str, value: str) -> bool:
    bar = bar_for(name)
    if bar is None or not value or re.fullmatch(_NO_VALUE, value) or re.fullmatch(_FILE_NAME, value):
        return False
    return bar == "any" or (looks_like_password(value) if bar == "password" else looks_generated(value))


def looks_like_password(value: str) -> bool:
    return len(value) >= 6 and bool(re.search(r"[A-Za-z]", value) and re.search(r"[\d!@#%^&*]", value))


def looks_generated(value: str) -> bool:
    """Unlike ``sample_NA12878_lane1``, it has a long run that mixes letters and digits."""
    runs = re.findall(r"[A-Za-z0-9+/%]{16,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}", value)
    return any(len(re.findall(r"\d+", run)) >= 2 and re.search(r"[A-Za-z]", run) for run in runs)


def is_exporter_credential(name: str) -> bool:
    return name == "OTEL_WF_NOTIFY" or (name.startswith("OTEL_EXPORTER_OTLP") and name.endswith("_HEADERS"))
