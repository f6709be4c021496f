"""Torque and PBS, which take routes and probes, and write how a job ended in its log."""

from collections.abc import Collection, Sequence

from otel_wf.conventions import outcomes
from otel_wf.schedulers.routes import Rule
from otel_wf.schedulers.scheduler import Scheduler

_CUT_AT = 15  # qstat shortens longer names.


class Torque(Scheduler):
    name = "torque"
    program = "qstat"
    list_partitions = ("qstat", "-Q")
    # Torque has no way to wait for a job, so this line is PBS Pro's.
    submit_probe = "qsub -W block=true -V -S /bin/sh -N otel_wf_probe -j oe -o /dev/null"
    cancel_command = ("qdel",)
    job_id_in_answer = r"(?m)^(\d+)\.\S+$"
    limits_address_space = True
    logged_outcomes = (
        ("job killed: [pv]*mem", outcomes.OUT_OF_MEMORY),
        ("job killed: (?:walltime|p?cput)", outcomes.TIME_LIMIT),
    )

    def has_partition(self, name: str, listed: Collection[str], options: Sequence[str]) -> bool:
        is_cut = any(len(each) >= _CUT_AT and name.startswith(each.rstrip("*")) for each in listed)
        return is_cut or super().has_partition(name, listed, options)

    def refusal_of(self, rule: Rule, options: Sequence[str]) -> str | None:
        return "qsub takes one queue" if "," in rule.partition else None


SCHEDULER = Torque()
