"""Tells the files that hold a secret, by their name or their content."""

import os
import re
from collections.abc import Iterator

from otel_wf.redaction import Redactor, rules
from otel_wf.redaction.names import looks_generated, looks_like_password

_CREDENTIAL_FILE = (
    r"(?i)/\.(?:ssh|aws|azure|gnupg|kube|docker|irods|globus|config/(?:gcloud|rclone|gh))/"
    r"|\.(?:pem|p12|pfx|ppk|jks|keytab|ngc|kdbx)$"
    r"|/(?:[._]?netrc|\.env(?:\.\w+)?|\.?pgpass|\.?my(?:login)?\.cnf|\.s3cfg|\.boto|\.pypirc|\.npmrc|\.htpasswd"
    r"|\.synapseConfig|rclone\.conf|krb5cc_\w+|x509up_\w+|id_(?:rsa|dsa|ecdsa|ed25519)[\w-]*"
    r"|(?:[^/]*[._-])?(?:credentials?|secrets?|token|passw(?:or)?d|api[_-]?key)"
    r"(?:(?:[._-][\d_.:TZ-]+)?\.(?:json|ya?ml|txt|ini|toml|csv|key))?)$"
)
_CODE = r"(?i)\.(?:py|r|p[lm]|rb|js|java|c|cc|cpp|h|go|rs|smk|nf|wdl|jl)$"
_MAY_HOLD_SECRET = (
    rb"(?i)pass[wp_ :='\"]|secret|token|cred|key|auth|cookie|pw|bearer|://|eyj|(?:gh[pousr]|hf|live|pat)_|akia|xox.-"
    rb"|mysql|sshpass|curl |oracle:|sqlplus"
)
_CONTINUED = rb"\\\r?\n|\n\s{0,80}(?=<?value[:>])"  # A command's next line, or a name's value.
_MOST_LINES_SEARCHED = 500
_MOST_LINE_BYTES = 8192


def is_credential_file(path: str) -> bool:
    return bool(re.search(_CREDENTIAL_FILE, path))


def is_code(path: str) -> bool:
    return bool(re.search(_CODE, path))


def learn_from_file(redactor: Redactor, path: str, content: bytes) -> bool:
    """Teach the redactor the secrets that a file shows by itself, and return whether there are any."""
    shown = [(value, redactor.hidden(value, label)) for value, label in _secrets_in(path, content)]
    return any(not value or value != hidden for value, hidden in shown)


def holds_secret(redactor: Redactor, path: str, content: bytes) -> bool:
    return learn_from_file(redactor, path, content) or redactor.holds_known_secret(content)


def _secrets_in(path: str, content: bytes) -> Iterator[tuple[str, str]]:
    if b"\0" in content[:_MOST_LINE_BYTES]:
        return
    is_key = re.search(rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY|^PuTTY-User-Key-File|AGE-SECRET-KEY-1", content)
    # A key file may as well be a table of barcodes, but then it has more than one word.
    if is_key or is_credential_file(path) or (path.endswith(".key") and len(content.split()) == 1):
        words = os.fsdecode(content).split()
        is_secret = looks_generated if is_key or len(words) > 3 else looks_like_password
        yield from (
            (word, "file")
            for word in words[:100]
            if len(words) == 1 or (is_secret(word) and "=" not in word[:-2])
        )
        yield from [("", "file")] if is_key else ()
    is_program = is_code(path) or re.match(rb"#!.*(?:python|perl|Rscript|ruby|node)", content)
    for line in _suspect_lines(re.sub(_CONTINUED, b" ", content)):
        for start, end, label in rules.in_text(line):
            # In a program, only a literal is a secret: `token = next(tokens)` is not.
            if not is_program or (re.match(r"""[^'"]*['"]""", line[:start]) and line[start - 1] != " "):
                yield line[start:end], label


def _suspect_lines(content: bytes) -> Iterator[str]:
    position, suspect = 0, re.compile(_MAY_HOLD_SECRET)
    for _ in range(_MOST_LINES_SEARCHED):
        if (found := suspect.search(content, position)) is None:
            return
        start = max(content.rfind(b"\n", 0, found.start()) + 1, found.start() - 200, position)
        end = content.find(b"\n", found.end(), start + _MOST_LINE_BYTES)
        position = start + _MOST_LINE_BYTES if end < 0 else end
        yield os.fsdecode(content[start:position])
