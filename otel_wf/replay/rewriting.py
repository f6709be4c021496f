"""Points the paths in a command's text at the replay's folder.

The folder mirrors the failing host's tree, so a path is rewritten by putting the mirror's root before it.
A root never needs quoting, which makes that right in any shell string, mount or list.
"""

import re
from collections.abc import Iterable

# Stands for the mirror's root until that is known. No argument or variable can hold this character.
ROOT = "\0"
PLAIN_CHARACTERS = "A-Za-z0-9_./-"
# A slash that begins a path: not inside a name or a URL, but also as in -I/path and file:///path.
_START = re.compile(r"""(?:(?<![\w./~*?+%)}\]\0-])|(?<=file://)|(?<=:-)|(?<=(?<![^\s'"])-[A-Za-z]))/(?!/)""")
_AFTER_VARIABLE = re.compile(r"""\$(?:\w+|\{\w+\})"$""")
_NAME_GOES_ON = re.compile(r"[\w.+~%#-]")
_NO_FIXED_NAME = re.compile(r"""/(?:$|[\s'";&|)]|[\w.-]*[$`])""")


class PathMap:
    """Moves ``files``, and all in ``folders``, unless a longer match is among the folders ``kept``.

    ``bases`` are folders that move where they stand alone, or before a name that a shell fills in.
    """

    def __init__(
        self,
        files: Iterable[str],
        folders: Iterable[str],
        kept: Iterable[str] = (),
        bases: Iterable[str] = (),
    ) -> None:
        self._bases = {form for path in bases for form in _spellings(path)}
        self._files = {form for path in files for form in _spellings(path)} | self._bases
        self._folders = {form for path in folders for form in _spellings(path)}
        self._kept = {form for path in kept for form in _spellings(path)}
        self._lengths = sorted({*map(len, self._files | self._folders | self._kept)}, reverse=True)

    def moves(self, path: str) -> bool:
        return self._moves_at(path, 0)

    def rewrite(self, text: str) -> str:
        def replacement(slash: re.Match[str]) -> str:
            start = slash.start()
            moves = self._moves_at(text, start) and not _AFTER_VARIABLE.search(
                text, max(0, start - 80), start
            )
            return ROOT + "/" if moves else "/"

        return _START.sub(replacement, text)

    def rewrite_list(self, text: str) -> str:
        """Rewrite a list of paths, but not the headers of SAM, VCF and FASTA files, where a path is data."""
        lines = text.split("\n")
        return "\n".join(line if line.startswith(("#", "@", ">")) else self.rewrite(line) for line in lines)

    def _moves_at(self, text: str, start: int) -> bool:
        for length in self._lengths:
            path, following = text[start : start + length], text[start + length : start + length + 1]
            if len(path) < length or _NAME_GOES_ON.match(following):
                continue
            if path in self._kept:
                return False
            if path in self._folders or (path in self._files and following != "/"):
                return True
            if path in self._bases and _NO_FIXED_NAME.match(text, start + length):
                return True
        return False


def needs_no_quoting(path: str) -> bool:
    return bool(re.fullmatch(f"[{PLAIN_CHARACTERS}]+", path))


def _spellings(path: str) -> set[str]:
    """Return the path as it is, and as shell strings escape it."""
    path = path.rstrip("/")
    if not path or needs_no_quoting(path):
        return {path} - {""}
    escaped = re.sub(r"""([ \t'"\\$`&|;()<>*?\[\]{}!#])""", r"\\\1", path)
    in_double_quotes = re.sub(r"""(["\\$`])""", r"\\\1", path)
    return {path, escaped, in_double_quotes, path.replace("'", "'\"'\"'"), path.replace("'", "'\\''")}
