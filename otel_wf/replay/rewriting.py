"""Points the paths in a command's text at the replay's folder.

The folder mirrors the failing host's tree, so a path is rewritten by putting the mirror's root before it.
A root never needs quoting, which makes that right in any shell string, mount or list.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from otel_wf.shell import command_line
from otel_wf.shell.followed_paths import FollowedPaths
from otel_wf.shell.launch import Launch
from otel_wf.shell.named_paths import SYSTEM_FOLDERS, is_projects_variable, is_within

# Stands for the mirror's root until that is known. No argument or variable can hold this character.
ROOT = "\0"
PLAIN_CHARACTERS = "A-Za-z0-9_./-"
# A slash that begins a path: not inside a name or a URL, but also as in -I/path and file:///path.
_START = re.compile(r"""(?:(?<![\w./~*?+%)}\]\0-])|(?<=file://)|(?<=:-)|(?<=(?<![^\s'"])-[A-Za-z]))/(?!/)""")
_AFTER_VARIABLE = re.compile(r"""\$(?:\w+|\{\w+\})"$""")
_NAME_GOES_ON = re.compile(r"[\w.+~%#-]")
_NO_FIXED_NAME = re.compile(r"""/(?:$|[\s'";&|)]|[\w.-]*[$`])""")
_VARIABLE_USE = r"""(?<![\w./~}\\\0])(?:~(?![\w+-])|\$(\w+)|\$\{(\w+)\})(?=("?[\w./+*$-]*))"""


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


class HostText:
    """Rewrites what the host's shell reads: saved paths, and the folders that the command works in."""

    def __init__(
        self,
        launches: Sequence[Launch],
        all_followed: Sequence[FollowedPaths],
        files: set[str],
        trees: set[str],
    ) -> None:
        self._values: dict[str, set[str]] = {}
        self._kept: set[str] = set()  # Variables that hold the recorded value, or the caller's, in a replay.
        bases: set[str] = set()
        for launch, followed in zip(launches, all_followed, strict=True):
            inherited = {name: [value] for name, value in launch.environment.items()}
            for name, values in (*inherited.items(), *followed.assigned.items()):
                self._values.setdefault(name, set()).update(values)
                if is_projects_variable(name):
                    own = {
                        os.path.normpath(value) for value in values if is_within(value, launch.cwd)
                    } - files
                    bases.update(base for base in own if any(is_within(p, base) for p in files | trees))
                elif name not in followed.assigned:
                    self._kept.add(name)
            bases.update((launch.cwd, *followed.entered))
        self.bases = {base for base in bases if base != "/" and not (base + "/").startswith(SYSTEM_FOLDERS)}
        self.saved = PathMap(files, trees)
        self.paths = PathMap(files, trees, bases=self.bases)

    def argument(self, text: str, launch: Launch) -> str:
        is_script = text == command_line.script_of(command_line.unwrapped(launch.argv))
        return self.script(text) if is_script else self.paths.rewrite(text)

    def variable(self, name: str, value: str) -> str:
        return (self.paths if is_projects_variable(name) else self.saved).rewrite(value)

    def script(self, text: str) -> str:
        return self.paths.rewrite(re.sub(_VARIABLE_USE, self._at_use, text))

    def script_file(self, text: str) -> str:
        return "\n".join(line if line.startswith("#") else self.script(line) for line in text.split("\n"))

    def left_in(self, texts: Iterable[str]) -> Iterator[str]:
        """Yield the absolute paths that rewritten text still leads to, by itself or through a variable."""
        for text in texts:
            yield from re.findall(r"""(?<![^\s'"=,:;<>(])/(?!/)[^\s'"=,:;<>()|&$`*\0]+""", text)
            for use in re.finditer(_VARIABLE_USE, text):
                if (value := self._staying_value(use)) and ":" not in value:
                    yield value + re.sub(r'"|[$*].*', "", use[3])

    def _at_use(self, use: re.Match[str]) -> str:
        """Rewrite one use of a variable such as HOME, which leads to too much else to be moved itself."""
        value = self._staying_value(use)
        if value and needs_no_quoting(value) and self.paths.moves(value + use[3].replace('"', "")):
            return ROOT + value
        return use[0]

    def _staying_value(self, use: re.Match[str]) -> str | None:
        name = use[1] or use[2] or "HOME"
        values = self._values.get(name, set())
        if name == "PWD" or len(values) != 1 or not (value := min(values)).startswith("/"):
            return None
        return value.rstrip("/") if name in self._kept or not self.paths.moves(value) else None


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
