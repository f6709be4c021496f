"""One start of a leader: its run span, and the thread that folds journals and makes metrics."""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from otel_wf.analysis.earlier_runs import earlier_runs
from otel_wf.analysis.failures import root_failures
from otel_wf.analysis.kept_table import keep_table
from otel_wf.analysis.orphans import orphan_lines, orphans_among
from otel_wf.base import guard as guards
from otel_wf.base.cpu_budget import CpuBudget
from otel_wf.base.engine import engine_named, load
from otel_wf.base.guard import guard, say, warn_once
from otel_wf.base.settings import Settings
from otel_wf.base.text import counted
from otel_wf.base.threads import Thread
from otel_wf.conventions import attributes as attr, causes, journal_only, spans as kinds
from otel_wf.leader.fold import Fold
from otel_wf.leader.invocation import Start, file_attributes, listed_files, start_attributes
from otel_wf.leader.job_follower import JobFollower
from otel_wf.leader.jobs import AttributeUpdates, Jobs
from otel_wf.leader.scheduler_watch import LOOKS_FOR_AN_END, SchedulerWatch
from otel_wf.recording.assignment import JOURNAL_SUFFIX, OUTPUT_SUFFIX, pid_namespace
from otel_wf.recording.files import append, replace_file
from otel_wf.recording.folder import start_run
from otel_wf.recording.journal_state import owner_of
from otel_wf.recording.leader_state import (
    BEAT_S,
    LeaderState,
    read_leader_states,
    spans_files_of,
    write_last_state,
    write_leader_state,
)
from otel_wf.recording.reader import Recording
from otel_wf.recording.span import Span, SpanRef, Value, new_span_id, new_trace_id
from otel_wf.recording.step_digest import StepDigest
from otel_wf.recording.store import Store
from otel_wf.recording.writer import RecordingWriter
from otel_wf.redaction import Redactor
from otel_wf.schedulers.orphans import ask_about_orphans
from otel_wf.schedulers.scheduler import Scheduler
from otel_wf.worker.exceptions import exception_facts
from otel_wf.worker.watchdog import copies_stopped

if TYPE_CHECKING:
    from otel_wf.delivery.background import BackgroundDelivery
    from otel_wf.leader.auto_sizing import AutoSizing
    from otel_wf.notifications.notifier import Notifier

_DIGEST_EVERY_S = 60.0
_QUICKEST_STEP_S, _SLOWEST_STEP_S = 1.0, 5.0
_FILES_PATIENCE_S = 2.0
_LAST_LOOK_S, _LAST_TAKE_S = 1.0, 60.0
_SCHEDULER_PATIENCE_S = 300.0


