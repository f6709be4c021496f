"""Replays under gdb."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from otel_wf.base.errors import UserError
from otel_wf.base.text import for_terminal
from otel_wf.replay import script
from otel_wf.replay.layout import RUN_SCRIPT, Layout
from otel_wf.replay.rewriting import ROOT
from otel_wf.replay.running import Frame, ReplayEnd, hand_over
from otel_wf.shell.container_edits import (
    bind,
    container_lines,
    edit_containers,
    option,
    running,
    with_options,
)
from otel_wf.shell.container_line import ContainerLine
from otel_wf.shell.launch import Mount
from otel_wf.shell.named_paths import is_within_any

_FOLLOW = Path(__file__).with_name("follow_crash.gdb")
_EXCHANGE = "/.gdb"  # In the mirror: gdb's script, and what it leaves.
_HOST, _INSIDE = "/.otel-wf-host", "/.otel-wf-gdb"  # In a container.
_ASK = (
    "python import json, os, sys; print(json.dumps([os.readlink('/proc/self/exe'), sys.base_prefix, "
    "gdb.parameter('data-directory'), "
    "[line.split()[-1] for line in open('/proc/self/maps') if '.so' in line]]))"
)


class Gdb(NamedTuple):
    command: str
    executable: str
    python_home: str
    data_folder: str
    libraries: list[str]


def find_gdb() -> Gdb:
    command = shutil.which("gdb")
    if command is None:
        raise UserError("--gdb needs gdb on PATH. Install it, or load its module.")
    answer = subprocess.run([command, "-nx", "-batch", "-ex", _ASK], capture_output=True, text=True)
    try:
        return Gdb(command, *json.loads(answer.stdout.splitlines()[-1]))
    except (ValueError, IndexError) as error:
        said = answer.stderr.strip()
        raise UserError(f"--gdb needs a gdb with Python, on Linux. {command} said: {said}") from error


def debug(gdb: Gdb, layout: Layout) -> ReplayEnd:
    """Replay under gdb, which stays at its prompt on a terminal and otherwise prints the backtrace.

    Without a terminal all that gdb says goes to stdout, and stderr is the command's.
    """
    exchange = Path(layout.root + _EXCHANGE)
    exchange.mkdir()
    exchange.chmod(0o777)  # For a container's user.
    shutil.copyfile(_FOLLOW, exchange / _FOLLOW.name)
    interactive = sys.stdin.isatty() and sys.stdout.isatty()
    if layout.plan.launches[-1].container is None:
        # gdb goes inside the protection, or it would follow every step of setting that up.
        run = ["/bin/sh", str(layout.folder / RUN_SCRIPT), script.CONFINED, layout.root]
        options = _options(layout, str(exchange), batch=not interactive)
        _run(layout, ["exec " + shlex.join([gdb.command, "-q", *options, "--args", *run])])
    else:
        _debug_in_container(gdb, layout, interactive)
    if not (result := _result(layout)) and (layout.folder / script.REFUSED_FILE).exists():
        return ReplayEnd(script.REFUSED_STATUS, None, was_run=False)
    if "status" not in result:
        raise UserError("gdb could not run the command; see its messages above. Is ptrace allowed here?")
    program = os.path.basename(result.get("program", "")) or None
    frames = [Frame(*each) for each in result.get("frames", ())]
    return ReplayEnd(result["status"], result.get("signal"), program, backtrace=frames)


def _options(layout: Layout, exchange: str, *commands: str, batch: bool) -> list[str]:
    """Give the options with which gdb runs ``commands``, and then follows the command to its crash."""
    signal = layout.plan.incident.signal or ""
    logging = [f"set logging {each}" for each in (f"file {exchange}/log", "redirect on", "enabled on")]
    variables = {"result": f"{exchange}/result", "signal": signal if signal.isalnum() else ""}
    setting = (f'set $otel_wf_{name} = "{value}"' for name, value in variables.items())
    options = (word for each in (*logging * batch, *commands, *setting) for word in ("-ex", each))
    return [*["-batch"] * batch, *options, "-x", f"{exchange}/{_FOLLOW.name}"]


def _run(layout: Layout, lines: Iterable[str]) -> None:
    """Run lines that start gdb, and print what it has logged."""
    debugging = f"export {script.CALLER_VARIABLE}={script.DEBUGGING}"
    hand_over(layout.write_protected("gdb.sh", [debugging, *lines]))
    if (log := Path(layout.root + _EXCHANGE, "log")).exists():
        print(for_terminal(log.read_text(errors="replace")), flush=True)


def _result(layout: Layout) -> Any:
    path = Path(layout.root + _EXCHANGE, "result")
    return json.loads(path.read_bytes()) if path.exists() else {}


def _debug_in_container(gdb: Gdb, layout: Layout, interactive: bool) -> None:
    """Debug inside the command's container, with the host's gdb mounted in, since images rarely have one.

    The container's streams are the command's. So gdb logs to a file, and the prompt comes from a second
    container, on the core that the first has left.
    """
    exchange, (*earlier, last) = Path(layout.root + _EXCHANGE), layout.plan.launches
    folders = {gdb.python_home, gdb.data_folder, *map(os.path.dirname, (gdb.executable, *gdb.libraries))}
    mounts = [Mount(f, _HOST + f, True) for f in folders if not is_within_any(f, folders - {f})]
    mounts.append(Mount(ROOT + _EXCHANGE, _INSIDE))
    (exchange / "gdb").write_text(_launcher(gdb))
    commands = ["unset environment PYTHONHOME", "unset environment GCONV_PATH"]
    commands += [f'set $otel_wf_core = "{_INSIDE}/core"'] if interactive else []
    options = _options(layout, _INSIDE, *commands, batch=True)

    def gdb_in(line: ContainerLine, *arguments: str) -> ContainerLine:
        line = with_options(line, *(bind(line, mount) for mount in mounts))
        return running(line, "/bin/sh", f"{_INSIDE}/gdb", *arguments)

    def under_gdb(line: ContainerLine) -> ContainerLine:
        return gdb_in(line, *options, "--args", "/bin/sh", "-c", 'exec "$@"', "sh", *_whole_command(line))

    debugged = last._replace(argv=edit_containers(last.argv, under_gdb))
    _run(layout, script.run_lines(layout.plan, [*earlier, debugged]))
    if (exchange / "core").exists():
        line = gdb_in(container_lines(last.argv)[0], _result(layout)["program"], f"{_INSIDE}/core")
        line = with_options(line, option("-it")) if line.is_docker else line
        hand_over(layout.write_protected("gdb-core.sh", script.lines_within(last, line.words())))


def _launcher(gdb: Gdb) -> str:
    loader = next((path for path in gdb.libraries if os.path.basename(path).startswith("ld-")), None)
    if loader is None:
        raise UserError(f"cannot take {gdb.command} into a container: it has no dynamic loader")
    search_path = ":".join(dict.fromkeys(_HOST + os.path.dirname(path) for path in gdb.libraries))
    words = [_HOST + loader, "--library-path", search_path, _HOST + gdb.executable, "-q", "-nx"]
    words += ["--data-directory", _HOST + gdb.data_folder, "-iex", "set auto-load off"]
    character_sets = _HOST + os.path.dirname(loader) + "/gconv"
    variables = shlex.join((f"PYTHONHOME={_HOST}{gdb.python_home}", f"GCONV_PATH={character_sets}"))
    return f'export SHELL=/bin/sh {variables}\nexec {shlex.join(words)} "$@"\n'


def _whole_command(line: ContainerLine) -> list[str]:
    """Return the container's command, with what the image puts before its arguments."""
    if not line.is_docker:
        return [*(["/.singularity.d/runscript"] if line.head[-1] == "run" else []), *line.command]
    if (entrypoint := line.value_of("--entrypoint")) is not None:
        return [*filter(None, [entrypoint]), *line.command]
    asking = [line.head[0], "image", "inspect", "--format", "{{json .Config}}", line.image]
    answer = subprocess.run(asking, capture_output=True, text=True)
    if answer.returncode:
        why = answer.stderr.strip()
        raise UserError(f"cannot inspect {line.image}: {why}. Try `{line.runtime} pull` first.")
    config = json.loads(answer.stdout) or {}
    return [*(config.get("Entrypoint") or ()), *(line.command or config.get("Cmd") or ())]
