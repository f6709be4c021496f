"""Writes a plan as POSIX shell. A replay and a pack run the same text, so they cannot drift apart.

Rewriting cannot find every path, so the script keeps the command from writing outside the replay's folder.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from otel_wf.base.text import for_terminal
from otel_wf.incidents.manifest import Incident
from otel_wf.redaction import placeholder
from otel_wf.replay.plan import ReplayPlan
from otel_wf.replay.rewriting import ROOT
from otel_wf.shell.container_line import DAEMON_RUNTIMES
from otel_wf.shell.launch import Launch, Stream

ROOT_VARIABLE = "otel_wf_root"
START = 'otel_wf_start "$@"'
UNPROTECTED = "--unprotected"
# A script's argument where its caller has seen to the protection. The mirror's root follows it.
CONFINED = "--confined"
REFUSED_STATUS = 125
REFUSED_FILE = ".refused"  # The shell scripts leave it in the replay's folder when they refuse to run.
# What the job read through a pipe may be gigabytes of binary data.
STDOUT_FILE = "stdout.txt"
# Set by a caller that gives its own verdict. One that compares gets a mark before the command's stderr.
CALLER_VARIABLE, COMPARING, DEBUGGING = "otel_wf_caller", "comparing", "debugging"
COMMAND_STARTS = "\036"
_ROOT_USE = f'"${ROOT_VARIABLE}"'
_LACKS = "otel_wf_lacks"
_LAST_WORDS = """\
if [ -n "${{otel_wf_caller-}}" ]; then :
elif [ "$otel_wf_status" = 0 ] && [ -n "${{otel_wf_lacks-}}" ]; then
    printf '%s\\n' "Inconclusive: it exited 0, but the replay lacked $otel_wf_lacks." >&2
else
    printf 'It exited %s; the run had %s. This script does not compare their messages.%s\\n' \\
        "$otel_wf_status" {then} "${{otel_wf_lacks:+ The replay lacked $otel_wf_lacks.}}" >&2
fi"""
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_SECRET = rf"\[redacted:({_NAME})\]"


def quoted(text: str, *, secrets: bool = True) -> str:
    """Quote text as one shell word, in which only the root and redacted values are expanded."""
    pieces = re.split(_SECRET, text) if secrets else [text]
    pieces[1::2] = (f'"${{{name}-{placeholder(name)}}}"' for name in pieces[1::2])
    pieces[::2] = (_ROOT_USE.join(p and shlex.quote(p) for p in piece.split(ROOT)) for piece in pieces[::2])
    return "".join(pieces) or "''"


def mirrored(path: str) -> str:
    return quoted(ROOT + path, secrets=False)


def secret_names(launches: Sequence[Launch]) -> list[str]:
    """List the variables whose values were not recorded, and must come from the caller."""
    texts = (text for launch in launches for text in (*launch.argv, *launch.environment.values()))
    return sorted({name for text in texts for name in re.findall(_SECRET, text)})


def named_secrets(plan: ReplayPlan) -> list[str]:
    """List those of them that the command or its saved code names. Most others are just the job's shell's."""
    return sorted(plan.words.intersection(secret_names(plan.launches)))


def for_pasting(launches: Sequence[Launch], root: str) -> str:
    """Write the command as one line, with the replay's paths and without its environment."""
    stages = []
    for each in launches:
        # Who pastes it wants to see stderr, and what an engine caught in a file that has no name.
        stdout = Stream() if re.search(r"/#\d+$", each.stdout.path or "") else each.stdout
        redirections = _redirections(
            each._replace(stdout=stdout, stderr=Stream()), is_last=each is launches[-1]
        )
        stages.append(" ".join((*map(quoted, each.argv), *redirections)))
    line = f"cd {mirrored(launches[-1].cwd)} && " + " | ".join(stages).replace(" </dev/null", "")
    return line.replace(_ROOT_USE, root)


def lacking(what: str) -> str:
    """Return a line that notes something which the replay lacks, to be said after the command."""
    return f'export {_LACKS}="${{{_LACKS}:+${_LACKS}; }}"{shlex.quote(for_terminal(what))}'


def ending_of(incident: Incident) -> str:
    """Say in a word or two how the command ended in the run."""
    status = incident.exit_status
    if incident.is_hidden and not incident.signal:
        return f"a fault in {' or '.join(each.name for each in incident.suspects) or 'one of its programs'}"
    return incident.signal or (incident.cause if status is None else f"exit {status}")


def stderr_file(incident: Incident) -> str | None:
    """Give the file to which the whole command's stderr goes, if there is one."""
    last = incident.launches[-1]
    return incident.stderr_path or (last.stdout if last.stderr.kind == "stdout" else last.stderr).path


