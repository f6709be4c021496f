"""Reads the folder of a call that ran on a shared file system. Nothing in it is run."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from otel_wf.base.quiet_files import as_script, small_content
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


class CallFolder(NamedTuple):
    """Where a call ran. ``tail`` is the end of that path, which its name, shard and attempt decide."""

    path: str
    named: str  # As the metadata has it, which differs if it has been moved since.
    tail: str

    @property
    def execution(self) -> str:
        return os.path.join(self.path, "execution")

    def text(self, name: str) -> str | None:
        path = os.path.join(self.execution, name)
        text = None if os.path.islink(path) else as_script(small_content(path))
        return text and text.replace(self.named, self.path)

    def log(self, name: str) -> str | None:
        return stderr_in(os.path.join(self.execution, name))


def remains_in(call: CallFolder, image: str | None, maker_of: Callable[[str], str | None]) -> Remains | None:
    """Gather what a failed call has left, if the script in its folder shows that to be the call's."""
    script = _SCRIPT.match(call.text("script") or "")
    if script is None or not script[2].endswith(f"{call.tail}/execution"):
        return None
    shell, inside, body, stdin = script.groups()
    command = (shell, "-c", body.strip("\n"))
    line = _container(call, inside, image)
    if inside != call.execution and line is None:
        command = (shell, "-c", command[2].replace(os.path.dirname(inside), call.path))
    argv: tuple[str, ...] = (shell, "-c", f"exec < '{stdin}'\n{command[2]}") if stdin else command
    own = [os.path.join(call.execution, name) for name in Folders().names_in(call.execution)]
    own = [path for path in own if re.search(r"/write_\w+\.tmp$", path) and not os.path.islink(path)]
    if len(os.fsencode(argv[2])) > _LONGEST_ARGUMENT:
        argv = (shell, "-c", f'{shell} ./script; exit "$(cat rc)"')
        own.append(os.path.join(call.execution, "script"))
    if line:  # Bash would become its last program, and a container's first process ignores most signals.
        argv = running(line, *argv[:-1], argv[-1] + "\nexit").words()
    container = parse_container(argv, call.execution)[0] if line else None
    container = container and container._replace(command=command)
    launch = Launch(argv, call.execution, stdin=Stream("null"), container=container)
    top = os.path.join(call.path, "inputs")
    folders = [] if os.path.islink(top) else [os.path.join(top, name) for name in Folders().names_in(top)]
    inputs = {
        (path := os.path.join(each, name)): path for each in folders for name in Folders().names_in(each)
    }
    makers = {path: maker for path in inputs if (maker := maker_of(os.path.basename(path)))}
    start_ns = modified_ns(call.execution, "script") or 0
    end_ns = max(modified_ns(call.execution, name) or start_ns for name in ("rc", "stderr", "stdout"))
    notes = [f"It ran in the image {image}, and a replay runs it outside."] * (
        inside != call.execution and not line
    )
    found = WorkFolder(
        call.path, launch, start_ns, end_ns, inputs, own, makers, engines_files=_OWN_FILES, notes=notes
    )
    stderr = stderr_in(os.path.join(call.execution, "stderr"), command, "script")
    stderr = stderr and re.sub(_OUTER_REPORT, "", stderr)
    # A scheduler writes into stderr too, or into a file beside it.
    logs = [call.log(name) for name in Folders().names_in(call.execution) if name.startswith("stderr")]
    return Remains(
        command,
        call.log("stderr.background") if stderr is None else stderr,
        found,
        "\n".join(filter(None, logs)),
    )


def _container(call: CallFolder, inside: str, image: str | None) -> ContainerLine | None:
    """Take the container from the line that started it, or make one where a site's own script hides that."""
    submit = call.text("script.submit") or ""
    submit = re.sub(r"--wrap[ =]", "; sh -c ", submit)  # Slurm takes a script as an option's value.
    lines = (
        line
        for line in container_lines(("bash", "-c", submit))
        if any("/execution/script" in word for word in line.command)
    )
    line = next((line for line in lines if not re.search(r"[$`]", " ".join(line.words()))), None)
    if line is None:
        runtime = re.search(rf"\b({'|'.join(RUNTIMES)}) +(?:run|exec)\b", submit)
        if not (runtime and image and re.fullmatch(r"\w[\w.:/@-]*", image)):
            return None
        line = ContainerLine((runtime[1], "run"), (), image, ())
        line = line if line.is_docker else line._replace(image=f"docker://{image}")
        line = with_options(line, bind(line, Mount(call.path, os.path.dirname(inside))))
    return with_options(
        line, option("--workdir" if line.is_docker else "--pwd", inside), without=["--cidfile"]
    )
