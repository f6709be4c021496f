import os
import re
import shlex
import string
from unittest.mock import patch

import pytest
from hypothesis import given, strategies as st

from otel_wf.redaction import PLACEHOLDER, Redactor, restore
from otel_wf.redaction.credentials import credentials_withheld
from otel_wf.redaction.workflow_secrets import report_inputs, reported

secrets = (
    st.text(string.ascii_letters + string.digits + "+._", min_size=8, max_size=30)
    .filter(lambda text: not re.search(r"\.[a-z]{2,4}$", text))  # As token.txt, that names a file.
    .map("Zq{}".format)
)
SHAPES = [
    ["tool", "--password", "{}"],
    ["tool", "--api-key={}"],
    ["env", "AWS_SECRET_ACCESS_KEY={}", "tool"],
    ["docker", "run", "--env=DB_PASSWORD={}", "image"],
    ["curl", "https://me:{}@localhost/data"],
    ["curl", "-u", "me:{}", "localhost"],
    ["curl", "-H", "Authorization: Bearer {}"],
    ["wget", "https://localhost/f?X-Amz-Signature={}&x=1"],
    ["wget", "https://localhost/f?a=1&sig={}"],
    ["tool", "--config", '{"user": "me", "password": "{}"}'],
    ["sh", "-c", "TOKEN={} tool --access-token '{}' | sort"],
]
# A URL's user is taken for a token only if it is long and plain.
tokens = st.text(string.ascii_letters + string.digits + "._", min_size=14, max_size=46).map("Zq{}".format)
TOKEN_AS_USER = ["git", "clone", "https://{}@localhost/repo"]


@given(st.tuples(secrets, st.sampled_from(SHAPES)) | st.tuples(tokens, st.just(TOKEN_AS_USER)))
def test_a_secret_is_hidden_where_it_is_named_and_wherever_it_shows_later(case):
    secret, shape = case
    redactor, argv = Redactor(), [word.replace("{}", secret) for word in shape]
    shown = redactor.arguments(argv)
    assert secret not in " ".join(shown) + redactor.text(f"Command {argv!r} failed: bad {secret}")
    needed = re.findall(PLACEHOLDER, " ".join(shown))
    assert tuple(restore(word, {}) for word in shown) == shown
    assert [restore(word, dict.fromkeys(needed, secret)) for word in shown] == argv


@pytest.mark.parametrize("secret", ["head;tail&more", "back\\slash", "qz7", "$ecret-9", 'it\'s "both"'])
def test_an_awkward_secret_is_hidden_in_a_command_and_in_its_exception(secret):
    redactor, argv = Redactor(), ["tool", "--password", secret]
    assert redactor.arguments(argv)[2] == "[redacted:OTEL_WF_SECRET_PASSWORD]"
    assert redactor.text(repr(argv)) == "['tool', '--password', '[redacted:OTEL_WF_SECRET_PASSWORD]']"


def test_a_known_secret_is_hidden_whole_where_a_pattern_sees_half():
    assert Redactor({"DB_TOKEN": "head;tail"}).text("--token=head;tail x") == "--token=[redacted:DB_TOKEN] x"


def test_a_secret_that_starts_like_a_known_one_is_hidden_whole():
    shown = Redactor({"DB_TOKEN": "hunter2"}).text("--password hunter2extra")
    assert shown == "--password [redacted:OTEL_WF_SECRET_PASSWORD]"


def test_many_signed_urls_do_not_push_out_a_variables_secret():
    redactor = Redactor({"DB_TOKEN": "from-the-start"})
    shown = {redactor.text(f"https://localhost/f?sig=signature{number}-") for number in range(1000)}
    assert len(shown) == 1000 and not any("signature" in url for url in shown)
    assert redactor.text("from-the-start signature999- signature0-").split() == [
        "[redacted:DB_TOKEN]",
        "[redacted:OTEL_WF_SECRET_SIG_1000]",
        "signature0-",
    ]


@given(secrets, st.text(), st.text())
def test_a_variables_secret_is_hidden_in_any_text(secret, before, after):
    assert secret not in Redactor({"GITHUB_TOKEN": secret}).text(before + secret + after)


