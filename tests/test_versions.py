import pytest

from otel_wf.base.versions import Supported


@pytest.mark.parametrize(
    ("oldest", "newest", "version", "words"),
    [
        ("8.0", "9", "8.0.0", None),
        ("8.0", "9", "9.127.1.dev3", None),
        ("8.0", "9", "7.32.4", "too old"),
        ("8.0", "9", "10.0.0", "newer than"),
        ("8.2", "9.6", "9.6.1a1", None),
        ("8.2", "9.6", "9.10.0", "newer than"),
        ("1.3", "1.3", "1.2.9", "supports It 1.3."),
    ],
)
def test_a_version_fits_by_its_numbers(oldest, newest, version, words):
    misfit = Supported("It", oldest, newest).misfit(version)
    assert misfit is None if words is None else words in misfit and f"It {version} " in misfit
