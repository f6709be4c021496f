import pytest

from otel_wf.analysis.task_query import condition
from otel_wf.base.errors import UserError
from otel_wf.base.units import parse_duration
from otel_wf.schedulers import toml_tables as values
from tests.support.importing import imported


@pytest.mark.parametrize(
    "text", ["90min", "90 m", "1.5h", "1h30m", "1 hr 30 minutes", "1:30:00", "0-01:30:00", "5400s"]
)
def test_a_duration_means_the_same_wherever_it_is_typed(text):
    (task,) = imported(f"step,duration_s\na,{text}\n".encode()).tasks
    assert task.duration_s == values.duration_s(text) == 5400
    assert condition(f"time={text}") == ("duration_s", "=", 5400)


@pytest.mark.parametrize("text", ["1.5G", "1500 mb", "1.5e9", "1500000000 bytes"])
def test_a_size_means_the_same_wherever_it_is_typed(text):
    (task,) = imported(f"step,peak_memory_bytes\na,{text}\n".encode()).tasks
    assert task.usage.peak_memory_bytes == values.size_bytes(text) == 1_500_000_000
    assert condition(f"memory={text}") == ("peak_memory_bytes", "=", 1_500_000_000)


@pytest.mark.parametrize("text", ["90", "10:00", "3 months", "1,5h", "-2h", "h", ""])
def test_a_duration_that_could_mean_two_things_is_refused(text):
    with pytest.raises(UserError, match="is not a duration"):
        parse_duration(text)
