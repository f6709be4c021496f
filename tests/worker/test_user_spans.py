import pytest

from tests.support.tasks import Ran

BODY = """
import random

def task_api_only():
    from opentelemetry import trace
    tracer = trace.get_tracer("mine")
    random.seed(1)
    with tracer.start_as_current_span("outer", attributes={"reads": 5}):
        tracer.start_span("inner").end()
    thread = threading.Thread(target=lambda: tracer.start_span("threaded").end())
    thread.start(); thread.join()
    subprocess.run(["true"])
    assert random.random() == random.Random(1).random()

def task_own_provider():
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    early = trace.get_tracer("made before the provider")
    trace.set_tracer_provider(provider)
    assert trace.get_tracer_provider() is provider
    early.start_span("theirs").end()
    (span,) = exporter.get_finished_spans()
    Path("note").write_text(f"{span.parent.span_id:016x}")
"""


@pytest.fixture(scope="module")
def ran(module_workspace):
    return Ran(module_workspace, BODY, env={"OTEL_TRACES_SAMPLER": "parentbased_always_off"})


def test_a_jobs_own_spans_nest_under_its_task_and_leave_random_alone(ran):
    task = ran.passed("api_only")
    outer, inner, threaded = ran.below("api_only", "user")
    assert (outer.parent_id, inner.parent_id, threaded.parent_id) == (
        task.span_id,
        outer.span_id,
        task.span_id,
    )
    assert outer.attributes["reads"] == 5 and outer.trace_id == task.trace_id


def test_a_jobs_own_provider_gets_its_spans_with_the_task_as_parent(ran):
    assert ran.note("own_provider") == ran.passed("own_provider").span_id
    assert not ran.below("own_provider", "user")
