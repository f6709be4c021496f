"""The tutorial's commands run in order, on real Toil and Jaeger, and print what the tutorial and the README show."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
import tomlkit

from otel_wf.base.units import parse_size
from tests.support.jaeger import Jaeger, running_jaeger
from tests.support.trees import assert_whole
from tests.support.workspace import Workspace, wait_for

ROOT = Path(__file__).parent.parent
TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
HOME = "/home/you/otel-wf"
ENDPOINT = "http://localhost:4318"

ID = r"\b(?:[0-9a-f]{32}|[0-9a-f]{12}|[0-9a-f]{8})\b"
FIGURE = r"(?:[<>]-?0\.01|\d+m \d\ds|\d[\d.]* (?:m?s|[KMG]iB)\b|\d+\.\d+\b)"
# What else may differ between a page and a run. Spans include the programs that sampling happened to see.
VARYING = (r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", r"host [\w.-]+", r"\d+ spans")
# In the tables of these commands, a whole number is a measured figure too.
MEASURING = ("otel-wf advise", "otel-wf tasks")

pytestmark = pytest.mark.core


class Day(NamedTuple):
    workspace: Workspace
    jaeger: Jaeger
    ids: dict[str, str]  # The run's own for each that the tutorial shows.
    printed: dict[str, str]  # By each command, as the tutorial writes it, when it first ran.
    mismatches: list[str]


def examples(page):
    """List each command in a page's console blocks, with the output that is shown under it."""
    text = "".join(re.findall(r"(?ms)^```console\n(.*?)^```", page))
    return re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", text)


def matches(command, shown, printed, ids):
    """True if the output is what a page shows. An ID that is seen for the first time is added to ``ids``."""
    measured = command.startswith(MEASURING)
    varying = [*VARYING, rf"(?:{FIGURE}|\b\d+\b)" if measured else FIGURE]
    pattern, new = "", set()
    for part in re.split(rf"(?m)(^\.\.\.\n|\.\.\.| +|{ID}|{'|'.join(varying)})", shown):
        if part == "...\n":
            pattern += r"(?:.*\n)*?"
        elif part == "...":
            pattern += ".*"
        elif part in new:
            pattern += f"(?P=id{part})"
        elif re.fullmatch(ID, part) and part not in ids:
            new.add(part)
            pattern += f"(?P<id{part}>[0-9a-f]{{{len(part)}}})"
        else:
            kinds = (kind for kind in (" +", *varying) if re.fullmatch(kind, part))
            pattern += next(kinds, re.escape(ids.get(part, part)))
    match = re.fullmatch(pattern, re.sub(r"(?m) +$", "", printed))
    if match:
        ids.update({each: match[f"id{each}"] for each in new})
    return bool(match)


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("tutorial"))
    del workspace.env["TOIL_OTEL_ENDPOINT"]
    with running_jaeger(workspace.path) as jaeger:
        day, shell_state = Day(workspace, jaeger, {}, {}, []), []
        endpoint = f"http://127.0.0.1:{jaeger.http_port}"
        for command, shown in examples(TUTORIAL):
            typed = re.sub(ID, lambda match: day.ids.get(match[0], match[0]), command)
            script = "\n".join([*shell_state, typed.replace(ENDPOINT, endpoint)])
            printed = workspace.run("bash", "-c", script, status=None, stderr=subprocess.STDOUT).stdout
            printed = printed.replace(str(workspace.path), HOME).replace(endpoint, ENDPOINT)
            day.printed.setdefault(command, printed)
            if not matches(command, shown, printed, day.ids):
                day.mismatches.append(f"$ {command}\n{printed}")
            if command.startswith(("cd ", "export ")):
                shell_state.append(command)
        yield day


def first_run(day):
    return day.ids[re.search(rf"run ({ID}) failed", TUTORIAL)[1]]


def test_each_command_prints_what_the_tutorial_shows(day):
    assert len(day.printed) > 15
    assert not day.mismatches, "These printed something else:\n" + "".join(day.mismatches)


def test_the_readme_shows_what_the_same_commands_print(day):
    shown = examples((ROOT / "README.md").read_text())
    assert [command.split()[1] for command, _ in shown] == ["why", "replay"]
    for command, output in shown:
        assert matches(command, output, day.printed[command], dict(day.ids)), day.printed[command]


def test_the_restart_completes_the_first_run_and_its_report(day):
    workspace = Workspace(day.workspace.path / "day")
    recording = workspace.recording(first_run(day))
    assert_whole(recording)
    assert {span.type for span in recording.spans()} >= {"service", "stage", "transfer", "export"}
    assert [run["status"] for run in workspace.json("status", first_run(day))] == ["succeeded"]
    assert "kmerize.py died of SIGSEGV" in (workspace.path / f"report-{first_run(day)}.html").read_text()


def test_the_last_run_passes_on_the_advised_memory(day):
    workspace = Workspace(day.workspace.path / "day")
    (request,) = tomlkit.parse((workspace.path / "requests.toml").read_text())["request"]
    tasks = workspace.json("tasks", "--step", request["step"])
    assert [task["status"] for task in tasks] == ["succeeded"] * 5
    for task in tasks:
        assert (
            task["peak_memory_bytes"]
            < task["requested_memory_bytes"]
            == parse_size(request["memory"])
            < 2**30
        )


def test_the_tutorials_address_opens_the_crash_in_jaeger(day):
    trace = day.ids[re.search(rf"16686/trace/({ID})", TUTORIAL)[1]]

    def crashed_commands():
        commands = [span for span in day.jaeger.trace(trace) if span["tags"]["wf.span.type"] == "subprocess"]
        return [span for span in commands if span["tags"].get("error")]

    (pipe,) = wait_for(crashed_commands, "the crash in Jaeger")
    assert (pipe["operationName"], pipe["tags"]["wf.task.label"]) == ("kmerize.py | sort", "lung")
    assert pipe["tags"]["wf.usage.cpu.time"] > 0
    assert pipe["tags"]["wf.incident.replay"].startswith("otel-wf replay ")


@pytest.mark.parametrize(
    ("printed", "same"),
    [
        ("run 0123abcd: 14 passed in 2m 03s\nmore\nlines\nreplay 0123abcd\n", True),
        ("run 0123abcd: 13 passed in 1.5 s\nreplay 0123abcd\n", False),
        ("run 0123abcd: 14 failed in 1.5 s\nreplay 0123abcd\n", False),
        ("run 0123abcd: 14 passed in 1.5 s\nreplay 4567abcd\n", False),
        ("run 0123abcd: 14 passed in 1.5 s\nreplay 0123abcd\nwarning\n", False),
    ],
)
def test_only_ids_and_measured_figures_may_differ(printed, same):
    shown = "run 25b8ddcc: 14 passed in 1.5 s\n...\nreplay 25b8ddcc\n"
    assert matches("otel-wf status", shown, printed, {}) == same
