import time

import pytest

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
