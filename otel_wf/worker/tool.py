"""What an engine knows about a command that it runs for the user, as CWL and WDL runners do."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple


class Tool(NamedTuple):
    """A command that fails under a ``Tool`` fails its task."""

    succeeded: Callable[[int], bool]  # Given Popen's return code.
    time_limit_s: float | None = None
    stderr_path: str | None = None  # Where a wrapper inside the command sends it.
    logs: Sequence[str] = ()  # Absolute paths of the files that the user has declared as its logs.
    script: str | None = None  # The user's own text, where the command only names a file that holds it.
    outputs: Sequence[str] = ()  # Absolute paths that it should make, so a replay needs their folders.
    engines_files: Sequence[str] = ()  # Absolute paths of the engine's own files in its folder: no inputs.
    originals: Mapping[str, str] = {}  # Arguments that the engine has padded, and what the user wrote.
    helpers: Sequence[str] = ()  # Absolute paths of the workflow's own programs that it finds on its PATH.
