"""Lists the files that a task really made, for when an output that it declared is missing."""

import os
from collections.abc import Callable, Iterable

from otel_wf.conventions import attributes as attr
from otel_wf.recording.span import Value
from otel_wf.redaction import Redactor
from otel_wf.worker.watchdog import looked_up, step

_MOST_NAMES, _MOST_ENTRIES = 50, 20_000


def missing_output_facts(complaint: str, made: Iterable[str], redactor: Redactor) -> dict[str, Value]:
    return {attr.MISSING_OUTPUT: redactor.text(complaint), attr.OUTPUTS_MADE: list(map(redactor.text, made))}


def files_made(
    top: str, since_ns: int, is_its: Callable[[str], bool], folders: Iterable[str] = ()
) -> list[str]:
    """Search ``top``, ``folders`` and the folders that changed below them. Names are relative to ``top``."""

    def search() -> list[str]:
        waiting, made, left = list(dict.fromkeys((*filter(os.path.isdir, folders), top))), [], _MOST_ENTRIES
        for folder in waiting:
            for name in sorted(os.listdir(folder))[: max(0, left)]:
                step()
                path, left = os.path.join(folder, name), left - 1
                if name.startswith(".") or not os.path.exists(path) or os.lstat(path).st_ctime_ns < since_ns:
                    continue
                if os.path.isdir(path) and not os.path.islink(path):
                    waiting += [] if path in waiting else [path]
                elif is_its(path):
                    made.append(os.path.relpath(path, top))
        return made[:_MOST_NAMES]

    return looked_up(search) or []
