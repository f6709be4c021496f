import pytest

from otel_wf.analysis.sizing import Bounds, advise_step, observed_steps
from otel_wf.recording.records import TaskRecord
from otel_wf.recording.usage import Request, Usage
from tests.support.synthetic import task_span
from tests.support.task_table import table_of

G = 10**9
HOUR = 3600


def task(peak=G, *, asked=8 * G, cores=4, usage=None, **facts):
    used = Usage(**{"peak_memory_bytes": peak, "cpu_s": HOUR, **(usage or {})})
    span = task_span("align", 0, HOUR, usage=used, request=Request(cores, asked))
    return TaskRecord.of(span)._replace(**facts)


def killed(peak=G, asked=2 * G, cause="out_of_memory", **facts):
    return task(peak, asked=asked, status="failed", cause=cause, **facts)


def advise(tasks, internal=False, bounds=Bounds(), **options):  # noqa: B008
    with table_of(tasks) as table:
        steps = observed_steps(table, "true" if internal else "NOT internal")
        return [advise_step(*each, bounds, **options) for each in steps]


def only(tasks, **options):
    (advice,) = advise(tasks, **options)
    return advice


def test_savings_are_what_was_asked_for_less_what_is_advised():
    advice = only([task()] * 20)
    assert (advice.cores, advice.saved_core_hours) == (1, 60)
    assert advice.saved_gb_hours == pytest.approx(20 * (8 - advice.memory.at(0) / G))


def test_savings_count_the_attempts_that_would_fail():
    advice = only([*[task()] * 50, task(3 * G)])
    request = advice.memory.at(0) / G
    assert (advice.failed_first_tries, advice.retries) == (1, 2)
    assert advice.saved_gb_hours == pytest.approx(51 * 8 - 50 * request - (1 + 2 + 4) * request)
    assert any("1 of 51 tasks would run out of memory" in note for note in advice.notes)


def test_what_was_not_measured_gets_no_number():
    advice = only([task(None, asked=None, cores=None, usage={"cpu_s": None})])
    assert (advice.memory, advice.disk, advice.cores) == (None, None, None)
    assert (advice.saved_gb_hours, advice.saved_core_hours) == (None, None)
    assert advice.request().memory_bytes is None


@pytest.mark.parametrize("dead", [killed(), killed(None), killed(1.95 * G, cause="killed")])
def test_a_task_that_ran_out_of_memory_needs_more_than_it_had(dead):
    advice = only([*[task()] * 50, dead])
    assert advice.memory.at(0) == 4 * 2**30
    assert any("lower bound" in note for note in advice.notes)


def test_a_retry_that_finished_says_what_the_killed_attempt_needed():
    advice = only([killed(job_id="j"), task(2.2 * G, job_id="j", attempt=2)])
    assert advice.tasks == 1
    assert 2.2 * G < advice.memory.at(0) < 3 * G


