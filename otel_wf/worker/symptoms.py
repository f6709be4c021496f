"""Looks at the files around a failure, for the facts from which ``resolve`` tells its cause."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping

from otel_wf.base.quiet_files import TAIL_BYTES, as_script, file_tail, open_quietly, small_content, tail_text
from otel_wf.base.units import format_size
from otel_wf.conventions import attributes as attr, journal_only
from otel_wf.diagnosis.culprit import culprit_of, with_culprit
from otel_wf.diagnosis.exit_status import NOT_FOUND, NOT_RUNNABLE, relayed_signal
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.stderr import faults_in
from otel_wf.recording.span import Span, Value
from otel_wf.redaction import Redactor
from otel_wf.redaction.files import is_credential_file, learn_from_file
from otel_wf.shell import command_line
from otel_wf.shell.command_line import program_name
from otel_wf.shell.container_line import host_path
from otel_wf.shell.followed_paths import follow_paths
from otel_wf.shell.grammar import Redirection
from otel_wf.shell.launch import Container, Launch
from otel_wf.shell.named_paths import is_within, named_paths
from otel_wf.worker.bad_inputs import bad_input_facts, empty_inputs, given_files
from otel_wf.worker.command import MOST_LOGS
from otel_wf.worker.failed_command import FailedCommand, Kept, Log, TaskInputs
from otel_wf.worker.lost_stages import stage_facts
from otel_wf.worker.programs import JVM_VARIABLES
from otel_wf.worker.watchdog import looked_up, step


def examined(failed: FailedCommand, redactor: Redactor, kept: Mapping[str, Kept]) -> FailedCommand:
    """Complete the record with its whole stderr and its culprit, and put the facts on its span."""
    launch, named = failed.launch, named_paths(failed.launch)
    _learn_secrets(redactor, named, kept)
    logs = [log._replace(text=log.text and redactor.text(log.text)) for log in _logs_of(failed)]
    stderr = _joined(logs)
    is_in_stdout = "2>&1" in " ".join(launch.words) and not any(log.path for log in logs)
    is_seen = not (stderr.is_shared or is_in_stdout) and all(log.text is not None for log in logs)
    stage_logs = [f"{log.program}\n{log.text}" for log in logs if log.program and log.text]
    failed = failed._replace(stderr=stderr)
    told = {
        attr.STDERR_TAIL: (stderr.text or "")[-TAIL_BYTES:] or None,
        journal_only.STAGE_LOGS: stage_logs or None,
        journal_only.STDERR_SEEN: is_seen,
        journal_only.STDERR_SHARED: stderr.is_shared or None,
    }
    failed = failed.with_attributes(
        {**told, **stage_facts(failed, redactor), **_launch_facts(failed, redactor)}
    )
    culprit = culprit_of(facts := Facts.of(failed.span.attributes))
    facts = with_culprit(facts, culprit)
    places = [launch.cwd, launch.stdout.path, launch.environment.get("TMPDIR"), *named]
    found = {
        attr.HOST_CPU: failed.task.text(attr.HOST_CPU) if culprit.signal == "SIGILL" else None,
        attr.FILE_SYSTEM: _full_file_system(facts, places),
        **_path_facts(facts, failed.inputs, launch.container, named, redactor),
    }
    if empty := empty_inputs(failed, named):
        found.update(bad_input_facts(facts, failed.inputs, empty, (), redactor))
    return failed.with_attributes(found)._replace(culprit=culprit, said=facts.said)


def with_input_faults(failed: FailedCommand, redactor: Redactor) -> FailedCommand:
    """Open a command's inputs, and put what is wrong with them on its span.

    This is only for a failure that counts. A look at a dead mount would block the job's own later ones.
    """
    named, facts = named_paths(failed.launch), with_culprit(Facts.of(failed.span.attributes), failed.culprit)
    empty, given = empty_inputs(failed, named), given_files(failed, named)
    return failed.with_attributes(bad_input_facts(facts, failed.inputs, empty, given, redactor))


def examined_task(span: Span, inputs: TaskInputs, redactor: Redactor) -> Span:
    """Put the facts on the span of a task whose exception is about no command."""
    facts = with_culprit(Facts.of(span.attributes))
    paths = {read.path or read.file_id: read.size_bytes for read in inputs.reads}
    empty = [*(path for path in paths if paths[path] == 0), *inputs.staged_empty]
    found = bad_input_facts(facts, inputs, empty, [*paths, *inputs.staged], redactor)
    found.update(_path_facts(facts, inputs, None, [], redactor))
    return span.with_attributes({**found, attr.FILE_SYSTEM: _full_file_system(facts, [inputs.scratch])})


def _path_facts(
    facts: Facts, inputs: TaskInputs, container: Container | None, named: list[str], redactor: Redactor
) -> dict[str, Value | None]:
    text = f"{facts.stderr} {facts.exception_message} {facts.missing_output}"
    paths = looked_up(lambda: list(_user_paths(text, inputs, container, named))) if "/" in text else None
    return {journal_only.USER_PATHS: list(map(redactor.text, paths or ())) or None}


def _user_paths(
    text: str, inputs: TaskInputs, container: Container | None, named: list[str]
) -> Iterator[str]:
    """Yield each staged or mounted path that the text holds, a tab, and what the user would call it."""
    staged = (*named, *(read.path for read in inputs.reads if read.path)) if inputs.scratch else ()
    places = {path: path for path in staged if path in text and os.path.isfile(path)}
    places.update({each.target.rstrip("/"): each.source for each in (container.mounts if container else ())})
    for seen, place in places.items():
        if seen and seen in text:
            origin = inputs.origin_of(place)
            is_gone = not os.path.isabs(origin) or (
                inputs.scratch and is_within(origin, os.path.realpath(inputs.scratch))
            )
            if not is_gone and origin != seen:
                yield f"{seen}\t{origin}"
            elif is_gone and seen != place and seen != "/tmp":
                yield f"{seen}\t…" + ("" if os.path.isdir(place) else f"/{os.path.basename(seen)}")


def _launch_facts(failed: FailedCommand, redactor: Redactor) -> dict[str, Value | None]:
    launch, error, status = failed.launch, failed.start_error, failed.returncode
    limit_s = failed.tool.time_limit_s if failed.tool else None
    seen = [f"{stage.integer(attr.PID)} {stage.texts(attr.COMMAND_ARGS)[0]}" for stage in failed.stages]
    heap = " ".join(launch.environment.get(name, "") for name in (*JVM_VARIABLES, "NODE_OPTIONS"))
    is_not_found = (error or status == NOT_FOUND) and not launch.container
    word = fault = None
    if (error or status in (NOT_FOUND, NOT_RUNNABLE)) and not launch.container:
        word, fault = looked_up(lambda: _program_fault(failed)) or (None, None)
    tmpdir = None if launch.container else launch.environment.get("TMPDIR")
    is_absent = tmpdir and looked_up(lambda: not os.path.isdir(os.path.join(launch.cwd, tmpdir)))
    return {
        journal_only.ABSENT_TMPDIR: redactor.text(tmpdir) if tmpdir and is_absent else None,
        attr.EXCEPTION_TYPE: error.type if error else None,
        attr.EXCEPTION_MESSAGE: redactor.text(error.message) if error else None,
        attr.TOOL_TIME_LIMIT: limit_s if limit_s and (failed.span.duration_s or 0) >= limit_s else None,
        attr.REQUEST_MEMORY: failed.task.integer(attr.REQUEST_MEMORY),
        attr.SEARCH_PATH: launch.search_path if is_not_found else None,
        journal_only.INTERRUPTED: failed.interrupted_by is not None or None,
        journal_only.LAUNCHER: redactor.text(launch.executable or launch.argv[0]),
        journal_only.RELAYS_SIGNALS: bool(relayed_signal(status) and (seen or _runs_others(launch))),
        journal_only.PROGRAMS_SEEN: seen,
        journal_only.HEAP_OPTIONS: " ".join(re.findall(r"-Xmx\w+|--max.old.space.size=\d+", heap)) or None,
        journal_only.FAULTY_PROGRAM: word and redactor.text(word),
        journal_only.PROGRAM_FAULT: fault and redactor.text(fault),
    }


def _program_fault(failed: FailedCommand) -> tuple[str, str] | None:
    """Find why a file that is there could not be started. Give its word in the command, and a sentence."""
    launch, said = failed.launch, failed.stderr.text
    words = (
        [launch.executable or launch.argv[0]] if failed.start_error else command_line.programs(launch.argv)
    )
    followed = sorted(follow_paths(launch, lambda *_: None).programs)  # After each cd.
    for word in words:
        step()
        reached = (each for each in followed if each.endswith(os.path.normpath("/" + word)))
        given = next(reached, os.path.join(launch.cwd, word))
        path = given if "/" in word else shutil.which(word, os.F_OK, launch.search_path)
        is_named = bool(failed.start_error) or not said or word in said
        if path and os.path.isfile(path) and (fault := _fault_of(path, launch.search_path, is_named)):
            return word, f"{word} {fault}"
    return None


def _fault_of(path: str, search_path: str, is_named: bool) -> str | None:
    if not os.access(path, os.X_OK):
        fault = "may not be executed: it lacks the permission, or its disk is mounted noexec."
        return fault if is_named else None
    if not os.access(path, os.R_OK):
        return None
    with open_quietly(path) as file:
        first = os.fsdecode(file.readline(256))
    if not first.startswith("#!") or not (words := first[2:].split()):
        return None
    if first.endswith("\r\n"):
        return "has Windows line ends, so its first line names no interpreter that exists."
    names = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
    interpreter = names[0] if os.path.basename(words[0]) == "env" and names else words[0]
    is_there = shutil.which(interpreter, path=search_path)
    return None if is_there else f"names the interpreter {interpreter}, which is not there."


def _joined(logs: list[Log]) -> Log:
    """Make one log of several. Its text is empty only if all of them are known to be."""
    written = [log for log in logs if log.text]
    text = "".join(str(log.text).removesuffix("\n") + "\n" for log in written)
    is_known = text or all(log.text is not None for log in logs)
    path = next((log.path for log in reversed(written) if log.path), None)
    return Log(text if is_known else None, path, is_shared=any(log.is_shared for log in logs))


def _learn_secrets(redactor: Redactor, named: list[str], kept: Mapping[str, Kept]) -> None:
    """A tool may repeat what it has read, and may have been given the same value as an argument."""
    contents = {path: each.data for path, each in kept.items()}
    if elsewhere := [path for path in named if path not in kept and is_credential_file(path)]:
        contents.update(looked_up(lambda: {path: small_content(path) for path in elsewhere}) or {})
    for path, content in contents.items():
        learn_from_file(redactor, path, content or b"")


def _runs_others(launch: Launch) -> bool:
    if launch.container or command_line.runs_others(launch.argv):
        return True
    word = launch.argv[0]
    path = shutil.which(os.path.join(launch.cwd, word) if "/" in word else word, path=launch.search_path)
    return bool(path and re.match(rb"#!.*sh\b", small_content(path) or b""))


def _full_file_system(facts: Facts, places: Iterable[str | None]) -> str | None:
    """If it says that a disk is full, find that among the ``places`` where it may have been writing."""
    said = f"{facts.stderr} {facts.exception_message}"
    if "No space left" not in said and "quota exceeded" not in said:
        return None
    places = (*places, *(word.strip("'\":,") for word in said.split()))
    disks = looked_up(lambda: [_disk_of(place) for place in places if place and place.startswith("/")])
    free_bytes, mount = min(filter(None, disks or ()), key=lambda disk: disk[0], default=(0, None))
    return mount and f"{mount} ({format_size(free_bytes)} free)"


def _disk_of(place: str) -> tuple[int, str] | None:
    """Give the free bytes and the mount point of the file system that holds a path, if that has a size."""
    mount = os.path.realpath(place)
    while not os.path.ismount(mount):
        mount = os.path.dirname(mount)
    return (usage.free, mount) if (usage := shutil.disk_usage(mount)).total else None


def _logs_of(failed: FailedCommand) -> list[Log]:
    """List the command's logs. Those that state a fault come last, since a failure is read from the end."""
    launch, files = failed.launch, None
    is_redirected = re.search(r">|\|&|\.sh\b", " ".join((*launch.argv, *launch.words)))
    if is_redirected or (failed.tool and failed.tool.logs):
        files = looked_up(lambda: list(_file_logs(failed)))
    logs = [_own_part(failed, log) if log.is_shared else log for log in (failed.stderr, *(files or ()))]
    writers = {log.program for log in files or ()}
    if None in writers or writers >= set(map(program_name, command_line.programs(launch.words))):
        logs = [log for log in logs if log.path or log.text]  # The programs had no use for the stream.

    def rank(log: Log) -> int:
        return (2 + (log.path is None)) if faults_in(log.text).statements else int(log.path is not None)

    return sorted(logs, key=rank) if files else logs


