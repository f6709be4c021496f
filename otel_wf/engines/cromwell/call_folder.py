"""Reads the folder of a call that ran on a shared file system. Nothing in it is run."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from otel_wf.base.quiet_files import as_script, small_content
from otel_wf.engines.cromwell.calls import Attempt
from otel_wf.importing.work_folders import Remains, WorkFolder, modified_ns, stderr_in
from otel_wf.shell.container_edits import bind, container_lines, option, running, with_options
from otel_wf.shell.container_line import RUNTIMES, ContainerLine, parse_container
from otel_wf.shell.launch import Launch, Mount, Stream
from otel_wf.worker.related_files import Folders

# The task's own command stands in the last subshell whose output goes to Cromwell's two pipes.
_SCRIPT = re.compile(
    r"""#!(\S+)\n.*\ntee [^\n]*>&2 &\n\(\ncd ([^\n]+)\n(.*)\n\) (?:< '([^\n]*)')? ?> "\$out\w*" 2> "\$err""",
    re.DOTALL,
)
# When that subshell dies, bash quotes all of it, which says nothing of the program.
_OUTER_REPORT = r'(?m)^[^\n]*: line \d+: +\d+ [^\n]*\( cd (?s:.*?)2> "\$err\w*"\n?'
_OWN_FILES = r"(?:script|stdout|stderr|rc)(?:\.\w+)?|docker_cid|write_\w+\.tmp|(?:tmp\.|glob-)\w+[./].*"
_LONGEST_ARGUMENT = 100_000  # Linux refuses one of 128 KiB.


def folder_of(attempt: Attempt, home: Path) -> str | None:
    """Find a call's folder where the metadata has it, or in the metadata's ``home`` if both were moved."""
    named = attempt.call.call_root or ""
    if not (os.path.isabs(named) and os.path.normpath(named) == named and named.endswith("/" + attempt.tail)):
        return None
    _, top, below = named.partition("/cromwell-executions/")
    return next(filter(os.path.isdir, (named, f"{home}{top}{below}" if top else named)), None)


def remains_in(
    folder: str, attempt: Attempt, image: str | None, maker_of: Callable[[str], str | None]
) -> Remains | None:
    """Gather what a failed call has left, if the script in its folder shows that to be the call's."""
    execution = f"{folder}/execution"

    def text_of(name: str) -> str:
        text = None if os.path.islink(path := f"{execution}/{name}") else as_script(small_content(path))
        return (text or "").replace(attempt.call.call_root or folder, folder)

    script = _SCRIPT.match(text_of("script"))
    if script is None or not script[2].endswith(f"{attempt.tail}/execution"):
        return None
    shell, inside, body, stdin = script.groups()
    line = _container(text_of("script.submit"), folder, inside, image)
    command = (shell, "-c", (body if line else body.replace(os.path.dirname(inside), folder)).strip("\n"))
    argv: tuple[str, ...] = (shell, "-c", f"exec < '{stdin}'\n{command[2]}") if stdin else command
    written = (path for path in _paths_in(execution) if re.search(r"/write_\w+\.tmp$", path))
    own = [path for path in written if not os.path.islink(path)]
    if len(os.fsencode(argv[2])) > _LONGEST_ARGUMENT:
        argv, own = (shell, "-c", f'{shell} ./script; exit "$(cat rc)"'), [*own, f"{execution}/script"]
    if line:  # Bash would become its last program, and a container's first process ignores most signals.
        argv = running(line, *argv[:-1], argv[-1] + "\nexit").words()
    container = parse_container(argv, execution)[0] if line else None
    container = container and container._replace(command=command)
    launch = Launch(argv, execution, stdin=Stream("null"), container=container)
    staged = [] if os.path.islink(top := f"{folder}/inputs") else _paths_in(top)
    inputs = {path: path for each in staged for path in _paths_in(each)}
    makers = {path: maker for path in inputs if (maker := maker_of(os.path.basename(path)))}
    start_ns = modified_ns(execution, "script") or 0
    end_ns = max(modified_ns(execution, name) or start_ns for name in ("rc", "stderr", "stdout"))
    image = image if inside != execution else None  # A backend may ignore a task's image.
    found = WorkFolder(folder, launch, start_ns, end_ns, inputs, own, makers, image, engines_files=_OWN_FILES)
    said = stderr_in(f"{execution}/stderr", command, "script")
    stderr = stderr_in(f"{execution}/stderr.background") if said is None else re.sub(_OUTER_REPORT, "", said)
    # A scheduler writes into stderr too, or into a file beside it.
    logs = (stderr_in(path) for path in _paths_in(execution) if path.startswith(f"{execution}/stderr"))
    return Remains(command, stderr, found, "\n".join(filter(None, logs)))


def _paths_in(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in Folders().names_in(folder)]


def _container(submit: str, folder: str, inside: str, image: str | None) -> ContainerLine | None:
    """Take the container from the line that started it, or make one where a site's own script hides that."""
    submit = re.sub(r"--wrap[ =]", "; sh -c ", submit)  # Slurm takes a script as an option's value.
    lines = container_lines(("bash", "-c", submit))
    its_own = (line for line in lines if "/execution/script" in " ".join(line.command))
    line = next((line for line in its_own if not re.search(r"[$`]", " ".join(line.words()))), None)
    if line is None:
        runtime = re.search(rf"\b({'|'.join(RUNTIMES)}) +(?:run|exec)\b", submit)
        if not (runtime and image and re.fullmatch(r"\w[\w.:/@-]*", image)):
            return None
        line = ContainerLine((runtime[1], "run"), (), image, ())
        line = line if line.is_docker else line._replace(image=f"docker://{image}")
        line = with_options(line, bind(line, Mount(folder, os.path.dirname(inside))))
    workdir = option("--workdir" if line.is_docker else "--pwd", inside)
    return with_options(line, workdir, without=["--cidfile"])