def test_tasks_that_failed_early_do_not_pull_the_request_down():
    early = [killed(G // 100, cause="crash", name=f"align.{n}") for n in range(200)]
    assert only([*early, *[task()] * 10]).memory == only([task()] * 10).memory


@pytest.mark.parametrize(
    ("system", "cgroup", "figure", "need"),
    [
        ("slurm", {}, "peak_rss_bytes", 3 * G),
        ("slurm", {"cgroup_peak_bytes": 9 * G}, "peak_memory_bytes", G),
        ("slurm", {"oom_kills": 0}, "peak_memory_bytes", G),  # It was chained, or one of a group.
        ("kubernetes", {}, "peak_memory_bytes", G),
    ],
)
def test_memory_is_sized_from_the_figure_that_is_enforced(system, cgroup, figure, need):
    usage = {"peak_rss_bytes": 3 * G, **cgroup}
    advice = only([task(usage=usage, batch_system=system)] * 20)
    assert advice.memory_figure == figure
    assert need < advice.memory.at(0) < 1.15 * need


@pytest.mark.parametrize(
    ("used", "asked", "advised"), [(3.6, 8, 4), (1.05, 4, 1), (6, 2, 6), (0.1, 0.5, 0.5)]
)
def test_cores_follow_use(used, asked, advised):
    assert only([task(cores=asked, usage={"cpu_s": used * HOUR})]).cores == advised


def test_doubts_are_said_plainly():
    advice = only([task(usage={"input_bytes": size * G}) for size in (2, 3, 4)])
    assert "Too few tasks to be sure: only 3." in advice.notes
    assert not list(advice.doubts(4.2 * G))
    (doubt,) = advice.doubts(40 * G)
    assert "far outside" in doubt and "Not scaled" in doubt


def test_the_runners_own_jobs_and_queued_ones_get_no_advice():
    tasks = [task(internal=True), task(step="sort", status="queued")]
    assert advise(tasks) == []
    assert only(tasks, internal=True).step == "align"


def test_a_local_pilot_warns_of_what_a_polling_scheduler_would_count():
    advice = only([task(usage={"peak_rss_bytes": 2 * G}, batch_system="single_machine")] * 20)
    assert advice.memory.at(0) < 1.15 * G
    assert any("polls would count up to 1.9 GiB" in note for note in advice.notes)


def test_a_hang_or_a_runaway_does_not_set_the_time():
    usual = [task()] * 5
    hung = killed(cause="time_limit", reason="hang", duration_s=4 * HOUR, name="hung")
    abandoned = killed(cause="cancelled", duration_s=9 * HOUR, quiet_s=8.5 * HOUR, name="abandoned")
    spinning = killed(cause="time_limit", duration_s=48 * HOUR, name="spinning")
    assert only([*usual, hung, abandoned, spinning]).request().walltime_s < 2 * HOUR
    assert (
        only([*usual, killed(cause="time_limit", duration_s=2 * HOUR, name="slow")]).request().walltime_s
        > 4 * HOUR
    )


def test_a_full_heap_or_gpu_does_not_double_the_request():
    assert only([task(), killed(reason="heap_limit", name="other")]).memory.at(0) < 1.2 * G


def test_a_jvm_keeps_room_for_its_heap():
    assert 6 * G < only([task(heap_bytes=6 * G)] * 20).memory.at(0) <= 8 * G
    assert 4 * G < only([task(heap_bytes=0)] * 20).memory.at(0) < 5 * G


def test_the_workers_own_peak_and_the_engines_floor_count():
    assert only([task(worker_peak_bytes=2 * G)]).memory.at(0) > 2 * G
    assert only([task(2 * 10**6)]).memory.at(0) == 64 * 2**20


def test_a_projection_stops_at_the_largest_node_and_disk_grows_with_the_input():
    tasks = [task(n * G, usage={"input_bytes": n * 10**6, "peak_disk_bytes": 0}) for n in range(1, 9)]
    advice = only(tasks, bounds=Bounds(most_bytes=64 * G))
    assert advice.request(30 * G).memory_bytes == 64 * G and advice.request(30 * G).disk_bytes > 29 * G
    assert "no node has over" in " ".join(advice.doubts(30 * G))


def polled(step, peak, start_s, end_s, batch_id="1", batch_peak=4 * G, **facts):
    times = {"start_ns": start_s * 10**9, "end_ns": end_s * 10**9}
    return task(peak, step=step, batch_id=batch_id, batch_peak_bytes=batch_peak, **times, **facts)


def test_what_a_polling_scheduler_saw_beside_the_tasks_of_a_job_is_added_to_each():
    def needs(*tasks):
        return [advice.memory.at(0) / 1.1 / G for advice in advise(tasks)]

    assert needs(polled("a", G, 1, 2)) == pytest.approx([4])
    assert needs(polled("a", G, 1, 2), polled("b", 3 * G, 2, 3)) == pytest.approx([2, 4])
    assert needs(polled("a", G, 1, 3), polled("b", 5 * G // 2, 2, 4)) == pytest.approx([1.5, 3])
    assert needs(polled("a", G, 1, 2), polled("b", G, 1, 2, "2", G // 2)) == pytest.approx([4, 1])
    assert needs(polled("a", G, 1, 2, oom_kills=0)) == pytest.approx([1])  # A cgroup's holds page cache.


def test_each_saving_is_that_of_its_own_request():
    advice = only([task(n * G, usage={"input_bytes": n * G}) for n in range(1, 13)])
    assert advice.saved_gb_hours == pytest.approx(12 * (8 - advice.request().memory_bytes / G))
    assert advice.saved_gb_hours < 0 < advice.saved_gb_hours_by_input


def test_a_step_that_never_finished_is_advised_only_what_it_ran_out_of():
    assert only([killed(G // 100, cause="crash")]).request() == Request()
    assert only([killed()]).request() == Request(memory_bytes=4 * 2**30)
