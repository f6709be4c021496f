"""Describes what a task's commands ran and made: builds, heaps, running stages and output files."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator

from otel_wf.base.quiet_files import ends_checksum
from otel_wf.base.units import parse_size
from otel_wf.conventions import attributes as attr
from otel_wf.shell import command_line
from otel_wf.shell.brief import brief_words
from otel_wf.shell.command_line import is_shell_or_wrapper
from otel_wf.shell.launch import Launch
from otel_wf.worker.command import Command
from otel_wf.worker.files import ends_too_early
from otel_wf.worker.scope import TaskScope
from otel_wf.worker.start import start_now
from otel_wf.worker.watchdog import looked_up, step

JVM_VARIABLES = ("JAVA_TOOL_OPTIONS", "JAVA_OPTS", "_JAVA_OPTIONS")
_MOST, _MOST_RUNNING, _MOST_OPENED = 8, 4, 50
_SCRIPTS = (".py", ".R", ".r", ".pl", ".sh", ".jar")


class Programs:
    def __init__(self, task: TaskScope) -> None:
        self._task = task
        self._launches: dict[str, Launch] = {}  # The first few, by their spans' names.

    def note_ended(self, command: Command) -> None:
        """Remember its programs, and give the task its largest JVM heap: 0 for one that sizes its own."""
        if not command.container and command.spawn_error is None and len(self._launches) < _MOST:
            self._launches[command.span.name] = command.launch()
        for words in (command.words, *(stage.arguments for stage in list(command.meter.stages.values()))):
            if "-Xmx" in (line := " ".join(words)) or (words and os.path.basename(words[0]) == "java"):
                options = " ".join([line, *(command.environment.get(name, "") for name in JVM_VARIABLES)])
                given = re.findall(r"-Xmx([0-9]{1,15}[kmgtKMGT]?)\b", options)
                sizes = [self._task.span.integer(attr.HEAP) or 0, *(parse_size(n, kilo=1024) for n in given)]
                self._task.span = self._task.span.with_attributes({attr.HEAP: max(sizes)})

    def fingerprints(self) -> list[str]:
        """Describe each program as "name size:checksum". This is for a task's end, so no command waits."""
        found: dict[str, str] = {}

        def look() -> None:
            for path in dict.fromkeys(p for each in self._launches.values() for p in _files_of(each)):
                with contextlib.suppress(OSError):
                    if len(found) < _MOST and os.path.isfile(path):
                        name, size_bytes = os.path.basename(path), os.path.getsize(path)
                        found.setdefault(name, f"{name} {size_bytes}:{ends_checksum(path)}")

        if self._launches:
            looked_up(look)
        return list(map(self._task.worker.redactor.text, list(found.values())))

    def outputs(self, last: Command) -> list[tuple[str, int | None, bool]]:
        """Look at the declared outputs, or else at the new files in the last command's words."""
        if (tool := self._task.tool) and tool.outputs:
            paths = [path for path in tool.outputs if path not in tool.logs]
        else:
            named = start_now((*last.argv, last.stdout.path or ""), last.cwd, self._task.scratch).files
            new = [p for p in named if named[p] != last.start.files.get(p) or p == last.stdout.path]
            logs = last.logs() if new else []
            paths = [path for path in new if path not in logs]
        return (looked_up(lambda: list(_outputs_among(paths))) or []) if paths else []

    def running_in(self, command: Command) -> list[str]:
        """List the programs that the command's innermost shells have started, with redacted arguments."""
        stages = list(command.meter.stages.values())
        seen_ns = max([command.meter.last_seen_ns or 0, *(stage.last_seen_ns for stage in stages)])
        alive = {s.process.pid: s for s in stages if s.last_seen_ns == seen_ns and not s.process.exited}
        parents = {child: pid for pid, stage in alive.items() for child in stage.process.children}
        started = {
            pid
            for pid, stage in alive.items()
            if is_shell_or_wrapper(alive[parents[pid]].arguments if pid in parents else command.argv)
            and not is_shell_or_wrapper(stage.arguments)
        }
        for pid in list(started):  # A container's runtime gives way to the tool inside it.
            while pid := parents.get(pid, 0):
                started.discard(pid)
        redacted = command.task.worker.redactor.arguments
        return [brief_words(redacted(alive[pid].arguments)) for pid in alive if pid in started][
            :_MOST_RUNNING
        ]


def _outputs_among(paths: list[str]) -> Iterator[tuple[str, int | None, bool]]:
    for number, path in enumerate(dict.fromkeys(paths)):
        step()
        if os.path.isfile(path):
            yield path, os.path.getsize(path), number < _MOST_OPENED and ends_too_early(path)


def _files_of(command: Launch) -> Iterator[str]:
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
