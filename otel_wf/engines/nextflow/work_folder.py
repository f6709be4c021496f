"""Reads a Nextflow task's work folder after the task has ended."""

import os
import re
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from otel_wf.base.quiet_files import as_script, small_content
from otel_wf.base.text import one_line
from otel_wf.base.units import KIB, NS_PER_S, parse_duration
from otel_wf.conventions import attributes as attr
from otel_wf.engines.nextflow.attempts import Attempt
from otel_wf.engines.nextflow.log import RunLog
from otel_wf.engines.nextflow.secrets import report_secrets
from otel_wf.engines.nextflow.wrapper import SCRIPT_FILE, Wrapper, command_of
from otel_wf.importing.work_folders import (
    Remains,
    WorkFolder,
    modified_ns,
    signed_by_shell,
    stderr_in,
    why_unread,
)
from otel_wf.shell.named_paths import MOST_FILES
from otel_wf.worker.related_files import Folders

_TIME_LIMIT = r"exceeded running time limit \(((?:[\d.]+(?:ms|[dhms]) ?)+)\)"
_SIGNALLED = 128
_BYTES = {
    "rchar": "read_bytes",
    "wchar": "written_bytes",
    "read_bytes": "storage_read_bytes",
    "write_bytes": "storage_written_bytes",
}


def exit_code_in(folder: str) -> int | None:
    text = (small_content(os.path.join(folder, ".exitcode")) or b"").strip()
    return int(text) if text.isdigit() and len(text) < 4 else None


def times_in(folder: str) -> tuple[int | None, int | None]:
    """Give when the task began and ended on its node, by the marks that its wrapper left."""
    return modified_ns(folder, ".command.begin"), modified_ns(folder, ".exitcode")


def figures_in(
    wrapper: Wrapper, end_ns: int | None, size_of: Callable[[str, int], int | None]
) -> dict[str, Any]:
    """Give a task's request, input size and usage as fields of its record. Only a traced run has usage."""
    text = as_script(small_content(os.path.join(wrapper.folder, ".command.trace"))) or ""
    said = {name: int(value) for name, value in re.findall(r"(?m)^(%?\w+)=(\d{1,18})$", text)}
    sizes = [size_of(source, end_ns) if end_ns else None for source in wrapper.staged.values()]
    running_s = said["realtime"] / 1000 if "realtime" in said else None
    peak_bytes = said.get("peak_rss", 0) * KIB or None  # It is 0 if the task ended before the first sample.
    return {
        **{f"requested_{name}": value for name, value in wrapper.request._asdict().items()},
        **{field: said.get(name) for name, field in _BYTES.items()},
        "duration_s": running_s,
        "cpu_s": said["%cpu"] / 1000 * running_s if running_s and "%cpu" in said else None,  # In thousandths.
        "peak_memory_bytes": peak_bytes,
        "peak_rss_bytes": peak_bytes,
        "input_bytes": sum(filter(None, sizes)) if sizes and None not in sizes else None,
        "container_image": wrapper.image,
    }


