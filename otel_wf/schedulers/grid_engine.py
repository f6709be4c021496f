"""Grid Engine, which takes routes and probes, and is not asked about jobs."""

from collections.abc import Sequence

from otel_wf.schedulers.routes.rules import Accelerator, Rule
from otel_wf.schedulers.scheduler import Scheduler


class GridEngine(Scheduler):
    name = "grid_engine"
    list_partitions = ("qconf", "-sql")
    submit_probe = "qsub -sync y -V -S /bin/sh -N otel_wf_probe -j y -o /dev/null"
    cancel_program = "qdel"
    job_id_in_answer = r"(?m)^Your job (\d+)"

    def routed(
        self, options: Sequence[str], rule: Rule, accelerators: Sequence[Accelerator] = ()
    ) -> list[str]:
        return super().routed([*options, "-hard"], rule)  # An earlier -soft would make the queue a mere wish.


SCHEDULER = GridEngine()
