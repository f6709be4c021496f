import pytest

from otel_wf.base.settings import read_settings
from otel_wf.base.units import GIB
from otel_wf.delivery.endpoint import BadEndpoint, parse_endpoint
from otel_wf.redaction.credentials import without_credentials


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("localhost:4318", "http://localhost:4318"),
        ("localhost", "http://localhost:4318"),
        ("localhost:4317", "grpc://localhost:4317"),
        (" http://localhost:4318/ ", "http://localhost:4318"),
        ('"HTTP://LocalHost:4318"', "http://localhost:4318"),
        ("http://localhost:4318/v1/traces", "http://localhost:4318"),
        ("https://localhost/otlp/v1/metrics/", "https://localhost:443/otlp"),
        ("grpcs://localhost", "grpcs://localhost:4317"),
        ("[::1]:4318", "http://[::1]:4318"),
        ("https://me:secret@localhost:4318?key=secret", "https://localhost:4318"),
    ],
)
def test_endpoints_as_people_type_them(typed, meant):
    assert str(parse_endpoint(typed, {})) == meant


def test_the_standard_protocol_variable_chooses_grpc():
    assert (
        str(parse_endpoint("https://localhost:4317", {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}))
        == "grpcs://localhost:4317"
    )


@pytest.mark.parametrize(
    "typed",
    [
        "htp://me:secret@localhost",
        "http:/localhost",
        "http:/me:secret@localhost",
        "http://me:secret/more@localhost",
        "http//localhost",
        "localhost:port",
        "http://",
        "true",
        "a b",
    ],
)
def test_an_impossible_endpoint_names_the_fix_and_not_the_password(typed):
    with pytest.raises(BadEndpoint, match=r"Use local, http\(s\)") as error:
        parse_endpoint(typed, {})
    assert "secret" not in str(error.value)


def test_credentials_can_be_taken_out_of_an_endpoint():
    assert without_credentials("https://me:p@ss@localhost/x?key=1") == "https://localhost/x"


def test_toils_variable_wins_and_local_has_any_case():
    settings = read_settings({"TOIL_OTEL_ENDPOINT": " LOCAL ", "OTEL_WF_ENDPOINT": "localhost"})
    assert settings.endpoint == "LOCAL" and not settings.sends
    assert read_settings({"TOIL_OTEL_ENDPOINT": "", "OTEL_WF_ENDPOINT": "localhost"}).sends
    assert read_settings({"TOIL_OTEL_ENDPOINT": "local", "OTEL_SDK_DISABLED": "True"}).endpoint is None


def test_a_bad_setting_is_named_and_takes_the_safest_meaning():
    settings = read_settings(
        {"OTEL_WF_EXPORT": "of", "OTEL_WF_SEND_TEXT": "nope", "OTEL_WF_EXPORT_LIMIT": "lots"}
    )
    assert (settings.export.mode, settings.send_text, settings.export.limit_bytes) == (
        "list",
        False,
        20 * GIB,
    )
    assert len(settings.problems) == 3
