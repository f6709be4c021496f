"""Reading Nextflow's command and its log. The entries are shortened from real logs."""

from datetime import datetime

import pytest

from otel_wf.conventions import attributes as attr, journal_only
from otel_wf.engines.nextflow.command_line import start_of, workflow_name
from otel_wf.engines.nextflow.log import RunLog, time_ns

AT = "Dec-31 23:26:09.912 [main] "
SCRIPTS = f"{AT}DEBUG nextflow.script.ScriptRunner - Parsed script files:\n  Script_12ab: /p/sub.nf\n"
ERRORS = {
    ("bad sheet", "/p/sub.nf, line 3"): """nextflow.extension.OperatorImpl - @unknown
nextflow.exception.WorkflowScriptErrorException: bad sheet
\tat nextflow.Nextflow.error(Nextflow.groovy:226)
\tat Script_12ab$_runScript_closure1.doCall(Script_12ab:3)""",
    ("Unexpected input", "/p/b.nf, line 1"): """nextflow.cli.Launcher - Script compilation error
- file : /p/b.nf
- cause: Unexpected input: '{' @ line 1, column 11.
nextflow.exception.ScriptCompilationException: Script compilation error""",
    ("A: No such variable: nope", "c.nf, line 4"): """n.p.TaskProcessor - Error executing process > 'A'

Caused by:
  No such variable: nope -- Check script 'c.nf' at line: 4

Source block:""",
}


def attempts_in(*messages):
    lines = "\n".join(f"{AT}INFO  nextflow.Session - {m}" for m in messages).split("\n")
    return list(dict.fromkeys(RunLog().read(lines)))


def failure(start, name, exception="ProcessFailedException"):
    task = f"task: name={name}; work-dir=/w/{start}{'0' * 24}"
    return f"Handling unexpected condition for\n  {task}\n  error [nextflow.exception.{exception}]: no"


@pytest.mark.parametrize(("said", "place"), ERRORS)
def test_an_error_has_its_words_and_its_line(said, place):
    log = RunLog()
    own = f"{AT}ERROR nextflow.Nextflow - the pipeline's own log.error\n"
    assert not list(log.read(f"{SCRIPTS}{own}{AT}ERROR {ERRORS[said, place]}".split("\n")))
    facts = log.error_facts()
    assert said in facts[attr.EXCEPTION_MESSAGE] and facts[journal_only.PLACE] == place


def test_a_retry_is_tied_to_its_own_failure_even_if_its_tag_changes():
    first, other, second = attempts_in(
        "[aa/111111] Submitted process > A (try 1)",
        failure("aa/111111", "A (try 1)"),
        "[aa/111111] NOTE: Process `A` failed -- Execution is retried (1)",
        "[bb/222222] Submitted process > A (try 1)",
        "[cc/333333] Re-submitted process > A (try 2)",
    )
    assert (second.retry_of, second.number, second.job_id) == (first, 2, first.job_id)
    assert other.number == 1 and other.job_id != first.job_id


def test_an_error_in_a_directive_is_no_refused_job():
    assert attempts_in(failure("aa/111111", "A"))[0].was_refused
    assert attempts_in(failure("aa/111111", "A", "GroovyRuntimeException")) == []


@pytest.mark.parametrize("month", ["Dec", "dic."])
def test_a_stamp_gets_its_year_from_when_the_log_was_written(month):
    written_ns = int(datetime(2027, 1, 1, 0, 5).timestamp()) * 10**9
    assert time_ns(f"{month}-31 23:59:00.000", written_ns) == written_ns - 360 * 10**9


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ("align.nf --reads x", "align"),
        ("-resume align.nf", "align"),
        ("-profile test,docker -r 3.1 nf-core/rnaseq --outdir out/put", "rnaseq"),
        ("-w scratch/work -resume calls", "calls"),
        ("https://example.org/lab/variants.git", "variants"),
    ],
)
def test_a_run_is_named_after_its_pipeline(tmp_path, monkeypatch, options, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "calls").mkdir()
    (tmp_path / "calls/main.nf").touch()
    assert workflow_name(start_of(["nextflow", "run", *options.split()]).workflow_file) == name


@pytest.mark.parametrize(
    "text", [b"depth: 30\ngenome: hg19\n", b'\xef\xbb\xbf{\r\n\t"depth": 30, "genome": "hg19"}']
)
def test_parameters_come_from_the_file_and_then_the_command(tmp_path, text):
    (path := tmp_path / "params").write_bytes(text)
    words = f"nextflow run x.nf -params-file {path} --genome=hg38 --fast --shift -2 -resume".split()
    assert start_of(words).parameters == {"depth": 30, "genome": "hg38", "fast": True, "shift": "-2"}
