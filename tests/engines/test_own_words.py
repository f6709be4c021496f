"""Each engine's users are advised in its own words, and only its folder names it."""

import ast
import re
import sys
from pathlib import Path

import pytest

import otel_wf
from otel_wf.base.engine import engines, load
from otel_wf.conventions import outcomes
from otel_wf.diagnosis import rules
from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.scheduler_rules import SCHEDULER_RULES

# Written out here, and not taken from the engines' own descriptions, so that a wrong one fails.
WORDS = {
    "toil": r"(?i:toil|\bcwl\b|\bwdl\b|job store)|--restart|--retryCount|--slurm[A-Z]|--workDir|--batchLogsDir|--doubleMem|ROUTES",
    "snakemake": r"(?i:snakemake)|\brule's|mem_mb|--rerun|--retries|slurm_[a-z]|--slurm-",
    "nextflow": r"(?i:nextflow)|(?<!-)-resume|errorStrategy|directive|\.command\.",
    "crew": r"\bcrew\b|controller|seconds_|\btargets\b",
}
COMMAND = {"kind": "subprocess", "arguments": ("tool",), "exit_code": 1, "host": "n1"}
JOB = {
    "kind": "job",
    "batch_id": "7",
    "batch_system": "slurm",
    "batch_stdout_path": "/logs/7",
    "batch_stderr_path": "/logs/7",
}
REFUSALS = (
    "invalid account",
    "time limit",
    "bad partition",
    "timed out",
    "too much memory",
    "odd",
    "accelerator",
)
FAILURES = [
    *({"kind": "run", "lock_holder": "run 1", "lock_is_stale": is_stale} for is_stale in (True, False)),
    *(
        {**JOB, "batch_outcome": value}
        for name, value in vars(outcomes).items()
        if name.isupper() and isinstance(value, str)
    ),
    *({"kind": "job", "rejection": said} for said in REFUSALS),
    *({**JOB, "job_exit_code": code} for code in (1, 76, 127)),
    *(
        {**JOB, "job_exit_reason": reason}
        for reason in ("REQUEUED", "RUN_STOPPED", "WITHDRAWN", "MEMLIMIT", "MAXJOBDURATION")
    ),
    *({**JOB, "job_exit_reason": reason} for reason in ("LEADER_DIED", "OVER_TIME")),
    {**JOB, "job_exit_code": 5, "host": "n1"},
    {**JOB, "job_exit_reason": "group_failed"},
    {**JOB, "missing_output": "out.txt"},
    {**JOB, "host": "node1", "batch_outcome": outcomes.FAILED, "batch_log": "WorkflowError:"},
    {**JOB, "batch_log": "srun: error: Unable to create step for job 7"},
    {**JOB, "job_exit_reason": "REQUEUED", "batch_system": "htcondor"},
    {**JOB, "job_exit_reason": "MISSING", "batch_outcome": outcomes.CANCELLED},
    {**JOB, "job_exit_reason": "CRASHED_THE_LEADER", "batch_outcome": outcomes.CANCELLED},
    {**JOB, "batch_system": "grid_engine", "batch_outcome": outcomes.TIME_LIMIT},
    {**JOB, "signal": "SIGUSR2", "batch_time_limit_s": 60, "batch_elapsed_s": 40},
    *({**COMMAND, "signal": name} for name in ("SIGSEGV", "SIGILL", "SIGKILL", "SIGPIPE")),
    *(
        {**COMMAND, "stderr": said}
        for said in ("tool: No space left on device", "tool: out of memory", "tool: no such file")
    ),
    {**COMMAND, "exit_code": 127},
    {**COMMAND, "tool_time_limit_s": 5},
    {**COMMAND, "missing_output": "out.txt"},
    {"kind": "task", "is_service": True, "service_was_ready": False},
    {"kind": "task", "exception_type": "ValueError"},
    {
        "kind": "task",
        "exception_type": "RuntimeError",
        "exception_message": "error jobStoreID has been removed",
    },
    {
        "kind": "task",
        "exception_type": "E",
        "exception_message": "Expression evaluation error",
        "expression": "$(a)",
    },
    {"kind": "task", "engines_log": "OSError: No space left on device"},
    {"kind": "task"},
    {"kind": "run", "exception_type": "ValueError"},
]


@pytest.mark.parametrize("name", [*engines(), None])
def test_every_rule_advises_in_no_other_engines_words(name):
    fired = set()

    def note(frame, event, found):
        if event == "return" and found is not None:
            fired.add(frame.f_code)

    sys.setprofile(note)
    try:
        failures = [rules.diagnose(Facts(engine_name=name, **facts)) for facts in FAILURES]
    finally:
        sys.setprofile(None)
    engine = Facts(engine_name=name).engine
    own = [
        rule for address in (engine.leader_rules, engine.exception_rules) if address for rule in load(address)
    ]
    expected = {rule.__code__ for rule in (*rules._RULES, *SCHEDULER_RULES, *own)}
    assert {code.co_name for code in expected - fired} <= (
        set() if engine.exception_rules else {"_engines_exception"}
    )
    text = "\n".join(line for failure in failures for line in (*failure.evidence, failure.advice))
    assert {
        other: re.findall(words, text)
        for other, words in WORDS.items()
        if other != name and re.search(words, text)
    } == {}
    assert name not in WORDS or re.search(WORDS[name], text)


def test_all_that_an_engine_names_exists():
    for name, engine in engines().items():
        addresses = (engine.checkup, engine.launcher, *engine.commands.values())
        formats = (each.lines for each in engine.request_formats.values())
        assert engine.name == name and all(map(load, filter(None, (*addresses, *formats))))


def test_no_code_outside_an_engines_folder_names_an_engine():
    """Comments and docstrings may give an engine as the reason for something. Importers read engines' files."""
    root, found = Path(otel_wf.__file__).parent, {}
    for path in root.rglob("*.py"):
        place = path.relative_to(root)
        if place.parts[0] == "importing" or (place.parts[0] == "engines" and len(place.parts) > 2):
            continue
        tree = ast.parse(path.read_text())
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = ""
        code = ast.unparse(tree).replace("TOIL_OTEL_ENDPOINT", "")
        code = code.replace("otel_wf.engines.toil.marks", "")  # Public functions live there.
        if names := re.findall(
            r"(?i)toil|snakemake|nextflow|\bcrew\b|cwltool|miniwdl|--restart|--retryCount", code
        ):
            found[str(place)] = names
    assert found == {}