@given(st.lists(st.text() | st.sampled_from([word for shape in SHAPES for word in shape]), max_size=5))
def test_redacting_twice_changes_nothing_more(argv):
    redactor = Redactor()
    once = redactor.arguments(argv)
    assert len(once) == len(argv) and redactor.arguments(once) == once


@pytest.mark.parametrize(
    "argv",
    [
        ["bcftools", "view", "-f", "PASS", "--pass", "2", "in.vcf"],
        ["sort", "--key=2,2", "-u", "chr1:100"],
        ["STAR", "--twopassMode", "Basic", "--two-pass", "yes"],
        ["docker", "run", "--user", "1000:1000", "-u", "root:root", "image"],
        ["tool", "--token-file", "/run/token", "--author", "Ada", "--tokenizer=bpe", "PATH=/bin"],
        ["sh", "-c", "tool --password $DB_PASSWORD"],
    ],
)
def test_ordinary_arguments_stay_as_they_are(argv):
    assert list(Redactor().arguments(argv)) == argv


def test_the_name_of_a_file_or_folder_that_exists_is_no_secret(tmp_path):
    (tmp_path / "batch7keys").mkdir()
    redactor, argv = Redactor(), ("tool", "--credentials", "batch7keys", "--token=batch7keys/")
    redactor.note_folder(str(tmp_path))
    assert redactor.arguments(argv) == argv
    (tmp_path / "batch7keys").rmdir()
    assert redactor.arguments(argv) == argv and "batch7keys" not in str(Redactor().arguments(argv))


def test_pass_is_a_password_beside_a_user_and_a_filter_alone():
    assert Redactor().text("tool --user sam --pass hunter22").endswith("[redacted:OTEL_WF_SECRET_PASS]")
    assert Redactor().text("tool --pass sample22") == "tool --pass sample22"


def test_a_variable_is_not_kept_for_beginning_like_a_known_one():
    environ = {"LDAP_URI": "ldap.lab", "LD_PRELOAD": "x.so", "PYTHONHASHSEED": "random"}
    assert Redactor().environment(environ) == {**environ, "LDAP_URI": "[redacted:LDAP_URI]"}


def test_what_an_engine_reports_reaches_a_redactor_that_was_made_before():
    redactor = Redactor()
    inputs = {
        "db": {"user": "samuel", "pass": "swordfish"},
        "api_keys": {"ncbi": "a b'c&d"},
        "credentials": {"username": "ubuntu", "pin": 4711},
        "token": {"class": "File", "basename": "given-file"},
        "samples": [{"name": "NA12878", "pass": "run0001"}],
        "max_tokens": 100000,
    }
    with patch.dict(reported):
        report_inputs(inputs)
        secret = redactor.text(f"swordfish {shlex.quote(inputs['api_keys']['ncbi'])} a%20b%27c%26d 4711")
        ordinary = "samuel ubuntu given-file NA12878 run0001 100000 147110"
        assert re.sub(PLACEHOLDER, "", secret) == " ''  " and redactor.text(ordinary) == ordinary


def test_our_credentials_are_out_of_the_environment_only_for_a_while(monkeypatch):
    ours = {"OTEL_WF_ENDPOINT": "https://me:a/b@localhost:4318/x", "OTEL_EXPORTER_OTLP_HEADERS": "k=v"}
    for name, value in {**ours, "OTEL_WF_NOTIFY": "json://localhost"}.items():
        monkeypatch.setenv(name, value)
    with credentials_withheld(unless_named=["OTEL_WF_NOTIFY"]):
        assert [os.environ.get(name) for name in ours] == ["https://localhost:4318/x", None]
        assert "OTEL_WF_NOTIFY" in os.environ
    assert {name: os.environ[name] for name in ours} == ours


def test_an_environment_keeps_its_names_and_loses_its_secrets():
    environ = {"PWD": "/work", "MYSQL_PWD": "abc", "SSH_AUTH_SOCK": "/s", "DB": "pg://me:hunter22@db/x"}
    assert Redactor().environment(environ) == {
        **environ,
        "MYSQL_PWD": "[redacted:MYSQL_PWD]",
        "DB": "[redacted:DB]",
    }
