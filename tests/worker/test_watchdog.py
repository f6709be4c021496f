import _signal
import signal
import time

import pytest

from otel_wf.base.threads import Thread
from otel_wf.worker.watchdog import Stopped, copies_stopped, signals_held, step, watched


def long_copy():
    for _ in range(2000):
        time.sleep(0.01)
        step()


def test_a_stop_between_two_parts_of_one_saving_ends_that_one_and_not_the_next():
    with signals_held():
        with copies_stopped():  # As Snakemake's handler of SIGTERM does, in another thread.
            pass
        with pytest.raises(Stopped, match="a signal"):
            watched(long_copy)
    assert watched(lambda: time.sleep(0.1) or "copied") == "copied"


@pytest.mark.parametrize("blocks_signals", [signals_held()(int), lambda: Thread(int)])
def test_a_handler_that_raises_just_as_signals_are_blocked_leaves_none_blocked(monkeypatch, blocks_signals):
    real = _signal.pthread_sigmask

    def with_an_alarm(how, signals):
        """Python runs the handler of a signal that came a moment earlier before this call returns."""
        mask = real(how, signals)
        if how == signal.SIG_BLOCK and signals:
            raise TimeoutError
        return mask

    before = real(signal.SIG_BLOCK, ())
    monkeypatch.setattr(_signal, "pthread_sigmask", with_an_alarm)
    with pytest.raises(TimeoutError):
        blocks_signals()
    assert real(signal.SIG_SETMASK, before) == before
