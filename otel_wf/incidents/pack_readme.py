"""Writes a pack's README. That of a shrunk incident is a bug report, in Markdown."""

import os
import re
import shlex
from collections.abc import Collection, Iterator

from otel_wf.base.text import one_line
from otel_wf.base.units import format_size
from otel_wf.incidents.manifest import Incident
from otel_wf.incidents.shrunk import Shrunk, change_in
from otel_wf.redaction import Redactor
from otel_wf.shell.launch import Launch

PERSONAL_DATA = (
    "Even a few reads or variants are still a person's data, and can identify them. Headers, paths and "
    "messages may name the sample. Check that you may share them."
)
_MOST_STDERR_LINES = 30


def listing(incident: Incident, only_listed: Collection[str] = ()) -> Iterator[str]:
    for entry in incident.inputs:
        remark = " (changed by the command)" if entry.state == "changed" else ""
        if entry.stored is None:
            reason = "is only named inside another file" if entry.path in only_listed else entry.why_absent
            remark = f" (left out: it {reason})"
        yield f"{format_size(entry.size_bytes):>12}  {entry.stored or entry.path}{remark}"


def readme(incident: Incident) -> Iterator[str]:
    host = incident.host
    yield f"A failure in the step {incident.step} of the workflow {incident.workflow}, saved by otel-wf.\n"
    yield "Run it again with `sh replay.sh`, or `otel-wf replay . --gdb`. Either runs the command below."
    yield "The recorded environment is in replay.sh and manifest.json, with secrets redacted.\n"
    yield f"Cause: {incident.cause}" + (f" ({incident.signal})" if incident.signal else "")
    if incident.launches:
        yield "Command: " + " | ".join(shlex.join(launch.argv) for launch in incident.launches)
    yield from (f"Image: {each.container.image}" for each in incident.launches if each.container)
    for program in incident.suspects:
        checksum = f", SHA-256 {program.sha256}" if program.sha256 else ""
        yield f"Program: {program.path or program.name}{checksum}"
    yield "Host: " + ", ".join(filter(None, (host.name, host.platform, host.cpu_model)))
    yield from (f"Not saved, as it was a pipe: {stream}" for stream in incident.unsaved_streams)
    if incident.start_error:
        yield f"It could not start: {incident.start_error}"
    yield from incident.notes
    inputs = "\n".join(listing(incident))
    sections = {"Inputs": inputs, "End of stderr": incident.stderr_tail, "Exception": incident.exception}
    yield from (f"\n{title}:\n{text}" for title, text in sections.items() if text)


def bug_report(incident: Incident, shrunk: Shrunk) -> Iterator[str]:
    """Yield a text that can be pasted into a tracker. It quotes only inputs that the pack holds."""
    names = " or ".join(each.name for each in incident.suspects) or "The command"
    status = f" with exit status {incident.exit_status}" if incident.exit_status else ""
    ending = f"crashes with {incident.signal}" if incident.signal else f"fails{status}"
    yield f"<!-- Before you post this: {PERSONAL_DATA} -->\n"
    yield f"# {_code(names)} {ending} on a small input\n"
    yield f"- Version: {_code(shrunk.version) if shrunk.version else 'not known'}"
    yield from (f"- SHA-256 of {_code(p.name)}: {p.sha256}" for p in incident.suspects if p.sha256)
    yield from (f"- Image: {_code(each.container.image)}" for each in incident.launches if each.container)
    yield f"- System: {', '.join(filter(None, (incident.host.platform, incident.host.cpu_model)))}"
    command = " | ".join(map(_as_typed, incident.launches))
    messages = "\n".join((incident.stderr_tail or "").splitlines()[-_MOST_STDERR_LINES:])
    sections = {"Command": command, "Messages": messages, "Backtrace": shrunk.backtrace or ""}
    yield from (f"\n## {title}\n\n{_block(text)}" for title, text in sections.items() if text.strip())
    yield "\n## Inputs\n"
    least = (
        "No further record of those that were cut could go." if shrunk.minimal else "They may shrink further."
    )
    yield f"They were cut down with `otel-wf shrink`, keeping their headers. {least}"
    redactor = Redactor(os.environ)
    for entry in incident.inputs:
        each = shrunk.inputs.get(entry.path)
        change = change_in(each, entry.size_bytes) if each else format_size(entry.size_bytes)
        absent = "" if entry.stored else ", not in the pack"
        yield f"\n{_code(os.path.basename(entry.path))}: {change}{absent}"
        if each and entry.stored and each.after.excerpt:
            yield _block(redactor.text(each.after.excerpt))
    yield "\n## To reproduce it\n"
    yield "The pack has the files in `inputs/`, and the recorded environment with secrets redacted."
    yield _block(f"tar xzf PACK.tar.gz\nsh incident-{incident.id}/replay.sh")


def _as_typed(launch: Launch) -> str:
    files = (("<", launch.stdin.path), (">", launch.stdout.path))
    redirections = (f" {sign} {shlex.quote(path)}" for sign, path in files if path)
    return shlex.join(launch.words) + "".join(redirections)


def _block(text: str) -> str:
    """Quote lines so that Markdown shows them as they are, whatever they hold."""
    fence = "`" * max(3, _most_backticks(text) + 1)
    return f"{fence}\n{text}\n{fence}"


def _code(text: str) -> str:
    ticks, space = "`" * (_most_backticks(text) + 1), " " * ("`" in text)
    return f"{ticks}{space}{one_line(text)}{space}{ticks}"


def _most_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
