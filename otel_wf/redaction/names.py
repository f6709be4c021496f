"""Decides whether a name, such as a variable's or an option's, says that its value is a secret."""

import re
from collections.abc import Callable
from functools import lru_cache

ValueTest = Callable[[str], bool]

_WORTH_A_LOOK = (
    r"pass|pw|secret|cred|token|auth|cookie|jwt|dsn|bearer|headers|notify|key|pat|sas|sig|sess|hook"
)
_ALWAYS = (
    r"\w*(?:passw(?:or)?d|passphrase|secret|credential|cred|apikey|sshpass)s?|\w*(?<!de)token|authorization|cookie|jwt"
    r"|\w+_(?:pwd|dsn|bearer)|\w*otlp\w*_headers|otel_wf_notify|(?:api|access|secret|private|account|license"
    r"|encryption|signing|subscription|auth|app|client|master)_?key(?:_(?:data|base))?"
    r"|(?:db|ssh|mysql|pg|smtp|ftp|user|admin|root|proxy|key|store|mail|redis|login|bind|ldap)_?(?:pass|pwd?)"
)
_NEVER = (
    r"(?:no|use|with|ask|prompt|show|print)_\w+|(?:pad|eos|bos|unk|max|mask|sep|cls|end|start|per|page|next)_?token"
    r"|(?:two|one|single|multi|first|second|low|high|only|qc|filter|bam|cram|fast[q5]|pod5|vcf|reads?)_?pass"
    r"|(?:sort|public|pub|cache)_key"
)
_NO_VALUE = (
    r"(?i)true|false|yes|no|on|off|none|null|nil|unset|[01~-]"
    r"|\*+|x{3,}|<[^<>]*>|\{\{.*\}\}|\{\w*\}|%s|\[redacted:\w+\]"
)
_PATH = (
    r"(?:/[\w.+-]+)+\.\w{1,6}|/[a-z_]{3,}(?:/[\w.-]+)+/?|(?:~|\.{1,2})/.*"
    r"|[\w./-]+\.(?:txt|json|ya?ml|pem|key|[ct]sv|vcf|bam|gz)"
)


def is_secret(name: str, value: str) -> bool:
    """True if the name and the look of the value together say that the value is a secret."""
    test = value_test(name)
    if test is None or not value or re.fullmatch(_NO_VALUE, value) or re.fullmatch(_PATH, value):
        return False
    return test(value)


@lru_cache(maxsize=2048)
def value_test(name: str) -> ValueTest | None:
    """Return the test that a value under this name must pass to be a secret, or None if none can be.

    The name's last words decide, so TOKEN_FILE and --pass-only name no secret.
    """
    if not re.search(_WORTH_A_LOOK, name.lower()):
        return None
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+", "_", name).strip("_").lower()
    words = re.sub(r"_(?:\d+|prod|dev|test|old|new|value|string|b64|base64)$", "", words)
    tests: dict[str, ValueTest | None] = {
        _NEVER: None,
        _ALWAYS: any_value,
        "pwd": lambda value: not value.startswith(("/", ".")),  # It names a working folder too.
        r"\w*pw|auth|bearer": looks_like_password,
        # In genomics it is usually a filter. A variable such as LAB_PASS is still likely to be a password.
        "pass": looks_like_password if re.fullmatch(r"[A-Z_]+_PASS", name) else looks_scrambled,
        "key|pat|sas|session|sessionid|webhook": looks_generated,
        "sig|signature": lambda value: looks_generated(value, shortest=27),  # Mutations have signatures too.
    }
    return next((test for ending, test in tests.items() if re.search(rf"(?:^|_)(?:{ending})$", words)), None)


def any_value(value: str) -> bool:
    """Accept every value, for a name that leaves no doubt."""
    return True


def looks_like_password(value: str) -> bool:
    return len(value) >= 6 and bool(re.search(r"[A-Za-z]", value) and re.search(r"[\d!@#%^&*]", value))


def looks_scrambled(value: str) -> bool:
    """True for a likely password that is not made of words and numbers, as SRR1234567 and run_01 are."""
    parts = re.split(r"[_./:,=<>-]", value)
    return looks_like_password(value) and not all(
        re.fullmatch(r"[A-Za-z]*\d*[A-Za-z]?\d*", part) for part in parts
    )


def looks_generated(value: str, shortest: int = 16) -> bool:
    """True if the value has a long run that mixes letters and digits, unlike sample_NA12878_lane1."""
    runs = re.findall(rf"[A-Za-z0-9+/%]{{{shortest},}}|[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}", value)
    return any(len(re.findall(r"\d+", run)) >= 2 and re.search(r"[A-Za-z]", run) for run in runs)


def is_exporter_credential(name: str) -> bool:
    return name == "OTEL_WF_NOTIFY" or (name.startswith("OTEL_EXPORTER_OTLP") and name.endswith("_HEADERS"))