def protecting(plan: ReplayPlan, lines: Iterable[str], python: str = "python3") -> Iterator[str]:
    """Yield the head of a script in which ``START`` runs ``lines``. They must end the script."""
    incident, here = plan.incident, Path(__file__).parent
    yield from ("otel_wf_run() {", *lines, "}")
    settings = {
        "docker": "yes" if plan.runtimes & set(DAEMON_RUNTIMES) else "",
        "apptainer": "yes" if plan.runtimes - set(DAEMON_RUNTIMES) else "",
        "only_docker": "yes" if plan.runs_only_docker else "",
        "python": python,
        "landlock": (here / "landlock.py").read_text(),
        "wrapper": (here / "read_only_mounts.sh").read_text(),
    }
    yield from (f"otel_wf_{name}={shlex.quote(value)}" for name, value in settings.items())
    yield from _for_each("exposed", plan.exposed)
    files = (*incident.outputs, *(each.path for each in incident.inputs))
    values = (value for launch in incident.launches for value in launch.environment.values())
    in_variables = (part for value in values for part in value.split(":") if part.startswith("/"))
    yield from _for_each(
        "used", sorted({*plan.folders, *plan.exposed, *map(os.path.dirname, files), *in_variables})
    )
    yield (here / "protect.sh").read_text()


def _for_each(kind: str, paths: Iterable[str]) -> Iterator[str]:
    yield f"otel_wf_each_{kind}() {{"
    for path in paths:
        while kind == "exposed" and for_terminal(path) != path:  # It is printed.
            path = os.path.dirname(path)
        yield f'    "$1" {shlex.quote(path)}'
    yield from ("    :", "}")


def run_lines(plan: ReplayPlan, launches: Sequence[Launch]) -> Iterator[str]:
    """Yield the lines that run the launches as one pipe, and exit with the last one's status."""
    if names := named_secrets(plan):
        yield "otel_wf_unset="
        yield from (f'[ -n "${{{name}+set}}" ] || otel_wf_unset="$otel_wf_unset {name}"' for name in names)
        yield '[ -z "$otel_wf_unset" ] || echo "note: redacted, and not set here:$otel_wf_unset" >&2'
    for name in names:
        yield f'[ -n "${{{name}+set}}" ] || {lacking(f"the variable {name}")}'
    last = launches[-1]
    if last.stdout.kind == "pipe" and last.stderr.kind != "stdout":
        kept = f'"${ROOT_VARIABLE}/../{STDOUT_FILE}"'
        yield f'if [ -t 1 ]; then echo "note: its output goes to {STDOUT_FILE}" >&2; exec >{kept}; fi'
    yield f"""[ "${{{CALLER_VARIABLE}-}}" != {COMPARING} ] || printf '\\{ord(COMMAND_STARTS):03o}' >&2"""
    yield " | ".join("\n".join(_subshell(launch, is_last=launch is last)) for launch in launches)
    yield "otel_wf_status=$?"
    if log := stderr_file(plan.incident):
        yield f"[ ! -f {mirrored(log)} ] || tail -c 4000 {mirrored(log)} >&2"
    yield _LAST_WORDS.format(then=shlex.quote(for_terminal(ending_of(plan.incident))))
    yield 'exit "$otel_wf_status"'


def lines_within(launch: Launch, words: Sequence[str]) -> list[str]:
    """Give the lines that run ``words`` in a launch's folder and environment."""
    return [*_environment_lines(launch), "exec " + " ".join(map(quoted, words))]


def _environment_lines(launch: Launch) -> Iterator[str]:
    yield f"cd {mirrored(launch.cwd)} || exit"
    for name, value in sorted(launch.environment.items()):
        if name == "PATH":  # The caller's comes last, for a machine where the tools are elsewhere.
            yield f'export PATH="${{otel_wf_wrappers:+$otel_wf_wrappers:}}"{quoted(value)}:"$PATH"'
        elif re.fullmatch(_NAME, name) and value != placeholder(name):
            yield f"export {name}={quoted(value)}"


def _subshell(launch: Launch, *, is_last: bool) -> Iterator[str]:
    words = list(launch.argv)
    if launch.executable not in (None, words[0]):
        words = ["bash", "-c", 'exec -a "$0" "$@"', words[0], str(launch.executable), *words[1:]]
    # A shell cannot export names such as those of bash's functions.
    kept = {k: v for k, v in launch.environment.items() if not re.fullmatch(_SECRET, v)}
    if odd := [f"{k}={v}" for k, v in kept.items() if not re.fullmatch(_NAME, k)]:
        words = ["env", "--", *odd, *words]
    yield "("
    if launch.stdin.offset:
        yield f"    dd bs=1 skip={launch.stdin.offset} count=0 2>/dev/null"
    yield from (f"    {line}" for line in lines_within(launch, words))
    yield " ".join((")", *_redirections(launch, is_last=is_last)))


def _redirections(launch: Launch, *, is_last: bool) -> Iterator[str]:
    stdin, stdout, stderr = launch.stdin, launch.stdout, launch.stderr
    if stdin.kind != "previous":
        yield "<" + (mirrored(stdin.path) if stdin.path else "/dev/null")
    if is_last and stdout.path:
        yield (">>" if stdout.append else ">") + mirrored(stdout.path)
    elif is_last and stdout.kind == "null":
        yield ">/dev/null"
    if (stderr.kind == "stdout" and (stdout.path or not is_last)) or (
        stderr.path and stderr.path == stdout.path
    ):
        yield "2>&1"
    elif stderr.path:
        yield ("2>>" if stderr.append else "2>") + mirrored(stderr.path)
