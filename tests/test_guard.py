import functools
import signal

import pytest

from otel_wf.base import guard as guards
from otel_wf.base.guard import guard, reraise_if_from_job


@pytest.fixture(autouse=True)
def as_users_run_it(monkeypatch):
    monkeypatch.setattr(guards, "_STRICT", False)
    monkeypatch.setattr(guards, "_warned", set())


def test_our_error_is_contained_counted_and_named_once_without_its_text(capsys):
    before = guards.contained["testing"]
    for _ in range(3):
        with guard("testing"):
            raise KeyError("a secret")
    (warning,) = capsys.readouterr().err.splitlines()
    assert "testing (KeyError)" in warning and "secret" not in warning
    assert guards.contained["testing"] == before + 3


def ring(*arguments):
    raise TimeoutError


class Bell:
    def __call__(self, number, frame):
        signal.signal(number, signal.SIG_IGN)
        raise TimeoutError


@pytest.mark.parametrize("handler", [ring, functools.partial(ring, "job"), Bell()])
def test_what_a_jobs_signal_handler_raises_inside_our_code_is_the_jobs(handler):
    usual = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(TimeoutError), guard("testing"):
            try:
                signal.raise_signal(signal.SIGUSR1)
            except OSError as error:
                reraise_if_from_job(error)
    finally:
        signal.signal(signal.SIGUSR1, usual)
