from otel_wf.analysis.critical_path import critical_path
from otel_wf.analysis.task_table import Wait, task_table
from otel_wf.conventions import attributes as attr
from otel_wf.recording.records import TaskRecord
from tests.support.synthetic import at, synthetic_run, task_span
from tests.support.task_table import table_of


def task(name, start_s, end_s, *, job=None, queue_s=None, **more):
    facts = {attr.JOB_SPAN_ID: job or name, attr.QUEUE_DURATION: queue_s}
    return TaskRecord.of(task_span(name, start_s, end_s, **more).with_attributes(facts))


def job(name, *earlier):
    return [Wait(name, earlier)] if earlier else []


def path_of(tasks, jobs):
    with table_of(tasks, (wait for waits in jobs for wait in waits)) as table:
        return critical_path(table)


def names(path):
    return [task.name for task in path.tasks]


def test_it_follows_the_predecessor_that_ended_last_not_the_longest():
    tasks = [
        task("root", 1, 10, queue_s=1),
        task("long", 11, 60, queue_s=0),
        task("late", 50, 70, queue_s=39),
        task("unrelated", 0, 72),
        task("join", 75, 80, queue_s=2),
    ]
    path = path_of(tasks, [job("long", "root"), job("late", "root"), job("join", "long", "late")])
    assert names(path) == ["root", "late", "join"]
    assert (path.length_s, path.running_s, path.queued_s, path.between_s) == (80, 34, 42, 4)
    assert not path.broken


def test_it_says_when_it_does_not_reach_the_start():
    path = path_of(
        [task("before", 0, 5), task("restarted", 9, 10), task("z", 11, 12)], [job("z", "restarted")]
    )
    assert (names(path), path.broken) == (["restarted", "z"], True)


def test_it_includes_failed_attempts_and_chained_tasks():
    tasks = [
        task("chained", 30, 40, job="retry"),
        task("retry", 20, 30),
        task("first try", 0, 15, error="crash"),
    ]
    path = path_of(tasks, [job("retry", "first try")])
    assert (names(path), path.queued_s) == (["first try", "retry", "chained"], None)


def test_a_live_run_ends_at_a_running_task():
    running = task("running", 12, None, more={attr.LAST_SEEN: at(50) / 1e9})
    path = path_of([task("a", 0, 10), task("b", 11, 20), running], [job("running", "a"), job("b", "a")])
    assert (names(path), path.length_s) == (["a", "running"], 50)


def test_a_service_that_outlives_its_clients_does_not_end_the_path():
    tasks = [task("a", 0, 1), task("db", 2, 30, more={attr.IS_SERVICE: True}), task("client", 5, 28)]
    assert names(path_of(tasks, [job("db", "a"), job("client", "a")])) == ["a", "client"]


def test_it_is_unknown_without_links_or_times():
    assert path_of([task("a", 0, 1), task("b", 1, 2)], []) is None
    assert path_of([task("a", 0, 1, more={attr.UNTIMED: True})], []) is None


def test_links_in_a_circle_or_to_lost_jobs_end_the_path():
    tasks = [task("a", 0, 1), task("b", 1, 2)]
    assert names(path_of(tasks, [job("a", "b", "lost"), job("b", "a")])) == ["a", "b"]


def test_it_spans_a_whole_recorded_run(tmp_path):
    run = synthetic_run(tmp_path, 120)
    expected = [run.attempts[-1]]
    while expected[0].waited_for:
        expected.insert(0, max(expected[0].waited_for, key=lambda attempt: attempt.end_s))
    with task_table([run.recording()], "tasks", "waits") as table:
        path = critical_path(table)
    assert [task.id for task in path.tasks] == [attempt.id for attempt in expected]
    assert len(expected) > 4