def _file_logs(failed: FailedCommand) -> Iterator[Log]:
    tool, start = failed.tool, failed.start
    own = {*tool.logs, *tool.outputs} if tool else set()
    places = dict(_redirections(failed.launch))
    declared = [path for path in (tool.logs if tool else ()) if path not in places]
    for path, redirection in list(places.items())[-MOST_LOGS:]:
        step()
        if path.startswith("/dev/"):
            yield from [Log(None, path)] if path == "/dev/null" else []
        elif start.was_written(path):
            is_common = ">>" in redirection.operator and path not in own
            is_appended = is_common and start.existed(path)
            before = start.files.get(path) if is_appended else None
            is_shared = (is_appended and not before) or (is_common and failed.has_neighbours)
            program = redirection.program and program_name(redirection.program)
            yield Log(_text_in(path, before.size_bytes if before else 0), path, program, is_shared)
    for path in declared[:MOST_LOGS]:  # It may hold stdout, or be written by the tool itself.
        step()
        text = _text_in(path, 0) if start.was_written(path) else None
        if text and (not places or faults_in(text).statements):
            yield Log(text, path)


def _redirections(launch: Launch) -> Iterator[tuple[str, Redirection]]:
    def script_in(path: str, word: str) -> str | None:
        step()
        return as_script(small_content(path))

    container = launch.container
    inside = Launch(container.command, container.workdir or "/") if container and container.command else None
    for each in filter(None, (launch, inside)):
        for path, redirection in follow_paths(each, script_in).logs.items():
            if place := host_path(path, container) if container and each is inside else path:
                yield place, redirection


def _text_in(path: str, offset: int) -> str | None:
    tail = file_tail(path, offset)
    return None if tail is None or b"\0" in tail else tail_text(tail)


def _own_part(failed: FailedCommand, log: Log) -> Log:
    """Keep the lines that name a file which only this task has, or that its own script prints."""
    text = " ".join(failed.launch.argv)

    def is_own(line: str) -> bool:
        is_echoed = any(f"echo {quote}{line}{quote}" in text for quote in "'\"")
        return is_echoed or any(_names(line, word) for word in failed.inputs.own_words)

    return log._replace(text="\n".join(filter(is_own, (log.text or "").splitlines())))


def _names(line: str, word: str) -> bool:
    is_listing = re.match(r"\s+\w+: ", line)  # As an engine lists each job's files.
    return not is_listing and bool(
        re.search(r"[./]", word) and re.search(rf"(?<![\w.-]){re.escape(word)}(?![\w-])", line)
    )
