"""Writes the script with which a pack replays itself, with nothing but a shell."""

import os
import shlex
import time
from collections.abc import Iterator

from otel_wf.base.text import for_terminal
from otel_wf.base.units import NS_PER_S
from otel_wf.incidents.manifest import InputFile
from otel_wf.replay.plan import LACKED_STDIN, ReplayPlan
from otel_wf.replay.rewriting import PLAIN_CHARACTERS
from otel_wf.replay.script import ROOT_VARIABLE, START, lacking, mirrored, protecting, quoted, run_lines

_HEAD = """\
#!/bin/sh
# Runs the failed command again, on copies of its inputs in a new folder. README.txt says what failed."""
_PROLOGUE = f"""\
set -e
otel_wf_pack=$(CDPATH= cd -- "$(dirname -- "$0")" && pwd)
otel_wf_folder=$(mktemp -d "$PWD/replay.XXXXXX")
echo "Replaying in $otel_wf_folder" >&2
{ROOT_VARIABLE}=$otel_wf_folder/root
mkdir "${ROOT_VARIABLE}"
case ${ROOT_VARIABLE} in *[!{PLAIN_CHARACTERS}]*)
    # The path goes into shell strings and mounts, so it must need no quoting.
    otel_wf_link=$(mktemp -d /tmp/otel-wf-XXXXXX)/root
    ln -s "${ROOT_VARIABLE}" "$otel_wf_link"
    trap 'rm "$otel_wf_link" && rmdir "${{otel_wf_link%/root}}"' EXIT
    {ROOT_VARIABLE}=$otel_wf_link
esac"""


def pack_script(plan: ReplayPlan) -> Iterator[str]:
    yield _HEAD
    if plan.launches:
        yield from protecting(plan, run_lines(plan, plan.launches))
    yield _PROLOGUE
    for what in plan.lacks:
        if what != LACKED_STDIN:
            yield f"printf '%s\\n' {shlex.quote(for_terminal(f'note: the replay lacks {what}'))} >&2"
        yield lacking(what)
    yield from (f"mkdir -p {'-m 777 ' if plan.runtimes else ''}{mirrored(path)}" for path in plan.folders)
    yield f'ln -s {shlex.quote("root" + plan.workdir)} "$otel_wf_folder/work"'
    for entry in plan.incident.inputs:
        yield from _placing(entry, plan)
    for path in plan.installed:
        here, place = shlex.quote(path), mirrored(path)
        yield f"[ ! -e {here} ] || {{ mkdir -p {mirrored(os.path.dirname(path))} && ln -s {here} {place}; }}"
    yield "set +e"
    yield from (f"chmod 555 {mirrored(path)}" for path in plan.read_only_folders)
    if plan.launches:
        yield f"({START})"  # In a subshell, so that the trap stays.
    else:
        yield "echo 'The job failed in its own code, so there is no command. Its inputs are in work/.' >&2"


def _placing(entry: InputFile, plan: ReplayPlan) -> Iterator[str]:
    place, lack = mirrored(entry.path), lacking(f"the original {entry.path}")
    if entry.state == "changed":
        yield lack
    if entry.stored is None:
        supplied, here = '"$otel_wf_pack"/' + shlex.quote("supplied" + entry.path), shlex.quote(entry.path)
        absent = shlex.quote(for_terminal(f"note: not in the pack; put a copy at supplied{entry.path}"))
        yield f"if [ -f {supplied} ]; then cp {supplied} {place}"
        yield f"elif [ -f {here} ]; then cp {here} {place}"
        if entry.size_bytes is not None:
            yield f"    [ $(wc -c <{place}) -eq {entry.size_bytes} ] || {lack}"
        yield f"else printf '%s\\n' {absent} >&2; {lack}; fi"
        return
    if entry.path in plan.lists:
        yield f"printf %s {quoted(plan.lists[entry.path], secrets=False)} >{place}"
    else:
        yield f'cp "$otel_wf_pack"/{shlex.quote(entry.stored)} {place}'
    yield f"chmod {entry.mode & 0o777 | 0o600:o} {place}"
    if entry.mtime_ns is not None:
        stamp = time.strftime("%Y%m%d%H%M.%S", time.gmtime(entry.mtime_ns // NS_PER_S))
        yield f"TZ=UTC0 touch -t {stamp} {place}"
