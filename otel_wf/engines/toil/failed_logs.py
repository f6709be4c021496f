"""Gives a failed job the log that its worker left in the job store, in case its own records end early."""

import os

from otel_wf.base.hooks import Call, Steps
from otel_wf.base.quiet_files import TAIL_BYTES, tail_text
from otel_wf.conventions import journal_only
from otel_wf.engines.toil import leader_hooks
from otel_wf.redaction import Redactor


def keep_log(call: Call) -> Steps:
    run, issued = leader_hooks.active, call.argument("finished_job")
    if run is None or run.finishing is None or not call.argument("result_status"):
        return
    earlier_log = issued.logJobStoreFileID  # A worker that was killed leaves an earlier attempt's in place.
    yield
    state = run.leader.toilState
    if call.error is None and state.job_exists(issued.jobStoreID):
        job = state.get_job(issued.jobStoreID)
        if job.logJobStoreFileID not in (None, earlier_log):
            with job.getLogFileHandle(run.leader.jobStore) as log:  # Toil has cut it to --maxLogFileSize.
                text = Redactor(os.environ).text(tail_text(log.read()[-TAIL_BYTES:]))
            run.session.jobs.annotate(run.finishing.span_id, {journal_only.ENGINES_LOG: text})
