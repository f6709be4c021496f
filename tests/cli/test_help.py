"""The list of commands, and what a shell completes."""

from click.testing import CliRunner

from otel_wf.cli.main import COMMANDS, main
from otel_wf.shell.brief import brief_command
from tests.support.synthetic import handmade_run


def test_help_lists_every_command_once_under_its_purpose():
    sections = CliRunner().invoke(main, ["--help"]).output.split("\n\n")
    listed = {
        title: [line.split()[0] for line in lines if not line.startswith("   ")]
        for title, *lines in map(str.splitlines, sections)
        if title.endswith(":") and not title.startswith((" ", "Options"))
    }
    assert listed["Debug a failure:"][0] == "why"
    assert [name for names in listed.values() for name in names] == list(COMMANDS)


def test_a_shell_completes_commands_runs_and_incidents(tmp_path):
    (handmade_run(tmp_path, run_id="cohort").folder.incidents / "0159ae00").mkdir(parents=True)

    def completed(line):
        env = {"_OTEL_WF_COMPLETE": "bash_complete", "OTEL_WF_DIR": str(tmp_path), "COMP_WORDS": line}
        env["COMP_CWORD"] = str(line.count(" "))
        return CliRunner().invoke(main, prog_name="otel-wf", env=env).output.split()

    assert completed("otel-wf rep") == ["plain,replay", "plain,report"]
    for command in ("why", "cost", "compare x", "clean", "advise"):
        assert completed(f"otel-wf {command} co") == ["plain,cohort"]
    for command in ("replay", "pack", "shrink"):
        assert completed(f"otel-wf {command} 0") == ["plain,0159ae00"]
    assert completed("otel-wf replay crash.t") == ["file,crash.t"]


def test_a_script_is_shown_by_its_programs():
    script = "set -e\nawk '{ print $1 }' /work/ab/cd/ef/in.txt | sort -k1 > out; echo done"
    assert brief_command(["bash", "-c", script]) == "awk '{ print $1 }' …/in.txt … sort -k1"
    assert brief_command(["bash", "-c", script], "sort") == "sort -k1"
    assert brief_command(["sh", "-c", "cat a | wc -l"]) == "cat a | wc -l"
