"""Sets a failed command's inputs aside, in case the job removes them before it raises the failure."""

import os
import stat
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from otel_wf.base.guard import reraise_if_from_job
from otel_wf.base.quiet_files import small_content
from otel_wf.base.units import MIB
from otel_wf.redaction.files import is_credential_file
from otel_wf.shell.named_paths import is_within, named_paths
from otel_wf.worker.failed_command import FailedCommand, Kept
from otel_wf.worker.start import FileState, start_now

_MOST_IN_MEMORY_BYTES = MIB


class KeptInputs:
    """Small files in the task's folder are read at once. Others are copied just before they are removed."""

    def __init__(self, failed: FailedCommand, stdin_data: bytes | str | None) -> None:
        self.files: dict[str, Kept] = {}
        self.stdin_data = stdin_data
        self.is_released = False
        self._failed = failed
        self._in_memory_bytes = self._copied_bytes = 0
        for launch in failed.launches:
            found = start_now((*launch.argv, launch.stdin.path or ""), launch.cwd, failed.inputs.scratch)
            for path, state in sorted(found.files.items(), key=lambda pair: pair[1].size_bytes):
                if failed.start.listed(path) is not False:
                    self.files[path] = self._in_memory(path, state)

    def with_stdin(self) -> dict[str, Kept]:
        data, path = self.stdin_data, self._failed.launches[0].stdin.path
        return (
            {**self.files, path: Kept(None, os.fsencode(data))} if path and data is not None else self.files
        )

    def concerns(self, path: str, *, raised: bool) -> bool:
        """True if the command names the file, its folder or what it indexes, or is raised and ran there."""
        failed, kept = self._failed, self.files.get(path)
        if self.is_released or (kept and (kept.data is not None or kept.copy)):
            return False
        is_named = not self._named.isdisjoint((path, os.path.splitext(path)[0], os.path.dirname(path)))
        is_there = raised and failed.inputs.scratch is not None and is_within(path, failed.launch.cwd)
        return (is_named or is_there) and failed.start.listed(path) is not False

    def before_removal(self, path: str, most_bytes: int, copy: Callable[[str], str | None]) -> None:
        """Keep up to ``most_bytes`` of the inputs at ``path``. ``copy`` makes a copy and gives its path."""
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):  # Only the link goes, and it may lead to a dead mount.
                self.files[path] = Kept(None, copy=os.path.join(os.path.dirname(path), os.readlink(path)))
        except OSError as error:
            return reraise_if_from_job(error)
        state, earlier = FileState.of(status), self.files.get(path)
        if stat.S_ISREG(status.st_mode) and (earlier is None or earlier.state == state):
            self.files[path] = kept = self._in_memory(path, state)
            fits = self._copied_bytes + status.st_size <= most_bytes
            if kept.data is None and fits and not is_credential_file(path) and (copied := copy(path)):
                self.files[path] = Kept(state, copy=copied)
                self._copied_bytes += status.st_size
        return None

    def release(self) -> None:
        """Let go of all but stdin's data."""
        files, self.files, self.is_released = self.files, {}, True
        for kept in files.values():
            if kept.state and kept.copy:
                Path(kept.copy).unlink(missing_ok=True)

    @cached_property
    def _named(self) -> set[str]:
        return {path for launch in self._failed.launches for path in named_paths(launch)}

    def _in_memory(self, path: str, state: FileState) -> Kept:
        if self._in_memory_bytes + state.size_bytes > _MOST_IN_MEMORY_BYTES:
            return Kept(state)
        self._in_memory_bytes += state.size_bytes
        return Kept(state, small_content(path))
