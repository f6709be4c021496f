"""Makes the metrics of a run in the past with the real code, and loads them into Prometheus's storage."""

import subprocess
from collections import defaultdict
from itertools import accumulate
from unittest import mock

from grafana.queries import label, prometheus_name
from otel_wf.base.units import GIB, NS_PER_S
from otel_wf.conventions import attributes as attr, metrics
from otel_wf.recording.folder import RunInfo
from otel_wf.recording.span import Span, new_span_id
from otel_wf.recording.usage import Request, Usage
from tests.support.metrics import metrics_of
from tests.support.servers import program

CORES, PEAK_BYTES, READ_A_SECOND = 8, 6 * GIB, 2**20
TRACE = "ab" * 16
_BY_NAME = {metric.name: metric for metric in metrics.ALL}


class Backfill:
    def __init__(self):
        self._samples = defaultdict(list)  # By the series.

    def add_run(self, name, start_s, *, tasks, task_s, every_s, crashes=()):
        """One task after another, each with eight busy cores."""
        start_ns, end_s = start_s * NS_PER_S, start_s + tasks * task_s
        with (
            mock.patch("time.time_ns", lambda: now_s * NS_PER_S),
            mock.patch("time.monotonic", lambda: now_s),
        ):
            now_s, ended = start_s, 0
            run = metrics_of(RunInfo(name, "exome", "toil", created_ns=start_ns), alerted={})
            for now_s in range(start_s, end_s + 1, every_s):
                while start_s + (ended + 1) * task_s <= now_s:
                    run.add(_task(ended, start_s + ended * task_s, task_s, ended in crashes, is_open=False))
                    ended += 1
                began_s = start_s + ended * task_s
                running = (
                    [_task(ended, began_s, now_s - began_s, False, is_open=True)] if now_s < end_s else []
                )
                snapshot = run.snapshot(running, status="running" if running else "succeeded")
                run.note_delivered(snapshot)
                self._take(snapshot.data, now_s)

    def load(self, folder):
        with (folder / "backfill.txt").open("w") as file:
            file.writelines(
                f"{series} {sample}\n" for series, each in self._samples.items() for sample in each
            )
            file.write("# EOF\n")
        command = ["tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=1000h"]
        subprocess.run(
            [program("promtool"), *command, file.name, folder / "data/prometheus"],
            check=True,
            capture_output=True,
        )

    def _take(self, data, now_s):
        for metric in data.resource_metrics[0].scope_metrics[0].metrics:
            name = prometheus_name(_BY_NAME[metric.name])
            for point in metric.data.data_points:
                labels = ",".join(f'{label(key)}="{value}"' for key, value in point.attributes.items())
                if hasattr(point, "value"):
                    self._samples[f"{name}{{{labels}}}"].append(f"{point.value} {now_s}")
                elif point.count:
                    bounds = (*map(_as_prometheus_3, point.explicit_bounds), "+Inf")
                    for bound, count in zip(bounds, accumulate(point.bucket_counts), strict=True):
                        self._samples[f'{name}_bucket{{{labels},le="{bound}"}}'].append(f"{count} {now_s}")
                    self._samples[f"{name}_sum{{{labels}}}"].append(f"{point.sum} {now_s}")
                    self._samples[f"{name}_count{{{labels}}}"].append(f"{point.count} {now_s}")


def _as_prometheus_3(bound):
    return f"{bound}.0" if bound < 10**6 else f"{bound:.{len(str(bound)) - 1}e}"


def _task(number, start_s, age_s, crashes, *, is_open):
    usage = Usage(
        cpu_s=CORES * age_s,
        peak_memory_bytes=PEAK_BYTES,
        last_memory_bytes=PEAK_BYTES,
        read_bytes=READ_A_SECOND * age_s,
    )
    facts = {
        attr.SPAN_TYPE: "task",
        attr.STEP: "align",
        attr.LABEL: f"NA{number}",
        attr.HOST: "node7",
        attr.BATCH_JOB_ID: str(4000 + number),
        attr.BATCH_PARTITION: "bigmem",
        attr.QUEUE_DURATION: 30,
        **usage.attributes(),
        **Request(CORES, 8 * GIB).attributes(),
    }
    if crashes:
        facts.update({attr.CAUSE: "crash", attr.FAILED_PROGRAM: "bwa", attr.INCIDENT_ID: f"i{number}"})
    task = Span(TRACE, new_span_id(), None, f"align.{number}", start_s * NS_PER_S, None, facts)
    return task if is_open else task.ended((start_s + age_s) * NS_PER_S, "crash" if crashes else None)
