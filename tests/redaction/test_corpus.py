import shlex

import pytest

from otel_wf.redaction import Redactor
from otel_wf.redaction.files import holds_secret, is_credential_file
from tests.redaction import corpus
from tests.redaction.corpus import SECRET
from tests.support.secrets import assert_nowhere


@pytest.mark.parametrize("line", corpus.COMMANDS)
def test_a_secret_is_hidden_in_arguments_a_shell_string_and_an_exception(line):
    line = line.format(SECRET)
    words = shlex.split(line)
    shown = [Redactor().arguments(each) for each in (words, ["sh", "-c", f"cd x && {line} | wc"])]
    assert SECRET not in str([shown, Redactor().text(f"Command '{words}' returned 3")])
    assert shown[1][2].startswith(f"cd x && {words[0]} ") and shown[1][2].endswith(" | wc")


@pytest.mark.parametrize("name", corpus.FILES)
def test_a_file_with_a_secret_is_known_and_its_secret_hidden_afterwards(name):
    redactor = Redactor()
    assert holds_secret(redactor, f"/job/{name}", corpus.FILES[name].format(SECRET).encode())
    assert SECRET not in redactor.text(f"cannot log in with {SECRET}")


@pytest.mark.parametrize("line", corpus.ORDINARY_COMMANDS)
def test_an_ordinary_command_stays_whole(line):
    for words in (tuple(shlex.split(line)), ("sh", "-c", line), (str(shlex.split(line)),)):
        assert Redactor().arguments(words) == words


@pytest.mark.parametrize("text", corpus.ORDINARY_OUTPUT)
def test_ordinary_output_stays_whole(text):
    assert Redactor().text(text) == text


@pytest.mark.parametrize("name", corpus.ORDINARY_FILES)
def test_an_ordinary_file_is_not_withheld(name):
    path = f"/job/{name}"
    assert not is_credential_file(path) and not holds_secret(
        Redactor(), path, corpus.ORDINARY_FILES[name].encode()
    )


def test_only_values_of_known_names_or_harmless_forms_are_kept():
    kept = {
        "PATH": "/bin:",
        "LANG": "C.UTF-8",
        "REF": "/data/a b.fa",
        "JOBS": "8",
        "JAVA_TOOL_OPTIONS": "-Xmx4g",
        "MODE": "fast",
    }
    hidden = {
        "ON_DONE": "https://example.org/x",
        "WHO": "hunter",
        "K": "/" + "Ab1" * 13,
        "PIN": "123456",
        "DB_PASSWORD": "/x",
    }
    redactor = Redactor({"OTEL_WF_KEEP_ENV": "SAMPLE,MO*"})
    assert redactor.environment({**kept, **hidden}) == {
        **kept,
        **{name: f"[redacted:{name}]" for name in hidden},
    }


def test_no_secret_of_a_real_job_is_recorded_or_packed(workspace):
    """Each has a value of its own, so that finding one does not hide another."""
    commands = [line.format(f"{SECRET}c{number}") for number, line in enumerate(corpus.COMMANDS)]
    files = {
        name: text.format(f"{SECRET}f{number}") for number, (name, text) in enumerate(corpus.FILES.items())
    }
    workspace.write("given.py", f"COMMANDS = {commands}\nFILES = {files}")
    workspace.write("outside/token.txt", SECRET + "outside")
    body = f"""
    import shlex
    from given import *
    def root(job):
        for line in COMMANDS:
            subprocess.run(["true", *shlex.split(line)])
        subprocess.run(["sh", "-c", 'cat "$0" >&2; exit 2', "{workspace.path}/outside/token.txt"])
        for name, text in FILES.items():
            open(name, "w").write(text)
        env = dict(os.environ, ON_DONE="https://example.org/" + open("server.key").read().strip() + "-env")
        subprocess.run(["sh", "-c", 'tail -n 9 "$@" >&2; exit 3', "sh", *FILES], env=env, check=True)
    """
    workspace.toil(body, status="fail")
    assert_nowhere(workspace, [SECRET])


def test_what_only_a_sample_sheet_names_is_packed_only_when_asked_for(workspace):
    body = """
    def root(job):
        for name, text in {"mine.vcf": "MINE", "other.vcf": "OTHER PATIENT", "sheet": "a\\tmine.vcf\\nb\\tother.vcf"}.items():
            open(name, "w").write(text)
        subprocess.run(["sh", "-c", "cmp -s sheet mine.vcf; exit 3", "--group_key", "mine.vcf"], check=True)
    """
    workspace.toil(body, status="fail")
    (incident,) = workspace.json("incidents")
    for options, expected in (
        ([], {"MINE"}),
        (["--listed-inputs"], {"MINE", "OTHER PATIENT"}),
        (["--no-inputs"], set()),
    ):
        said = workspace.cli("pack", incident["id"], "-o", "bug.tar.gz", *options).stdout
        content = workspace.run("tar", "xzOf", "bug.tar.gz").stdout
        assert {text for text in ("MINE", "OTHER PATIENT") if text in content} == expected
        assert ("other.vcf (left out: it is only named inside another file)" in said) == (not options)
        assert (workspace.path / "bug.tar.gz").stat().st_mode & 0o777 == 0o600
    assert "other.vcf" not in content
