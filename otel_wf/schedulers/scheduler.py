"""What the rest of otel-wf knows of a scheduler, and the one record in which it answers about a job."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, ClassVar, NamedTuple

from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, outcomes
from otel_wf.conventions.attribute_fields import as_attributes
from otel_wf.schedulers.commands import take
from otel_wf.schedulers.routes import Accelerator, Rule

CLOCK_SLACK_NS = 600 * NS_PER_S


class JobStatus(NamedTuple):
    """Logic reads ``outcome``. The scheduler's own ``state``, ``exit`` and reasons are only ever quoted."""

    outcome: Annotated[str, attr.BATCH_OUTCOME] = outcomes.UNKNOWN
    state: Annotated[str | None, attr.BATCH_STATE] = None
    exit: Annotated[str | None, attr.BATCH_EXIT] = None
    reason: Annotated[str | None, attr.BATCH_REASON] = None
    pending_reason: Annotated[str | None, attr.BATCH_PENDING_REASON] = None
    pending_meaning: Annotated[str | None, attr.BATCH_PENDING_MEANING] = None
    partition: Annotated[str | None, attr.BATCH_PARTITION] = None
    node: Annotated[str | None, attr.BATCH_NODE] = None
    slot: Annotated[str | None, attr.BATCH_SLOT] = None
    k8s_pod: Annotated[str | None, attr.K8S_POD] = None
    k8s_node: Annotated[str | None, attr.K8S_NODE] = None
    queue_s: Annotated[int | None, attr.BATCH_QUEUE_DURATION] = None
    elapsed_s: Annotated[int | None, attr.BATCH_ELAPSED] = None
    ended_s: Annotated[int | None, attr.BATCH_END] = None  # Since the epoch.
    time_limit_s: Annotated[int | None, attr.BATCH_TIME_LIMIT] = None
    cores: Annotated[float | None, attr.ALLOCATED_CORES] = None  # It may be more than was asked for.
    memory_bytes: Annotated[int | None, attr.ALLOCATED_MEMORY] = None
    accelerators: Annotated[str | None, attr.BATCH_ACCELERATORS] = None
    peak_memory_bytes: Annotated[int | None, attr.BATCH_MEMORY_PEAK] = None
    cpu_s: Annotated[float | None, attr.BATCH_CPU_TIME] = None
    cancelled_by: Annotated[str | None, attr.BATCH_CANCELLED_BY] = None
    requeues: Annotated[int | None, attr.BATCH_REQUEUES] = None
    requeue_history: Annotated[str | None, attr.REQUEUE_HISTORY] = None
    lost_nodes: Annotated[Sequence[str] | None, attr.LOST_NODES] = None  # Under its requeued executions.
    submitted_s: int | None = None  # Since the epoch.
    will_never_start: bool = False
    may_say_more: bool = False  # Accounting is behind, and may soon add the peak memory.
    is_ending: bool = False  # Its outcome is settled, but it still runs.

    @property
    def is_final(self) -> bool:
        return self.outcome not in outcomes.NOT_FINAL

    @property
    def why_pending(self) -> str:
        return ": ".join(filter(None, (self.pending_reason, self.pending_meaning)))

    def was_submitted_between(self, first_ns: int, last_ns: int) -> bool:
        """Tell our job from another with the same ID. A requeue renews the time of submission."""
        if self.submitted_s is None:
            return True
        submitted_ns = self.submitted_s * NS_PER_S
        is_in_time = bool(self.requeues) or submitted_ns <= last_ns + CLOCK_SLACK_NS
        return first_ns - CLOCK_SLACK_NS <= submitted_ns and is_in_time

    def attributes(self) -> dict[str, Any]:
        return as_attributes(self)


def between(earlier_s: int | None, later_s: int | None) -> int | None:
    return max(0, later_s - earlier_s) if earlier_s and later_s else None


class Scheduler:
    """A subclass gives the commands, and overrides what its scheduler can answer or does otherwise."""

    name: ClassVar[str]
    program: ClassVar[str] = ""  # If it is on PATH, so is this scheduler.
    route_key: ClassVar[str] = "partition"  # The key of a rule that says where its jobs go.
    list_partitions: ClassVar[tuple[str, ...]] = ()  # It prints a partition a line, with its name first.
    submit_probe: ClassVar[str] = ""  # It takes a script on stdin, or as {script}.
    probe_waits: ClassVar[bool] = True  # That command waits for the job, and exits with its status.
    cancel_command: tuple[str, ...]  # The jobs' IDs follow it.
    job_id_in_answer: ClassVar[str]  # A pattern over what the submitting program prints.
    partition_options: ClassVar[tuple[str, ...]] = ("-q",)
    engines_options: ClassVar[tuple[str, ...]] = ()  # A route that set one of these would break the job.
    logged_outcomes: ClassVar[tuple[tuple[str, str], ...]] = ()  # Each after its line's pattern in a log.
    answers_about_jobs: ClassVar[bool] = False
    returns_logs: ClassVar[bool] = False  # It copies a job's log back, so the log folder need not be shared.
    limits_address_space: ClassVar[bool] = False  # A tool may then fail with little memory in use.

    def __init__(self, cluster: str | None = None) -> None:
        self.cluster = cluster  # None for the one that its programs ask by default.

    @cache  # noqa: B019
    def of_cluster(self, name: str | None) -> "Scheduler":
        """Return the scheduler that answers for a cluster which a job was sent to by name."""
        return type(self)(name) if name else self

    def statuses(self, ended: Mapping[str, int], timeout_s: float) -> dict[str, JobStatus]:
        """Return the user's current jobs and those in ``ended``, by ID, in as few questions as it takes.

        ``ended`` gives the time in nanoseconds at which each was issued, which bounds a search of history.
        """
        return {}

    def why_unreachable(self) -> str | None:
        """Say why a scheduler that takes no probe does not answer. None means that it does."""
        return None

    def interpreted(self, status: JobStatus) -> JobStatus:
        """Fill in the neutral fields from the scheduler's own words."""
        return status

    def largest_node_bytes(self) -> int | None:
        return None

    def why_memory_is_unenforced(self) -> str | None:
        """Say why a job's memory request may not be its limit on this cluster. None means that it is."""
        return None

    def routed(
        self, options: Sequence[str], rule: Rule, accelerators: Sequence[Accelerator] = ()
    ) -> list[str]:
        """Add a rule to the options before a job's command. The rule's come last, and so win."""
        return [*take(options, self.partition_options)[0], *self.sending_to(rule.partition), *rule.args]

    def sending_to(self, partition: str) -> list[str]:
        """Return the options that send a job to a rule's partition."""
        return ["-q", partition]

    def has_partition(self, name: str, listed: Collection[str], options: Sequence[str]) -> bool:
        """Return whether a job with these options may find the partition. A pattern cannot be looked up."""
        return name in listed or "*" in name or "@" in name

    def refusal_of(self, rule: Rule, options: Sequence[str]) -> str | None:
        """Return the scheduler's complaint about a rule's arguments, where it can try them without a job."""
        return None

    def verdict_in(self, log: str) -> dict[str, str]:
        """Return the outcome that the scheduler wrote in a job's log, and that line, as attributes."""
        for pattern, outcome in self.logged_outcomes:
            if lines := [line for line in log.splitlines() if re.search(pattern, line)]:
                return {attr.LOGGED_OUTCOME: outcome, attr.LOGGED_VERDICT: lines[-1]}
        return {}
