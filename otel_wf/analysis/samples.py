"""Where each sample stands. A sample is a task's label, or one part of a nested label."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from otel_wf.analysis.cost import S_PER_HOUR
from otel_wf.analysis.output_hints import OUTPUTS_BY_STEP, Hint, TaskOutput, output_hints
from otel_wf.analysis.task_query import naturally
from otel_wf.analysis.task_table import BY_START, TaskTable
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.diagnosis.failure import Failure
from otel_wf.recording.reader import Recording

SUSPECT, BLOCKED = "suspect", "blocked"
STATUSES = (
    kinds.FAILED,
    SUSPECT,
    kinds.RUNNING,
    BLOCKED,
    kinds.SUCCEEDED,
)  # The first that holds is a sample's.
_MOST_ROUTES = 200
# Of a nested label, the sample is the first part that is some task's whole label, or else the first part.
_LABELS = """
    CREATE OR REPLACE TABLE sample_of AS
    WITH labels AS (SELECT DISTINCT label FROM tasks WHERE label <> '' AND NOT internal),
    parts AS (
        SELECT label, trim(unnest(string_split(label, ','))) AS part,
            generate_subscripts(string_split(label, ','), 1) AS number
        FROM labels
    )
    SELECT label, arg_min(part, number + if(part IN (FROM labels), 0, 1000)) AS name FROM parts GROUP BY label
"""
# All attempts at a job count as one, which has succeeded if any of them has.
_JOBS = f"""
    CREATE OR REPLACE VIEW jobs AS
    SELECT step, label, min(place) AS place,
        CASE WHEN bool_or(suspect) THEN '{SUSPECT}'
            WHEN bool_or(status = 'succeeded') THEN 'succeeded'
            WHEN bool_or(status IN ('running', 'queued')) THEN 'open'
            WHEN bool_and(secondary) THEN '{BLOCKED}' ELSE 'failed' END AS state,
        arg_max(cause, place) FILTER (NOT secondary) AS cause, max(id) FILTER (suspect) AS suspect_id,
        max(job_span_id) AS job_span_id
    FROM tasks WHERE NOT internal AND (label IS NOT NULL OR suspect OR coalesce(job_id, id) IN (
        SELECT coalesce(job_id, id) FROM tasks WHERE status = 'failed'
    )) GROUP BY step, label, coalesce(job_id, id)
"""
_RANK = f"list_position({list(STATUSES)}, if(state = 'open', $open, state))"
_CELLS = f"""
    CREATE OR REPLACE TABLE cells AS
    SELECT name, step, min({_RANK}) - 1 AS rank, count(*) AS tasks,
        arg_min(cause, place) FILTER (state = 'failed') AS cause, max(suspect_id) AS suspect_id
    FROM jobs JOIN sample_of USING (label) GROUP BY name, step
"""
_SAMPLES = f"""
    SELECT name, cells, tasks, core_hours, coalesce(is_partial, false) FROM (
        SELECT name, list(row(step, rank, cause, suspect_id)) AS cells, sum(tasks) AS tasks
        FROM cells GROUP BY name
    ) LEFT JOIN (
        SELECT name, fsum(cores) / {S_PER_HOUR} AS core_hours, bool_or(cores IS NULL) AS is_partial
        FROM charges JOIN sample_of USING (label) WHERE left_out IS NULL GROUP BY name
    ) USING (name) ORDER BY {{}}
"""
# A job of no sample that failed, unless it came after a sample's task, as a cohort's last step does.
_SHARED_FAILURE = """
    WITH RECURSIVE before(failed, job) AS (
        SELECT job_span_id, job_span_id FROM jobs
        WHERE label IS NULL AND state = 'failed' AND job_span_id IS NOT NULL
        UNION SELECT failed, earlier_span_id FROM before JOIN waits ON waits.job_span_id = job
    )
    SELECT count(*) > 0 FROM (
        SELECT failed FROM before GROUP BY failed
        HAVING NOT bool_or(job IN (SELECT job_span_id FROM tasks WHERE label IS NOT NULL) IS TRUE)
    )
