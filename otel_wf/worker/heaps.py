"""The heap that a command gives a JVM, which takes all of it when its input is large enough."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence

from otel_wf.base.units import parse_size

_VARIABLES = ("JAVA_TOOL_OPTIONS", "JAVA_OPTS", "_JAVA_OPTIONS")


def heap_bytes(commands: Iterable[Sequence[str]], environment: Mapping[str, str]) -> int | None:
    """None without a JVM, and 0 for one that sizes its heap from the memory that it finds."""
    sizes = []
    for words in commands:
        line = " ".join(words)
        if "-Xmx" in line or (words and os.path.basename(words[0]) == "java"):
            options = " ".join([line, *(environment.get(name, "") for name in _VARIABLES)])
            given = re.findall(r"-Xmx([0-9]{1,15}[kmgtKMGT]?)\b", options)
            sizes.append(max((parse_size(each, kilo=1024) for each in given), default=0))
    return max(sizes, default=None)
