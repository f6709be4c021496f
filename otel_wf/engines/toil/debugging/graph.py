"""Finds a job among those of a store, and the services that it may use."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from otel_wf.base.errors import UserError
from otel_wf.base.guard import say
from otel_wf.engines.toil.descriptions import identity_of, is_service, names_of
from otel_wf.incidents.lookup import find_incident
from otel_wf.incidents.manifest import Incident

_MOST_LISTED = 10


class JobGraph:
    def __init__(self, store: Any) -> None:
        self._jobs = {str(job.jobStoreID): job for job in store.jobs()}
        for job in self._jobs.values():
            if not job.has_body() and getattr(job, "checkpoint", None):
                job.restore_checkpoint()  # In memory only.
        waiting = (job for job in self._jobs.values() if job.has_body())
        self._runnable = sorted(waiting, key=lambda job: (names_of(job).task, str(job.jobStoreID)))
        # When a job fails, Toil stops the healthy services by failing them too, so they come last.
        self._failed = sorted(filter(_has_failed, self._runnable), key=is_service)

    def find(self, name: str, runs: Path) -> Any:
        """Find a job by its ID, a step's or task's name, or an incident among ``runs``."""
        named = [job for job in self._runnable if name in _names(job)]
        failed = [job for job in named if _has_failed(job)]
        if len(failed) > 1:
            say(f"{len(failed)} failed jobs fit {name!r}. Taking the first of:{_listing(failed)}")
        if failed or len(named) == 1:
            return (failed or named)[0]
        if named:
            raise UserError(f"{name!r} fits several jobs, and none has failed. Give an ID:{_listing(named)}")
        if any(name in _names(job) for job in self._jobs.values()):
            raise UserError(f"{name!r} has run to its end, so Toil no longer keeps its code. {self._offer()}")
        try:
            incident = find_incident(runs, name).incident
        except UserError as error:
            raise UserError(f"the job store has no job {name!r}, and {error}\n{self._offer()}") from error
        return self._job_of(incident)

    def services_for(self, job: Any) -> list[Any]:
        """List the hosts of a job's ancestors' services, in Toil's order. A service gets the earlier ones."""
        parents: dict[str, list[str]] = {}
        for key, parent in self._jobs.items():
            for child in parent.successorsAndServiceHosts():
                parents.setdefault(child, []).append(key)
        own_id = str(job.jobStoreID)
        ordered: dict[str, None] = {}  # Each job after all its ancestors.
        stack = [own_id]
        while stack:
            if unseen := [key for key in parents.get(stack[-1], ()) if key not in ordered]:
                stack += unseen
            else:
                ordered[stack.pop()] = None
        hosts: list[str] = []
        for key in list(ordered)[:-1]:
            for batch in self._jobs[key].serviceHostIDsInBatches():
                if own_id in batch:
                    break
                hosts += batch
        return [self._jobs[key] for key in hosts if key in self._jobs and self._jobs[key].has_body()]

    def _job_of(self, incident: Incident) -> Any:
        job = self._jobs.get(incident.job_id or "")
        # A chained job takes over the ID, so the ID alone may lead to a later job.
        if job is not None and job.has_body() and names_of(job).step == incident.step:
            return job
        if incident.job_store is None:
            raise UserError(f"incident {incident.id} is not of a Toil job. Try: otel-wf replay {incident.id}")
        raise UserError(
            f"the job of incident {incident.id} ({incident.task_name}) is not in this job store. It was in "
            f"{incident.job_store}, and may have succeeded since. {self._offer()}"
        )

    def _offer(self) -> str:
        return f"These jobs have failed:{_listing(self._failed)}" if self._failed else "No job has failed."


def _has_failed(job: Any) -> bool:
    return job.remainingTryCount == 0 or job.logJobStoreFileID is not None


def _names(job: Any) -> tuple[str, ...]:
    names = names_of(job)
    own = (str(job.jobStoreID), identity_of(job), job.jobName, job.unitName, job.displayName)
    return tuple(filter(None, (names.step, names.task, *own)))


def _listing(jobs: Sequence[Any]) -> str:
    lines = [f"\n  {job.jobStoreID}  {names_of(job).task}" for job in jobs[:_MOST_LISTED]]
    return "".join(lines) + (f"\n  and {len(jobs) - _MOST_LISTED} more" if len(jobs) > _MOST_LISTED else "")
