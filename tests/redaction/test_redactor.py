import re
import string

import pytest
from hypothesis import given, strategies as st

from otel_wf.redaction import PLACEHOLDER, Redactor, restore

secrets = st.text(string.ascii_letters + string.digits + "+._", min_size=8, max_size=30).map("Zq{}".format)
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


def test_an_environment_keeps_its_names_and_loses_its_secrets():
    environ = {"PWD": "/work", "MYSQL_PWD": "abc", "SSH_AUTH_SOCK": "/s", "DB": "pg://me:hunter22@db/x"}
    assert Redactor().environment(environ) == {
        **environ,
        "MYSQL_PWD": "[redacted:MYSQL_PWD]",
        "DB": "[redacted:DB]",
    }
