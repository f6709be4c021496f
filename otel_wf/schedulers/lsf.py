"""LSF, which takes routes and probes, and writes how a job ended in its log."""

from otel_wf.conventions import outcomes
from otel_wf.schedulers.scheduler import Scheduler


class Lsf(Scheduler):
    name = "lsf"
    list_partitions = ("bqueues", "-w")
    submit_probe = "bsub -K -J otel_wf_probe -W 2 -o /dev/null"
    cancel_program = "bkill"
    job_id_in_answer = r"(?m)^Job <(\d+)"
    logged_outcomes = (
        ("TERM_MEMLIMIT", outcomes.OUT_OF_MEMORY),
        ("TERM_RUNLIMIT", outcomes.TIME_LIMIT),
        ("^TERM_[A-Z_]+: ", outcomes.FAILED),
    )


SCHEDULER = Lsf()