class InputSizes:
    """Gives the size of an input, unless it has gone or changed. Many tasks share one reference."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[int, int] | None] = {}

    def __call__(self, source: str, until_ns: int) -> int | None:
        if source not in self._known:
            paths = islice(Folders().entries_below(source), MOST_FILES) if os.path.isdir(source) else [source]
            try:
                found = [os.stat(path) for path in paths if not os.path.isdir(path)]
                latest_ns = max((each.st_mtime_ns for each in found), default=0)
                self._known[source] = sum(each.st_size for each in found), latest_ns
            except OSError:
                self._known[source] = None
        known = self._known[source]
        return known[0] if known and known[1] <= until_ns else None


def ended_the_run(attempt: Attempt, log: RunLog) -> bool:
    """True for the failure that the log reports in full. Older logs have only its exit status beside that."""
    has_failed = attempt.fault or (attempt.completed and attempt.completed.exit_code)
    return bool(has_failed) and attempt.name == log.failed_task and not attempt.decided


def remains_of(
    attempt: Attempt,
    wrapper: Wrapper | None,
    folder: str | None,
    log: RunLog,
    maker_of: Callable[[str], str | None],
) -> Remains:
    """Gather what a failed task has left. ``maker_of`` names the task in whose folder a path lies.

    Without its folder, the log's report has the script and stderr of the task that ended the run.
    """
    section: Callable[[str], str | None] = (
        log.error_section if ended_the_run(attempt, log) else lambda _: None
    )
    fault, done = attempt.fault, attempt.completed
    said = (fault and fault.message) or (done and done.error) or ""
    if attempt.was_refused and re.search("Failed to submit|Error submitting|requirement exceeds", said):
        return Remains(facts={attr.BATCH_REJECTION: section("Command output") or said})
    if wrapper:
        report_secrets(wrapper)
        remains = _in_folder(wrapper, maker_of)
    else:
        command = command_of(script, SCRIPT_FILE) if (script := section("Command executed")) else ()
        stderr = signed_by_shell(section("Command error") or "", command, SCRIPT_FILE)
        remains = Remains(command, stderr or None, evidence=[why_unread(folder)])
    exit_code = done and done.exit_code
    if fault and fault.exception in ("MissingFileException", "MissingValueException"):
        return remains._replace(missing_output=said)
    if limit := re.search(_TIME_LIMIT, f"{said} {done and done.error}"):
        return remains._replace(facts={attr.TOOL_TIME_LIMIT: parse_duration(limit[1])})
    own_words = [f"Nextflow says: {one_line(said, 600)}"] if said and not exit_code else []
    return remains._replace(facts={attr.JOB_EXIT_CODE: exit_code}, evidence=(*own_words, *remains.evidence))


def _in_folder(wrapper: Wrapper, maker_of: Callable[[str], str | None]) -> Remains:
    folder, command = wrapper.folder, wrapper.command
    launch, sources = wrapper.launch(folder), wrapper.staged
    inputs, makers = {}, {}
    for name, source in sources.items():
        place = os.path.join(folder, name)
        # With scratch, inputs were staged elsewhere. A copy is what the task had, whatever its source is now.
        is_copy = os.path.exists(place) and os.path.realpath(place).startswith(os.path.realpath(folder) + "/")
        inputs[place] = place if is_copy else source
        if maker := maker_of(source):
            makers[inputs[place]] = maker
    programs = re.findall(r":(/[^:]+)", wrapper.variables.get("PATH", ""))
    own = [*([] if "-c" in command else command[-1:]), *filter(None, [launch.stdin.path])]
    own += _helpers(wrapper.script, [path for path in programs if path.endswith("/bin")])
    start_ns, end_ns = times_in(folder)
    start_ns = start_ns or modified_ns(folder, ".command.run") or 0
    end_ns = end_ns or max(start_ns, modified_ns(folder, ".command.log") or 0) + NS_PER_S
    notes = []
    if wrapper.image and not launch.container:
        notes.append(f"It ran in the image {wrapper.image}, and a replay runs it outside.")
    if wrapper.setup and launch.container:
        notes.append("A replay leaves out what ran before its container, such as beforeScript and modules.")
    found = WorkFolder(
        folder, launch, start_ns, end_ns, inputs, own, makers, wrapper.variables, programs, notes=notes
    )
    log = stderr_in(os.path.join(folder, ".command.log"))
    stderr = stderr_in(os.path.join(folder, ".command.err"), command, SCRIPT_FILE)
    evidence = [f"Its work folder is {folder}"]
    if stderr is None and 0 < (exit_code_in(folder) or 0) < _SIGNALLED:
        command = ("bash", "-ec", wrapper.setup or ":")
        log = log and signed_by_shell(log, ("bash", "-c"), ".command.run")
        evidence.insert(0, "Its script never started: beforeScript, a module, Conda or staging failed first.")
    # A task that is killed in a scratch folder leaves only its wrapper's log.
    return Remains(command, log if stderr is None else stderr, found, log, evidence=evidence)


def _helpers(script: str, folders: Iterable[str]) -> list[str]:
    """List the files in the pipeline's bin folders that the script names, or that those name or import."""
    paths = [os.path.join(folder, name) for folder in folders for name in Folders().names_in(folder)]
    used, texts = [], [script]
    for text in texts:
        words = {
            *re.findall(r"[\w.+-]+", text),
            *(f"{name}.py" for name in re.findall(r"(?:import|from) (\w+)", text)),
        }
        for path in paths:
            if os.path.basename(path) in words and path not in used and os.path.isfile(path):
                used.append(path)
                texts.append(as_script(small_content(path)) or "")
    return used
