"""Sets a failed command's inputs aside, in case the job removes them before it raises the failure."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from otel_wf.base.guard import reraise_if_from_job
from otel_wf.base.quiet_files import open_quietly, small_content
from otel_wf.base.units import MIB
from otel_wf.incidents.copying import NoRoom, blocks_of, disk_bytes, written
from otel_wf.redaction.files import is_credential_file
from otel_wf.shell.named_paths import is_within, named_paths
from otel_wf.worker.blobs import Blobs, work_folder
from otel_wf.worker.command import Command
from otel_wf.worker.inputs import Kept
from otel_wf.worker.saver import room_of
from otel_wf.worker.saving import outbox, save_policy
from otel_wf.worker.start import FileState, own_files
from otel_wf.worker.usage import system
from otel_wf.worker.watchdog import Stopped, Watchdog

_MOST_IN_MEMORY_BYTES = MIB


class KeptInputs:
    """Small files in the task's folder are read at once. Others are copied just before they are removed."""

    def __init__(self, command: Command) -> None:
        self.files: dict[str, Kept] = {}
        self._command = command
        self._in_memory_bytes = self._copied_bytes = 0
        for stage in command.pipeline():
            found = own_files(stage.mentions, stage.cwd, stage.task.scratch).files
            for path, state in sorted(found.items(), key=lambda pair: pair[1].size_bytes):
                if stage.start.listed(path) is not False:
                    self.files[path] = self._in_memory(path, state)

    def concerns(self, path: str, *, raised: bool) -> bool:
        """The command names it, its folder or what it indexes. Once raised, all in its folder count."""
        command, kept = self._command, self.files.get(path)
        if (kept and (kept.data is not None or kept.copy)) or command.start.listed(path) is False:
            return False
        is_named = not self._named.isdisjoint((path, os.path.splitext(path)[0], os.path.dirname(path)))
        return is_named or (raised and command.task.scratch is not None and is_within(path, command.cwd))

    def before_removal(self, path: str, most_bytes: int) -> None:
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):  # Only the link goes, and it may lead to a dead mount.
                self.files[path] = Kept(None, copy=os.path.join(os.path.dirname(path), os.readlink(path)))
        except OSError as error:
            return reraise_if_from_job(error)
        if stat.S_ISREG(status.st_mode):
            state, earlier = FileState.of(status), self.files.get(path)
            if earlier is None or earlier.state == state:
                self.files[path] = kept = self._in_memory(path, state)
                fits = self._copied_bytes + status.st_size <= min(
                    most_bytes, save_policy(self._command.task).limit_bytes
                )
                if kept.data is None and fits and not is_credential_file(path):
                    self._copy(path, status)
        return None

    def release(self) -> None:
        files, self.files = self.files, {}
        work = work_folder(outbox(self._command.task), self._command.task.span.span_id)
        for copy in (Path(kept.copy) for kept in files.values() if kept.copy):
            if copy.parent == work:
                copy.unlink(missing_ok=True)

    @cached_property
    def _named(self) -> set[str]:
        return {path for stage in self._command.pipeline() for path in named_paths(stage.launch())}

    def _in_memory(self, path: str, state: FileState) -> Kept:
        if self._in_memory_bytes + state.size_bytes > _MOST_IN_MEMORY_BYTES:
            return Kept(state)
        self._in_memory_bytes += state.size_bytes
        return Kept(state, small_content(path))

    def _copy(self, path: str, status: os.stat_result) -> None:
        task, policy = self._command.task, save_policy(self._command.task)
        copy = work_folder(outbox(task), task.span.span_id) / os.urandom(8).hex()

        def work(step: Callable[[], None]) -> None:
            blobs = Blobs(outbox(task), task.span.span_id, policy.run_limit_bytes, room_of(task.span))
            with blobs.claimed(disk_bytes(status)), open_quietly(path) as source, copy.open("xb") as target:
                for _ in blobs.while_there_is_room(written(blocks_of(source, step), target), target):
                    pass

        if policy.mode == "copy":
            with Watchdog(system.excluded_from_usage) as watchdog:
                try:
                    watchdog.run(work)
                    self.files[path] = Kept(FileState.of(status), copy=str(copy))
                    self._copied_bytes += status.st_size
                except (Stopped, NoRoom, OSError):
                    with suppress(OSError):
                        copy.unlink()
