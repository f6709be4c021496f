"""Where each sample stands. A sample is a task's label, or one part of a nested label."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from otel_wf.analysis.cost import S_PER_HOUR
from otel_wf.analysis.downstream import Chains, has_step
from otel_wf.analysis.output_hints import OUTPUTS_BY_STEP, output_hints
from otel_wf.analysis.task_query import naturally
from otel_wf.analysis.task_table import BY_START, TaskTable
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.diagnosis.failure import Failure
from otel_wf.recording.reader import Recording

SUSPECT, BLOCKED = "suspect", "blocked"
# The first that holds is a sample's.
STATUSES = (kinds.FAILED, SUSPECT, kinds.RUNNING, BLOCKED, kinds.SUCCEEDED)
# Where the engine has not said which part of a nested label is the sample, it is the first that is some
# task's whole label, or else the first. In a chain of scatters, an item keeps the name that it had at first.
_LABELS = """
    CREATE OR REPLACE TABLE sample_of AS
    WITH labels AS (SELECT DISTINCT label FROM tasks WHERE label <> '' AND NOT internal),
    parts AS (
        SELECT label, trim(unnest(string_split(label, ','))) AS part,
            generate_subscripts(string_split(label, ','), 1) AS number
        FROM labels
    ),
    own AS (
        SELECT label, arg_min(part, number + if(part IN (FROM labels), 0, 1000)) AS name FROM parts
        WHERE {} GROUP BY label
    ),
    renamed AS (
        SELECT unnest(from_json($later, '["text"]')) AS label, unnest(from_json($first, '["text"]')) AS was
    )
    SELECT own.label, coalesce(earlier.name, own.name) AS name
    FROM own LEFT JOIN renamed USING (label) LEFT JOIN own AS earlier ON earlier.label = was
"""
# A step comes after as many others as it does for any sample, since some samples may not need them all.
_STEPS = f"""
    SELECT step FROM (
        SELECT step, min(row({BY_START})) AS began,
            row_number() OVER (PARTITION BY sample ORDER BY began) AS depth
        FROM tasks JOIN (SELECT label, name AS sample FROM sample_of) USING (label)
        WHERE NOT internal GROUP BY sample, step
    ) GROUP BY step ORDER BY max(depth), min(began)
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
        UNION ALL SELECT unnest(from_json($unstarted, '["text"]')), [], 0
    ) LEFT JOIN (
        SELECT name, fsum(cores) / {S_PER_HOUR} AS core_hours, bool_or(cores IS NULL) AS is_partial
        FROM charges JOIN sample_of USING (label) WHERE left_out IS NULL GROUP BY name
    ) USING (name) ORDER BY {naturally("name")}
"""
_USUAL_ROUTES = """
    SELECT route FROM (SELECT list_sort(list(step)) AS route FROM cells GROUP BY name)
    GROUP BY route ORDER BY count(*) DESC LIMIT 200
"""
# A job of no sample that failed, unless it came after a sample's task, as a cohort's last step does.
_SHARED_FAILURE = """
    WITH RECURSIVE before(failed, job) AS (
        SELECT job_span_id, job_span_id FROM jobs
        ANTI JOIN sample_of USING (label) WHERE state = 'failed' AND job_span_id IS NOT NULL
        UNION SELECT failed, unnest(earlier_span_ids) FROM before JOIN waits ON waits.job_span_id = job
    )
    SELECT count(*) > 0 FROM (
        SELECT failed FROM before GROUP BY failed
        HAVING NOT bool_or(job IN (SELECT job_span_id FROM tasks JOIN sample_of USING (label)) IS TRUE)
    )
