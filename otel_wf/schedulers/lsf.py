"""LSF, which takes routes and probes, and writes how a job ended in its log."""

from collections.abc import Sequence

from otel_wf.conventions import outcomes
from otel_wf.schedulers.routes.rules import Accelerator, Rule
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

    def routed(
        self, options: Sequence[str], rule: Rule, accelerators: Sequence[Accelerator] = ()
    ) -> list[str]:
        return super().routed(options, rule._replace(partition=rule.partition.replace(",", " ")))  # Its list.


SCHEDULER = Lsf()
