"""Records a run that failed before its engine had begun any job."""

import os
import socket

from otel_wf.base.settings import Settings
from otel_wf.conventions import attributes as attr
from otel_wf.leader.end_of_run_summary import conclude_at_exit
from otel_wf.leader.runner_exit import conclude_all
from otel_wf.leader.session import Session


def record_failed_start(settings: Settings, workflow: str, engine: str, error: BaseException) -> None:
    if settings.endpoint is None or isinstance(error, KeyboardInterrupt):
        return
    conclude_all()
    session = Session(settings, os.urandom(6).hex(), workflow, engine, {attr.HOST: socket.gethostname()})
    session.end_jobs(None)
    session.end_run(error)
    conclude_at_exit(session).watch()