"""
SAMPLES_READS = f"{_JOBS} {_STEPS} {OUTPUTS_BY_STEP}"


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
        runs = list(recording.notable_spans(kinds.RUN))
        self._chains = Chains(runs)
        known = dict(each.rpartition("\t")[::2] for run in runs for each in run.texts(attr.RUN_SAMPLES))
        renamed = self._first_labels()
        is_sample = table.among("part", known) if known else "true"
        table.query(_LABELS.format(is_sample), later=list(renamed), first=list(renamed.values()))
        table.query(_JOBS)
        table.query(_CELLS, open=self._unfinished)
        started = set(table.column("SELECT DISTINCT name FROM cells"))
        is_over = self._run_status == kinds.SUCCEEDED
        self._unstarted = {name: step for name, step in known.items() if not (is_over or name in started)}
        self.count = count = len(started) + len(self._unstarted)
        outside = f"FROM jobs ANTI JOIN sample_of USING (label) WHERE state IN {STATUSES[:2]}"
        self.failed_outside = table.value(f"SELECT count(*) {outside}")
        plan = (each.partition(" ") for run in runs for each in run.texts(attr.RUN_PLAN))
        self._planned = [step for jobs, _, step in plan if int(jobs) >= count > 1]
        self.steps = list(dict.fromkeys([*table.column(_STEPS), *self._unstarted.values(), *self._planned]))
        self._begun = table.column("SELECT DISTINCT step FROM tasks")
        self._routes = list(map(set, table.column(_USUAL_ROUTES)))
        may_be_held_up = self._run_status == kinds.FAILED and count and self.failed_outside
        self._is_held_up = may_be_held_up and table.value(_SHARED_FAILURE)
        crashes = recording.hidden_crashes()
        self._causes = {span.text(attr.TASK_ID): Failure.of(span.attributes).cause for span in crashes}
        self.hints = output_hints(table.query(OUTPUTS_BY_STEP))

    def __iter__(self) -> Iterator[Sample]:
        has_hint = self._table.among("label", (hint.label for hint in self.hints))
        names = dict(self._table.query(f"FROM sample_of WHERE {has_hint}"))
        hints = defaultdict(list)
        for hint in self.hints:
            hints[names.get(hint.label)].append(hint.text)
        number, next_step = {step: n for n, step in enumerate(self.steps)}, cache(self._next_step)
        for name, cells, tasks, hours, is_partial in self._table.query(
            _SAMPLES, unstarted=list(self._unstarted)
        ):
            if not cells:
                yield Sample(name, self._unfinished, self._unstarted[name], None, 0, False, 0, [], {})
                continue
            cells.sort(key=lambda cell: number[cell[0]])
            steps = {step: STATUSES[rank] for step, rank, *_ in cells}
            step, rank, cause, suspect_id = min(cells, key=lambda cell: cell[1])
            status, cause = STATUSES[rank], cause or (self._causes.get(suspect_id) if suspect_id else None)
            if status == kinds.SUCCEEDED:
                lacking = next_step(tuple(steps))
                status = self._unfinished if lacking or self._is_held_up else status
                step = lacking or cells[-1][0]
            is_partial = is_partial or self._table.lacks_records
            yield Sample(name, status, step, cause, hours, is_partial, tasks, hints.get(name, []), steps)

    def _first_labels(self) -> dict[str, str]:
        """Map each label in a chain of scatters to the one that its item had in the chain's first task."""
        first: dict[tuple[str, str], str] = {}
        renamed = {}
        tasks = f"SELECT step, name, label FROM tasks WHERE label <> '' AND NOT internal ORDER BY {BY_START}"
        for step, name, label in self._table.query(tasks) if self._chains.all else ():
            if item := self._chains.item_of(step, name):
                renamed[label] = first.setdefault(item, label)
        return renamed

    def _next_step(self, done: tuple[str, ...]) -> str | None:
        """Name a later step that is planned for every sample, or that a sample like this one reached."""
        if self._run_status == kinds.SUCCEEDED:
            return None
        expected = set(self._planned).union(*(route for route in self._routes if route.issuperset(done)))
        later = (step for step in self.steps[self.steps.index(done[-1]) + 1 :] if step in expected)
        begun = (chain for chain in self._chains.all if any(has_step(done, each) for each in chain))
        chained = (name for chain in begun for name in chain if not has_step(self._begun, name))
        return next(later, None) or next(chained, None)
