"""Writes advice as a group of crew controllers."""

import json
from collections.abc import Iterator, Sequence

from otel_wf.analysis.request_plan import RequestPlan, whole
from otel_wf.base.units import GIB


def lines(plans: Sequence[RequestPlan]) -> Iterator[str]:
    yield "# A worker runs many tasks, so each step gets workers of its own. Set `workers` to suit."
    yield '# Then use push(controller = "STEP"), or in targets:'
    yield '#   tar_resources(crew = tar_resources_crew(controller = "STEP"))'
    yield "controller <- crew::crew_controller_group("
    for number, plan in enumerate(plans, 1):
        request, options = plan.request, []
        if request.memory_bytes and plan.advice.memory:
            # Rounding up must not pass the largest node.
            hundredths = min(whole(request.memory_bytes, GIB / 100), plan.advice.memory.most * 100 / GIB)
            gib = int(hundredths) / 100
            options.append(f"memory_gigabytes_required = {gib}")
        if request.cores:
            options.append(f"cpus_per_task = {whole(request.cores)}")
        yield from (*plan.comments("  #"), "  crew.cluster::crew_controller_slurm(")
        name = json.dumps(plan.advice.step, ensure_ascii=False)
        yield f"    name = {name}, workers = 10, seconds_idle = 60,"
        if request.walltime_s:
            minutes = whole(request.walltime_s, 60)
            yield f"    seconds_wall = {60 * minutes}, # Then it takes no more, so its last task can finish."
            options.append(f"time_minutes = {2 * minutes}")
        yield f"    options_cluster = crew.cluster::crew_options_slurm({', '.join(options)})"
        yield "  )," if number < len(plans) else "  )"
    yield ")"
