"""Replays under gdb."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from otel_wf.base.errors import UserError
from otel_wf.base.text import for_terminal
from otel_wf.incidents.manifest import Incident
from otel_wf.replay.layout import RUN_SCRIPT, Layout
from otel_wf.replay.plan import ReplayPlan
from otel_wf.replay.protection import CONFINED, REFUSED_STATUS
from otel_wf.replay.rewriting import ROOT
from otel_wf.replay.running import Frame, ReplayEnd, hand_over
from otel_wf.replay.script import CALLER_VARIABLE, DEBUGGING, environment_lines, quoted, run_lines
from otel_wf.shell.container_edits import bind, edit_containers, option, running, with_options
from otel_wf.shell.container_line import ContainerLine
from otel_wf.shell.launch import Launch, Mount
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
        raise UserError(
            f"--gdb needs a gdb with Python, on Linux. {command} said: {answer.stderr.strip()}"
        ) from error


def debug(
    gdb: Gdb, plan: ReplayPlan, launches: Sequence[Launch], layout: Layout, protection: Sequence[str]
) -> ReplayEnd:
    """Replay under gdb, which stays at its prompt on a terminal and otherwise prints the backtrace.

    Without a terminal all that gdb says goes to stdout, and stderr is the command's.
    """
    incident = plan.incident
    exchange = Path(layout.root + _EXCHANGE)
    exchange.mkdir()
    exchange.chmod(0o777)  # For a container's user.
    shutil.copyfile(_FOLLOW, exchange / _FOLLOW.name)
    interactive = sys.stdin.isatty() and sys.stdout.isatty()
    if launches[-1].container is None:
        options = [*([] if interactive else _logging(str(exchange))), *_follow(incident, str(exchange))]
        # gdb goes inside the protection, or it would follow every step of setting that up.
        run = ["/bin/sh", str(layout.folder / RUN_SCRIPT), CONFINED, layout.root]
        line = "exec " + shlex.join([gdb.command, "-q", *options, "--args", *run])
        _run_protected(plan, layout, "gdb.sh", [line], protection)
        _print_log(exchange)
    else:
        _debug_in_container(gdb, plan, launches, layout, interactive, protection)
    return _read_end(exchange / "result")


def _run_protected(
    plan: ReplayPlan, layout: Layout, name: str, lines: Iterable[str], protection: Sequence[str]
) -> None:
    script = layout.write_protected(name, plan, [f"export {CALLER_VARIABLE}={DEBUGGING}", *lines])
    status = hand_over(["/bin/sh", script, *protection])
    if status == REFUSED_STATUS and not Path(layout.root + _EXCHANGE, "result").exists():
        sys.exit(status)  # The script has said why.


def _logging(exchange: str) -> list[str]:
    settings = (f"file {exchange}/log", "redirect on", "enabled on")
    return ["-batch", *(word for each in settings for word in ("-ex", f"set logging {each}"))]


def _print_log(exchange: Path) -> None:
    if (exchange / "log").exists():
        print(for_terminal((exchange / "log").read_text(errors="replace")), flush=True)


def _follow(incident: Incident, exchange: str) -> list[str]:
    recorded = incident.signal if (incident.signal or "").isalnum() else ""
    return [
        *("-ex", f'set $otel_wf_result = "{exchange}/result"', "-ex", f'set $otel_wf_signal = "{recorded}"'),
        *("-x", f"{exchange}/{_FOLLOW.name}"),
    ]


def _read_end(path: Path) -> ReplayEnd:
    result = json.loads(path.read_bytes()) if path.exists() else {}
    if "status" not in result:
        raise UserError("gdb could not run the command; see its messages above. Is ptrace allowed here?")
    program = os.path.basename(result.get("program", "")) or None
    frames = [Frame(*each) for each in result.get("frames", ())]
    return ReplayEnd(result["status"], result.get("signal"), program, backtrace=frames)


def _debug_in_container(
    gdb: Gdb,
    plan: ReplayPlan,
    launches: Sequence[Launch],
    layout: Layout,
    interactive: bool,
    protection: Sequence[str],
) -> None:
    """Debug inside the command's container, with the host's gdb mounted in, since images rarely have one.

    The container's streams are the command's. So gdb logs to a file, and the prompt comes from a second
    container, on the core that the first has left.
    """
    exchange, last, incident = Path(layout.root + _EXCHANGE), launches[-1], plan.incident
    folders = {gdb.python_home, gdb.data_folder, *map(os.path.dirname, (gdb.executable, *gdb.libraries))}
    mounts = [Mount(f, _HOST + f, True) for f in folders if not is_within_any(f, folders - {f})]
    mounts.append(Mount(ROOT + _EXCHANGE, _INSIDE))
    (exchange / "gdb").write_text(_launcher(gdb))
    commands = ["unset environment PYTHONHOME", "unset environment GCONV_PATH"]
    commands += [f'set $otel_wf_core = "{_INSIDE}/core"'] if interactive else []
    settings = (word for each in commands for word in ("-ex", each))
    options = [*_logging(_INSIDE), *settings, *_follow(incident, _INSIDE)]
    equipped: list[ContainerLine] = []

    def under_gdb(line: ContainerLine) -> ContainerLine:
        command = ["/bin/sh", "-c", 'exec "$@"', "sh", *_whole_command(line)]
        line = with_options(line, *(bind(line, mount) for mount in mounts))
        equipped.append(line)
        return running(line, "/bin/sh", f"{_INSIDE}/gdb", *options, "--args", *command)

    debugged = last._replace(argv=edit_containers(last.argv, under_gdb))
    _run_protected(plan, layout, "gdb.sh", run_lines(plan, [*launches[:-1], debugged]), protection)
    _print_log(exchange)
    if (exchange / "core").exists():
        line = equipped[0]
        line = with_options(line, option("-it")) if line.is_docker else line
        program = json.loads((exchange / "result").read_bytes())["program"]
        words = running(line, "/bin/sh", f"{_INSIDE}/gdb", program, f"{_INSIDE}/core").words()
        lines = [*environment_lines(last), "exec " + " ".join(map(quoted, words))]
        _run_protected(plan, layout, "gdb-core.sh", lines, protection)


def _launcher(gdb: Gdb) -> str:
    loader = next((path for path in gdb.libraries if os.path.basename(path).startswith("ld-")), None)
    if loader is None:
        raise UserError(f"cannot take {gdb.command} into a container: it has no dynamic loader")
    search_path = ":".join(dict.fromkeys(_HOST + os.path.dirname(path) for path in gdb.libraries))
    words = [_HOST + loader, "--library-path", search_path, _HOST + gdb.executable, "-q", "-nx"]
    words += ["--data-directory", _HOST + gdb.data_folder, "-iex", "set auto-load off"]
    character_sets = _HOST + os.path.dirname(loader) + "/gconv"
    variables = f"PYTHONHOME={quoted(_HOST + gdb.python_home)} GCONV_PATH={quoted(character_sets)}"
    return f'export SHELL=/bin/sh {variables}\nexec {" ".join(map(quoted, words))} "$@"\n'


def _whole_command(line: ContainerLine) -> list[str]:
    """Return the container's command, with what the image puts before its arguments."""
    if not line.is_docker:
        return [*(["/.singularity.d/runscript"] if line.head[-1] == "run" else []), *line.command]
    if (entrypoint := line.value_of("--entrypoint")) is not None:
        return [*filter(None, [entrypoint]), *line.command]
    asking = [line.head[0], "image", "inspect", "--format", "{{json .Config}}", line.image]
    answer = subprocess.run(asking, capture_output=True, text=True)
    if answer.returncode:
        raise UserError(
            f"cannot inspect {line.image}: {answer.stderr.strip()}. Try `{line.runtime} pull` first."
        )
    config = json.loads(answer.stdout) or {}
    return [*(config.get("Entrypoint") or ()), *(line.command or config.get("Cmd") or ())]