"""
SAMPLES_READS = f"{_JOBS} {OUTPUTS_BY_STEP}"


class Sample(NamedTuple):
    sample: str
    status: str
    step: str  # Where it failed, is suspect or runs; the next that it has not reached; or else its last.
    cause: str | None
    core_hours: float | None  # Allocated, failed attempts included.
    partial: bool  # The hours are a lower bound.
    tasks: int
    hints: list[str]
    steps: dict[str, str]  # Its status in each step that it has reached.


class Samples:
    """A run's samples, from a table of its tasks, charges and waits. Iterating streams them by name."""

    def __init__(self, table: TaskTable, recording: Recording) -> None:
        self._table, self._run_status = table, recording.state().status
        self._unfinished = kinds.RUNNING if self._run_status == kinds.RUNNING else BLOCKED
        table.query(_LABELS)
        table.query(_JOBS)
        table.query(_CELLS, open=self._unfinished)
        labelled = "FROM tasks WHERE label <> '' AND NOT internal"
        first = table.query(f"SELECT step {labelled} GROUP BY step ORDER BY min(row({BY_START}))")
        self.count = count = table.value("SELECT count(DISTINCT name) FROM cells")
        self.failed_outside = table.value(
            f"SELECT count(*) FROM jobs WHERE label IS NULL AND state IN {STATUSES[:2]}"
        )
        plan = (
            each.partition(" ")
            for run in recording.notable_spans(kinds.RUN)
            for each in run.texts(attr.RUN_PLAN)
        )
        planned = [step for jobs, _, step in plan if int(jobs) >= count > 1]
        self.steps = list(dict.fromkeys([*(step for (step,) in first), *planned]))
        routes = "SELECT list_sort(list(step)) AS route FROM cells GROUP BY name"
        common = table.query(
            f"SELECT route FROM ({routes}) GROUP BY route ORDER BY count(*) DESC LIMIT {_MOST_ROUTES}"
        )
        self._routes, self._planned = [set(route) for (route,) in common], set(planned)
        self._is_held_up = (
            self._run_status == kinds.FAILED
            and count
            and self.failed_outside
            and table.value(_SHARED_FAILURE)
        )
        self._causes = {
            s.text(attr.TASK_ID): Failure.of(s.attributes).cause for s in recording.hidden_crashes()
        }
        self.hints: list[Hint] = list(output_hints(map(TaskOutput._make, table.query(OUTPUTS_BY_STEP))))

    def __iter__(self) -> Iterator[Sample]:
        labels = [hint.task.label for hint in self.hints]
        names = dict(self._table.query("FROM sample_of WHERE among(label, $labels)", labels=labels))
        hints = defaultdict(list)
        for hint in self.hints:
            hints[names.get(hint.task.label)].append(str(hint))
        number, next_step = {step: n for n, step in enumerate(self.steps)}, cache(self._next_step)
        for name, cells, tasks, hours, is_partial in self._table.query(_SAMPLES.format(naturally("name"))):
            cells.sort(key=lambda cell: number[cell[0]])
            steps = {step: STATUSES[rank] for step, rank, *_ in cells}
            step, rank, cause, suspect_id = min(cells, key=lambda cell: cell[1])
            status, cause = STATUSES[rank], cause or (self._causes.get(suspect_id) if suspect_id else None)
            if status == kinds.SUCCEEDED:
                lacking = next_step(tuple(steps))
                status, step = (
                    self._unfinished if lacking or self._is_held_up else status,
                    lacking or cells[-1][0],
                )
            is_partial = is_partial or self._table.lacks_records
            yield Sample(name, status, step, cause, hours, is_partial, tasks, hints.get(name, []), steps)

    def _next_step(self, done: tuple[str, ...]) -> str | None:
        """Name a later step that is planned for every sample, or that a sample like this one reached."""
        if self._run_status == kinds.SUCCEEDED:
            return None
        expected = self._planned.union(*(route for route in self._routes if route.issuperset(done)))
        return next((step for step in self.steps[self.steps.index(done[-1]) + 1 :] if step in expected), None)
