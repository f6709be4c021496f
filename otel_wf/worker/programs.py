"""Describes the programs that a task ran: which build of each, and how large a heap a JVM was given."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence

from otel_wf.base.quiet_files import ends_checksum
from otel_wf.base.units import parse_size
from otel_wf.shell import command_line
from otel_wf.shell.launch import Launch
from otel_wf.worker.watchdog import Step, looked_up

_MOST = 8
_JVM_VARIABLES = ("JAVA_TOOL_OPTIONS", "JAVA_OPTS", "_JAVA_OPTIONS")
_SCRIPTS = (".py", ".R", ".r", ".pl", ".sh", ".jar")


def fingerprints(commands: Sequence[Launch]) -> list[str]:
    """Describe each program as "name size:checksum". This is for a task's end, so that no command waits."""
    found: dict[str, str] = {}

    def look(step: Step) -> None:
        for path in dict.fromkeys(path for each in commands for path in _files_of(each, step)):
            with contextlib.suppress(OSError):
                if len(found) < _MOST and os.path.isfile(path):
                    found.setdefault(os.path.basename(path), f"{os.path.getsize(path)}:{ends_checksum(path)}")

    looked_up(look)
    return [f"{name} {fingerprint}" for name, fingerprint in list(found.items())]


def _files_of(command: Launch, step: Step) -> Iterator[str]:
    """List the program files that a command ran. If a script changes PATH, only whole paths count."""
    is_sure = not re.search(r"PATH=|activate|module|source ", " ".join(command.argv))
    for program, *arguments in command_line.stages(command.argv, quickly=True)[:_MOST]:
        step()
        if "/" in program:
            yield os.path.join(command.cwd, program)
        elif is_sure and program not in command_line.SHELLS:
            yield from filter(None, [shutil.which(program, path=command.search_path)])
        if re.match(r"python|Rscript|perl|java|(?:ba)?sh$", os.path.basename(program)):
            scripts = (word for word in arguments if word.endswith(_SCRIPTS))
            yield from (os.path.join(command.cwd, word) for word in list(scripts)[:1])


def heap_bytes(commands: Iterable[Sequence[str]], environment: Mapping[str, str]) -> int | None:
    """Give the largest heap of a JVM, 0 for one that sizes its own, and None if there is no JVM."""
    sizes = []
    for words in commands:
        line = " ".join(words)
        if "-Xmx" in line or (words and os.path.basename(words[0]) == "java"):
            options = " ".join([line, *(environment.get(name, "") for name in _JVM_VARIABLES)])
            given = re.findall(r"-Xmx([0-9]{1,15}[kmgtKMGT]?)\b", options)
            sizes.append(max((parse_size(each, kilo=1024) for each in given), default=0))
    return max(sizes, default=None)
