"""Finds where secrets stand in commands and text: by their own form, or by what stands before them."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from otel_wf.redaction.names import any_value, is_secret, looks_like_password, value_test

_VALUE = r""""(?:[^"\\\n]|\\.)*"|'[^'\n]*'|[^\s'";&|]+"""
_QUOTED = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_WORD = rf"""\\\n|[;&|\n]|(?:{_QUOTED}|(?!\[['"]|(?<=['"])\])[^\s'";&|])+"""
_SCHEME = r"(?:(?i:bearer|basic|token|apikey|digest|negotiate|splunk|oauth|aws4-\S+) +)?"
# The group is the secret.
_BY_FORM = {
    # A password may hold a slash, but is not a port, nor the tag before an image's digest.
    "password": r"""://[^\s/:@\[]*:([^\s/]+|(?!\d{2,5}/)[^\s@'"]{1,200}(?:@[^\s/@]+)*)@(?!sha256:)""",
    "login": r"://([\w.~%-]{16,})@",
    "token": r"(?<![\w-])((?:gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|hf_|sk-|[sr]k_live_|pypi-|npm_"
    r"|AIza|ya29\.|dckr_pat_)(?=[\w.-]*[A-Z])[\w.-]{20,}"
    r"|A[KS]IA(?=[A-Z]*\d)[A-Z2-7]{16}(?!\w)|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    "oracle": r"(?:oracle:\w+:|sqlplus (?:-\w+ )*)\w+/([^\s@]+)@",
    "auth": r"""(?i)auth ?=? ?\(['"][^'"\n]*['"], ?['"]([^'"\n]+)['"]\)""",
    "stdin": r"""\b(?:echo|printf) (?:-n |\S*%s\S* )?['"]?([^\s'"]+)['"]? ?\|[^|\n]{0,200}--password-stdin""",
    "bearer": r"\bBearer ([\w.~+/=-]{12,})",
    "webhook": r"://(?:hooks?\.[\w.-]+|[\w.-]*webhook[\w.-]*|[\w.:/-]{1,200}?/(?:web)?hooks?|hc-ping\.com)/([\w@/%.:-]{8,})",
    "private_key": r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----\s*((?s:.)+?)\s*(?:-----END|\Z)",
    "key_end": r"\A((?:[A-Za-z0-9+/=]+\n)+)-----END [A-Z ]*PRIVATE KEY",
    "sig": r"(?i)[?&](?:[\w-]*-)?(?:sig|signature|key)=([^\s&'\"]{6,})",
}
# What leads up to a value, and the value. Apart, so that only a secret's value is ever read through.
_BY_NAME = (
    (rf"(?i)(?<![\w-])((?:[\w-]{{1,60}}-)?authorization): *(?:{_SCHEME}|\w+ +(?=\w))", r"""[^\s'"]+"""),
    (r"(?i)(?<![\w-])((?:set-)?cookie): *", r"""[^'"\n]*=[^'"\n]*"""),
    (r"(?<![\w.-])([\w.-]{1,80})=", _VALUE),
    (r"""['"]([\w.-]{2,80})['"]\]? ?(?:=>|[:=]) ?""", _QUOTED),
    (r'\\"([\w.-]{2,80})\\+" ?: ?\\+"', r'[^"\\\n]+'),  # JSON inside double quotes.
    (rf"""(?:(?<![\w-])-H|--header)[ =]?['"]?([\w-]{{2,80}}): *{_SCHEME}""", r"""[^\s'"]+"""),
    (r"""\(['"]([\w.-]{2,80})['"], ?""", r"""(['"])(?=[^'"]*[\d!@#%^&*])[^'"\s]{6,}\1(?=\))"""),
    (r"\$\{(\w{2,80}):?[-=]", r"[^\s{}$]+(?=\})"),
    (r"""name: ['"]?([\w.-]{2,80})['"]?\s+value: """, _VALUE),
    (r"<name>([\w.-]{2,80})</name>\s*<value>", r"[^<\s]+(?=</)"),
    (r"<([\w.-]{2,80})>", r"[^<\s]+(?=</)"),
)
_ASSIGNS = r" *(?:[:?]=|<-|=>) *|: str = | += *|= +"
# As in a header or a configuration file. The value must end its line or quotes, since prose has colons too.
_SETTING = rf"""(?<![\w.-])([\w.-]{{2,80}})(?:{_ASSIGNS}|: +|(?<=[Kk]ey|ken):){_SCHEME}"""
_SETTING_VALUE = rf"""(?:{_QUOTED})|[^\s'"]+(?=[ \t\r]*(?:$|\n|['"]|\\n|\#)|[ \t]+;)"""
# Tools whose short options take a password. A pattern is matched against a word, a NUL, and the next word.
_TOOLS = {
    r"mysql\w*|mariadb[\w-]*|7z[ar]?|(?:un)?rar": r"-p(\S.*?)\0",
    r"sshpass|login|mongo\w*": r"-p\0?(.+?)(?:\0|$)",
    r"(?:un)?zip|sqlcmd|bcp|ipmitool|mosquitto_\w+": r"-P\0?(.+?)(?:\0|$)",
    r"redis-cli": r"-a\0(.+)",
    r"ldap\w+": r"-w\0(.+)",
    r"curl|http|https": r"(?:-[A-Za-z]*[uU]\0?|-a\0|--(?:proxy-)?user[\0=]|--auth[\0=])"
    r"[^:\0]*:([^\0]+)|-b\0(.*=.*)",
    r"lftp": r"-u\0[^,]*,(.+)",
    r"smbclient|rpcclient": r"-U\0?[^%\0]*%([^\0]+)",
    r"openssl": r"-[kK]\0(.+)|pass:([^\0]+)",
    r"iinit": r"iinit\0([^-].*)",
}
_VERDICT = "PASS"  # As quality checks print it, before a sample's name.
_NAMES_A_USER = r"""(?<![\w/])user(?:name)?['"]?[ =:]"""
MAY_HOLD_SECRET = (
    r"(?i)://|pass|secret|token|cred|key|auth|cookie|pat\b|jwt|dsn|sig|pw|sas|oracle|sqlplus|headers|session|bearer|webhook|eyj|a[ks]ia"
    r"|(?:gh[pousr]|hf|live|npm)_|(?:xox.|sk|pypi)-|aiza|ya29|pat[-_]|iinit|-user| -[A-Za-z]*[pPuUawkb]|^-|'-"
)


class Finding(NamedTuple):
    """Where a secret stands in a text, and the name that it has there."""

    start: int
    end: int
    label: str


def in_text(text: str) -> list[Finding]:
    """Find the secrets in any text, which may hold shell strings or commands as Python writes them."""
    if not re.search(MAY_HOLD_SECRET, text):
        return []
    found = [*_by_form(text), *_by_name(text), *_in_commands(text, 0, len(text))]
    return [each for each in found if not _is_variable(text, each.start)]


def _in_commands(text: str, start: int, end: int) -> Iterator[Finding]:
    words = [word for word in re.compile(_WORD).finditer(text, start, end) if word[0] not in (",", "\\\n")]
    spans = [_inside_quotes(text, *word.span()) for word in words]
    for index, each in in_words([text[slice(*span)] for span in spans], are_whole=False):
        offset = spans[index][0]
        yield Finding(*_inside_quotes(text, offset + each.start, offset + each.end), each.label)
    for word, span in zip(words, spans, strict=True):
        if span != word.span() and " " in word[0]:  # A command may be quoted inside another.
            yield from _in_commands(text, *span)


def _by_form(text: str) -> Iterator[Finding]:
    for label, pattern in _BY_FORM.items():
        yield from (Finding(*match.span(1), label) for match in re.finditer(pattern, text))


def _by_name(text: str) -> Iterator[Finding]:
    for lead, value in (*_BY_NAME, (_SETTING, _SETTING_VALUE)):
        for match in re.finditer(lead, text):
            if value_test(match[1]) and (given := re.compile(value).match(text, match.end())):
                start, end = _inside_quotes(text, *given.span())
                is_prose = lead is _SETTING and not _is_setting(text, match, text[start:end])
                if _is_secret_in(text, match[1], text[start:end]) and not is_prose:
                    yield Finding(start, end, match[1])


def in_words(words: Sequence[str], *, are_whole: bool = True) -> Iterator[tuple[int, Finding]]:
    """Find secrets by the word before them, or by the tool. Each comes with the index of its word.

    ``are_whole`` says that the words are a program's real arguments, and were not split from text.
    """
    pattern, line = None, " ".join(words)
    for index, word in enumerate(words):
        before, after = words[index - 1] if index else "", words[index + 1] if index + 1 < len(words) else ""
        if word in (";", "&", "|", "\n"):
            pattern = None
            continue
        name, equals, value = word.partition("=")
        if _names_the_next(line, before, word, are_whole):
            yield index, Finding(0, len(word), before)
        elif before in ("-H", "--header") and (header := re.match(rf"([\w-]+): *{_SCHEME}(.+)", word)):
            yield from [(index, Finding(*header.span(2), header[1]))] if is_secret(*header.groups()) else ()
        elif are_whole and equals and re.fullmatch(r"--?[\w.-]+|\w+", name) and is_secret(name, value):
            if not re.fullmatch(r"-[a-z]*c", before):  # That is a shell's script.
                yield index, Finding(len(name) + 1, len(word), name)
        elif len(word) < 200:
            tool = os.path.basename(word)
            pattern = next((p for name, p in _TOOLS.items() if re.fullmatch(name, tool)), pattern)
        after = "" if after in (";", "&", "|", "\n") else after
        if pattern and (match := re.match(pattern, f"{word}\0{after}")):
            start, end = match.span(match.lastindex or 0)
            shift = len(word) + 1 if start > len(word) else 0
            yield index + bool(shift), Finding(start - shift, end - shift, "password")


def _is_secret_in(text: str, name: str, value: str) -> bool:
    """Judge a named value by its text too: beside a user's name, "pass" means a password."""
    is_login = name.lstrip("-") == "pass" and looks_like_password(value) and re.search(_NAMES_A_USER, text)
    return is_secret("password" if is_login else name, value)


def _names_the_next(line: str, name: str, value: str, are_whole: bool) -> bool:
    """True if a word says that the next is a secret, as ``--token`` and ``aws_secret_access_key`` do."""
    if not re.fullmatch(r"[\w.-]{2,80}", name) or value[:1] == "-" or not _is_secret_in(line, name, value):
        return False
    if name.startswith("-"):
        return True
    is_compound = bool(re.search(r"\w[_.]\w", name)) and value_test(name) is any_value
    return "=" not in value[:-2] and (
        (is_compound and are_whole) or (name != _VERDICT and looks_like_password(value) and len(value) >= 8)
    )


def _is_setting(text: str, lead: re.Match[str], value: str) -> bool:
    """Tell a setting, such as ``password: swordfish``, from prose, such as ``invalid token: expired``."""
    if lead[1] == _VERDICT and "=" not in lead[0]:
        return False
    before = text[text.rfind("\n", 0, lead.start()) + 1 : lead.start()]
    is_header = "-" in lead[1] and before[-1:] in ("", "'", '"', " ")
    return looks_like_password(value) or ((is_header or not before.strip(" \t-")) and "(" not in value)


def _inside_quotes(text: str, start: int, end: int) -> tuple[int, int]:
    end -= text[start:end].endswith(("',", '",'))
    is_quoted = end - start >= 2 and text[start] in "'\"" and text[end - 1] == text[start]
    return (start + 1, end - 1) if is_quoted else (start, end)


def _is_variable(text: str, start: int) -> bool:
    return text.startswith(("$", "`"), start) and text[start - 1 : start] != "'"
