"""LSF, which takes routes and probes, and writes how a job ended in its log."""

from otel_wf.conventions import outcomes
from otel_wf.schedulers.scheduler import Scheduler


class Lsf(Scheduler):
    name = "lsf"
    program = "bqueues"
    list_partitions = ("bqueues", "-w")
    submit_probe = "bsub -K -J otel_wf_probe -W 2 -o /dev/null"
    cancel_command = ("bkill",)
    job_id_in_answer = r"(?m)^Job <(\d+)"
    limits_address_space = True
    logged_outcomes = (
        ("TERM_MEMLIMIT", outcomes.OUT_OF_MEMORY),
        ("TERM_(?:RUN|CPU)LIMIT", outcomes.TIME_LIMIT),
        ("^TERM_(?:(?:FORCE_)?(?:OWNER|ADMIN)|BUCKET_KILL): ", outcomes.CANCELLED),
        ("^TERM_PREEMPT: ", outcomes.PREEMPTED),
        ("^TERM_DEADLINE: ", outcomes.PAST_DEADLINE),
        ("^TERM_(?:ZOMBIE|RC): ", outcomes.NODE_LOST),
        ("^TERM_[A-Z_]+: ", outcomes.FAILED),
    )

    def sending_to(self, partition: str) -> list[str]:
        return ["-q", partition.replace(",", " ")]  # It takes a list as one argument.


SCHEDULER = Lsf()
