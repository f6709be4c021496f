"""Keeps users' text harmless wherever it is shown."""

import re
import signal
from unicodedata import east_asian_width

# Compiled on first use: every worker imports this module, and few need them.
_SURROGATE = "[\ud800-\udfff]"
_MARKUP = r"(?<!\w)@|@(?=(?i:channel|here|everyone|all|room)\b)|<(?=\S)|\](?=\()"
_MARKUP += r"|(?:!|(?i:https?|mailto):)(?=\S.*>)"  # Older Apprise puts back the < of Slack's tags.
_CONTROL = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def saved_text(content: bytes) -> str:
    """Decode a file's text, however an editor or a spreadsheet has saved it."""
    from ftfy import guess_bytes

    return guess_bytes(content)[0].removeprefix("\ufeff")


def valid_unicode(text: str) -> str:
    """Show the bytes of a non-UTF-8 name as ``\\xNN``, so that the text can be encoded."""
    return text if text.isascii() else re.sub(_SURROGATE, _escape, text)


def for_terminal(text: str) -> str:
    """Make escape codes and other control characters visible. Tabs and newlines stay."""
    return re.sub(_CONTROL, _escape, valid_unicode(text))


def one_line(text: str, limit: int = 200) -> str:
    """Terminal-safe text on one line of at most ``limit`` characters."""
    line = for_terminal(" ".join(text.split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def shortened(name: str, limit: int, head: int | None = None) -> str:
    """Cut a name after ``head`` characters. By default that is early, since its end says most."""
    line = one_line(name, 10_000)
    if not line.isascii():
        limit = limit * len(line) // (len(line) + sum(east_asian_width(each) in "WF" for each in line))
    head = min(head or limit // 4, limit // 2)
    return line if len(line) <= limit else f"{line[:head]}…{line[len(line) + head + 1 - limit :]}"


def inert(text: str) -> str:
    """Make text safe for chat: a space of no width disarms each mention, tag and disguised link."""
    return re.sub(_MARKUP, "\\g<0>\u200b", text)


def for_spreadsheet(text: str) -> str:
    """Stop a spreadsheet from running a cell as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def some(items: list[str], most: int = 10, separator: str = ", ") -> str:
    """Name the first items, and count the rest."""
    return separator.join([*items[:most], *([f"and {len(items) - most:,} more"] if items[most:] else [])])


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"SIG{number}"


def _escape(match: re.Match[str]) -> str:
    code = ord(match.group())
    if 0xDC80 <= code <= 0xDCFF:  # How os.fsdecode carries a byte.
        code -= 0xDC00
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"