class Session:
    """Begins when it is made. ``finish`` must follow."""

    def __init__(
        self,
        settings: Settings,
        run_id: str,
        workflow: str,
        engine: str,
        facts: AttributeUpdates,
        start: Start = Start(),  # noqa: B008
        store: Store | None = None,
    ) -> None:
        self.settings = settings
        self.folder = start_run(settings, run_id, workflow, engine)
        self.info = self.folder.info()
        self._watches: dict[Scheduler, SchedulerWatch] = {}
        self.failed_jobs = self.requeued_jobs = self.hidden_crashes = self.jobs_without_records = 0
        earlier = list(read_leader_states(self.folder).values())
        self.is_restart = bool(earlier)
        facts = {attr.HOST: socket.gethostname(), **facts, attr.RUN_ATTEMPT: len(earlier) + 1}
        self.run = self._run_span({**facts, attr.ENGINE: engine}, earlier)
        with guard("noting what was run"):
            self.run = self.run.with_attributes(start_attributes(start))
        self.outputs: Sequence[str] = ()  # The paths or URLs of the final outputs, once the run has ended.
        self._writer = RecordingWriter(self.folder)
        state = LeaderState(*self.run.ref, self.run.start_ns, self.run.start_ns, host=socket.gethostname())
        self._state = state._replace(pid=os.getpid(), pid_namespace=pid_namespace())
        write_leader_state(self.folder, self._writer.id, self._state)
        self.jobs = Jobs(self.folder, self._writer.id, self.run, settings)
        self.folder.keep_reserve()
        self._fold = Fold(self._writer, settings.export, store, self._recorded)
        self._strays = Fold(self._writer, settings.export, store, self._recorded)
        patience_s = _SCHEDULER_PATIENCE_S + LOOKS_FOR_AN_END * (settings.poll_interval_s or 0)
        self._follower = JobFollower(self._fold, self.jobs, patience_s)
        self._worker_errors = self._ended_ns = 0
        self._error: BaseException | None = None
        self._runner_failed = False  # After the engine had done well.
        self._strays_budget = CpuBudget(share=0.01, allowance_s=1.0)
        self._digest = StepDigest.saved(self.folder)
        self.sizing: AutoSizing | None = None
        if (settings.sizes_jobs or settings.requests_file) and not engine_named(engine).sizes_jobs:
            instead = "`otel-wf advise` has requests to paste."
            warn_once("sizing", f"OTEL_WF_SIZING is not for {engine}'s jobs. {instead}")
        elif settings.sizes_jobs:
            with guard("learning from earlier runs"):
                from otel_wf.leader import auto_sizing

                self.sizing = auto_sizing.AutoSizing(self.folder)
        self._notifier: Notifier | None = None
        if settings.notify and self.info.parent is None:
            from otel_wf.notifications import notifier

            self._notifier = notifier.Notifier(self.folder, settings)
        with guard("looking for orphans"):
            self._name_orphans()
        if self.is_restart:
            with guard("closing the earlier start's spans"):
                Fold(self._writer, settings.export, store).take_strays(self._other_journals(), alone=False)
        self.folder.keep_trace_state(settings)
        self.delivery: BackgroundDelivery | None = None
        if settings.sends or settings.tracer_provider is not None:
            with guard("preparing to send"):
                from otel_wf.delivery import background  # A run that is only recorded loads no SDK.

                self.delivery = background.BackgroundDelivery(self.folder, settings)
        self._stop = threading.Event()
        self._collector: Thread | None = None
        self._threads = Thread(self._work), Thread(self._keep_beating)
        self._looking = Thread(lambda: self._look_at_files(start))

    def collect(self, take: Callable[[Callable[[str, bytes], None]], None]) -> None:
        """Take in what workers send through the engine's store, from now until their jobs have ended.

        ``take`` hands over each message that was sent before it began, with the name of its file.
        """

        def keep_taking() -> None:
            is_last = False
            while not is_last:
                is_last, began_s = self._stop.is_set(), time.monotonic()
                with guard("taking records from the job store"):
                    take(self._relay)
                    self._follower.relayed_until_s = began_s
                self._stop.wait(_QUICKEST_STEP_S)

        self._follower.relayed_until_s = time.monotonic()
        self._collector = Thread(keep_taking)

    def follow(self, span_id: str, scheduler: Scheduler, batch_id: str) -> SchedulerWatch:
        """Ask the scheduler about this job from now on, and record it with the scheduler's last word."""
        facts = {attr.BATCH_SYSTEM: scheduler.name, attr.BATCH_CLUSTER: scheduler.cluster}
        self.jobs.annotate(span_id, {**facts, attr.BATCH_JOB_ID: batch_id})
        if scheduler not in self._watches:
            self._watches[scheduler] = SchedulerWatch(self.jobs, scheduler, self.settings.poll_interval_s)
        self._watches[scheduler].follow(span_id, batch_id)
        return self._watches[scheduler]

    def plan(self, tasks_by_step: Mapping[str, int], first_steps: Mapping[str, str]) -> None:
        """Note each step's number of tasks and each sample's first step, where the engine knows its graph."""
        entries = [f"{count} {step}" for step, count in tasks_by_step.items()]
        redactor = Redactor(os.environ)
        samples = [f"{redactor.text(sample)}\t{step}" for sample, step in first_steps.items()]
        self.jobs.annotate(self.run.span_id, {attr.RUN_PLAN: entries, attr.RUN_SAMPLES: samples or None})

    def finish(self, error: BaseException | None) -> None:
        self.end_jobs(error)
        self.conclude()

    def end_jobs(self, error: BaseException | None) -> None:
        """Close the jobs once the workers have stopped, while the store exists. Then call ``conclude``."""
        self._error = error
        self._stop.set()
        with copies_stopped() if _is_interruption(error) else contextlib.nullcontext():
            for thread in self._threads:
                thread.join()
            if self._collector is not None:
                self._collector.join(_LAST_TAKE_S)
            for watch in self._watches.values():
                with guard("asking the scheduler about the last jobs"):
                    watch.finish()
            with guard("folding the last journals"):
                self.folder.release_reserve()
                self.jobs.stop_all()
                self._follower.step()
                if self._follower.expects_late_journals():
                    time.sleep(_LAST_LOOK_S)
                self._follower.step(last=True)
                self._strays.take_strays(self._other_journals(), alone=True)

    def fail(self, error: BaseException, *, through_jobs: bool = False) -> None:
        """Mark the run as failed after its last job. The first error is the one that is kept."""
        if self._error is None:
            self._error, self._runner_failed = error, not through_jobs

    def conclude(self) -> None:
        """Record the run's end, and send what is left."""
        self._ended_ns = time.time_ns()
        self._looking.join(_FILES_PATIENCE_S)
        if self.outputs:
            with guard("noting the run's outputs"):
                self.jobs.annotate(self.run.span_id, {attr.RUN_OUTPUTS: listed_files(self.outputs)})
        with guard("ending the run's span"):
            self.jobs.put(self._ended_run())
            self.jobs.finished[self.run.span_id] = 0
            self._follower.step(last=True)
        with guard("writing the run's last state"):
            size_bytes = sum(path.stat().st_size for path in spans_files_of(self.folder, self._writer.id))
            lost = self._follower.dropped_spans + len(self._fold.spans)
            state = self._state._replace(beat_ns=self._ended_ns, recorded_bytes=size_bytes, lost_spans=lost)
            write_last_state(self.folder, self._writer.id, state._replace(status=self.status))
        self._save_digest()
        with guard("making metrics"):
            self._publish_metrics(self.status)
        if self._notifier is not None:
            with guard("sending a message"):
                self._notifier.finish(self.status)
        if self._worker_errors:
            count = counted(self._worker_errors, "error")
            warn_once("CannotRecord", f"workers met {count} in recording, so some telemetry is missing.")
        if self.delivery is not None:
            self.delivery.finish()
        if not _is_interruption(self._error):
            with guard("keeping the task table"):
                keep_table(self.folder, patience_s=10)

    @property
    def status(self) -> str:
        return kinds.SUCCEEDED if self._error is None else kinds.FAILED

    def _run_span(self, facts: AttributeUpdates, earlier: list[LeaderState]) -> Span:
        trace_id, parent_id = SpanRef.from_traceparent(self.settings.traceparent) or (new_trace_id(), None)
        own = {attr.PIPELINE_NAME: self.info.workflow, attr.PIPELINE_RUN_ID: self.info.id}
        run = Span(trace_id, new_span_id(), parent_id, f"run {self.info.workflow}", time.time_ns())
        run = run.with_attributes({attr.SPAN_TYPE: kinds.RUN, **own, **self.info.span_attributes(), **facts})
        last = earlier[-1] if earlier else None
        return run.with_link(SpanRef(last.trace_id, last.span_id), kinds.RESTART_OF) if last else run

    def _ended_run(self) -> Span:
        error, result = self._error, "success"
        facts: dict[str, Value | None] = {attr.OWN_ERRORS: self._own_errors() or None}
        facts[attr.SIZING_SAVED] = self.sizing.saved_byte_s if self.sizing else None
        if isinstance(error, KeyboardInterrupt) or (_is_interruption(error) and not self._runner_failed):
            result, facts[attr.CAUSE] = "cancellation", causes.CANCELLED
        elif error is not None:
            result = "failure"
            if self._runner_failed or not self.failed_jobs:
                facts.update(exception_facts(error, redactor := Redactor(os.environ)))
                if (finder := engine_named(self.info.engine).place_of) and (place := load(finder)(error)):
                    facts[journal_only.PLACE] = redactor.text(place)
            else:
                roots = (group.failure for group in root_failures(Recording(self.folder)))
                facts[attr.CAUSE] = next((root.cause for root in roots if not root.hidden), causes.UNKNOWN)
        run = self.jobs.get(self.run.span_id) or self.run
        run = run if error else run.without(attr.RUN_PLAN)  # It shows the steps that were never reached.
        run = run.with_attributes({**facts, attr.PIPELINE_RESULT: result})
        return run.ended(self._ended_ns, type(error).__name__ if error else None)

    def _relay(self, name: str, lines: bytes) -> None:
        path = self.folder.journals / Path(name).name
        if name.endswith(JOURNAL_SUFFIX):
            append(path, lines)
        elif name.endswith(OUTPUT_SUFFIX) and self.jobs.get(owner_of(path.name)):
            replace_file(path, lines)

    def _look_at_files(self, start: Start) -> None:
        with guard("looking at the workflow's files"):
            self.jobs.annotate(self.run.span_id, file_attributes(start))

    def _work(self) -> None:
        with guard("starting the recording"):
            if self.delivery is not None:
                self.delivery.sender.metrics.add_recorded(self.folder)
            marker = self.run.child(kinds.MARKER, f"start {self.info.workflow}", self.run.start_ns)
            self._fold.spans.append(marker.ended(marker.start_ns))
        metrics_due_s = pause_s = 0.0
        digest_due_s = time.monotonic() + _DIGEST_EVERY_S
        while not self._stop.wait(pause_s):
            began_s = time.monotonic()
            with guard("folding journals"):
                self._follower.step()
                if self._follower.strays and self._strays_budget.allows():
                    with self._strays_budget:
                        self._strays.take_strays(self._follower.strays, alone=True)
            if self._notifier is not None:
                with guard("sending a message"):
                    for span in self._follower.failures_ahead():
                        self._notifier.add(span)
            if began_s >= digest_due_s:
                digest_due_s = began_s + _DIGEST_EVERY_S
                self._save_digest()
            if began_s >= metrics_due_s:
                metrics_due_s = began_s + self.settings.metric_interval_s
                with guard("making metrics"):
                    self._publish_metrics(kinds.RUNNING)
            # Thousands of running jobs on a slow file system make each look dear, so look less often.
            pause_s = min(max(_QUICKEST_STEP_S, 10 * (time.monotonic() - began_s)), _SLOWEST_STEP_S)

    def _keep_beating(self) -> None:
        """Apart from folding, which may spend minutes copying a killed worker's inputs."""
        while not self._stop.wait(BEAT_S):
            with guard("writing a sign of life"):
                state = self._state._replace(beat_ns=time.time_ns(), lost_spans=self._follower.dropped_spans)
                write_leader_state(self.folder, self._writer.id, state)

    def _save_digest(self) -> None:
        with guard("summing up the steps"):
            if self._digest.catch_up(self.folder):
                self._digest.save(self.folder)

    def _name_orphans(self) -> None:
        """Warn of the last start's jobs that still run. Some engines give each start a run of its own."""
        before = Recording(self.folder) if self.is_restart else next(earlier_runs(self.folder), None)
        if before and (self.is_restart or before.state().leader_dead):
            orphans = orphans_among(Recording(before.folder, ask_about_orphans).open_spans())
            say("\n".join(orphan_lines(orphans)))

    def _other_journals(self) -> list[str]:
        return [name for name in self.folder.journal_names() if name != self.jobs.path.name]

    def _recorded(self, span: Span) -> None:
        self.jobs.count_recorded(span)
        self.hidden_crashes += span.flag(attr.HIDDEN)
        if span.type == kinds.JOB:
            self.failed_jobs += span.failed and not span.flag(attr.OUTGROWN)
            self.jobs_without_records += span.flag(attr.RECORDS_MISSING)
            self.requeued_jobs += bool(span.integer(attr.BATCH_REQUEUES))
            self._worker_errors += span.integer(attr.OWN_ERRORS) or 0
        if self.sizing is not None:
            with guard("learning from a task"):
                self.sizing.add(span)
        if self._notifier is not None and span.start_ns >= self.run.start_ns:  # Not an orphan's end.
            self._notifier.add(span)
        if self.delivery is not None:
            with guard("making metrics"):
                self.delivery.sender.metrics.add(span)

    def _own_errors(self) -> int:
        return guards.contained.total() + self._worker_errors

    def _publish_metrics(self, status: str) -> None:
        if self.delivery is not None:
            sender = self.delivery.sender
            rejected = sender.backlogs["traces"].rejected.rejected if "traces" in sender.backlogs else 0
            snapshot = sender.metrics.snapshot(
                self._follower.unrecorded(),
                status=status,
                own_errors=self._own_errors(),
                dropped_spans=self._follower.dropped_spans + rejected,
                unsent_bytes=sender.unsent_bytes(),
            )
            self.delivery.offer_metrics(snapshot)


def _is_interruption(error: BaseException | None) -> bool:
    return isinstance(error, KeyboardInterrupt | SystemExit)
