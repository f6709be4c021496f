"""Recordings of a made-up variant calling workflow, of any size and the same for the same seed.

The run is planned first and then written, so a test can check what it reads against the plan.
"""

import heapq
import os
import random
import socket
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_wf.base.units import GIB, MIB, NS_PER_S
from otel_wf.conventions import attributes as attr, causes, spans as kinds
from otel_wf.recording import journal
from otel_wf.recording.assignment import JOURNAL_SUFFIX
from otel_wf.recording.files import append
from otel_wf.recording.folder import RunFolder, RunInfo, create_run
from otel_wf.recording.leader_state import LeaderState, write_leader_state
from otel_wf.recording.reader import Recording
from otel_wf.recording.span import Link, Span, known
from otel_wf.recording.usage import CurvePoint, Request, Usage
from otel_wf.recording.writer import RecordingWriter


class Step(NamedTuple):
    name: str
    cores: int
    memory_gib: float
    busy: float  # The share of its cores that it uses.
    base_gib: float
    gib_per_input_gib: float
    s_per_input_gib: float
    command: str
    internal: bool = False


INDEX = Step("index_reference", 2, 16, 0.5, 4.6, 0, 260, "bwa index GRCh38.fa")
JOINT = Step(
    "joint_genotype", 8, 64, 0.6, 21, 0, 620, "gatk GenotypeGVCFs -V gendb://cohort -O cohort.vcf.gz"
)
PER_SAMPLE = (
    Step("trim_reads", 4, 8, 0.72, 0.9, 0, 55, "fastp -i {0}_R1.fq.gz -I {0}_R2.fq.gz --thread 4"),
    Step("align", 16, 32, 0.9, 6.5, 0.5, 290, "bwa mem -t 16 GRCh38.fa {0}.fq.gz | samtools sort -o {0}.bam"),
    Step("mark_duplicates", 4, 16, 0.3, 1.5, 0.85, 120, "gatk MarkDuplicates -I {0}.bam -O {0}.dedup.bam"),
    Step("call_variants", 4, 24, 0.55, 3.2, 0.12, 210, "gatk HaplotypeCaller -I {0}.dedup.bam -ERC GVCF"),
    Step("ResolveIndirect", 1, 1, 0.4, 0.08, 0, 0.1, "", internal=True),
)


@dataclass
class Attempt:
    id: str
    job_span_id: str
    step: Step
    sample: str
    number: int
    issued_s: float
    start_s: float
    end_s: float
    host: str
    request: Request
    usage: Usage
    cause: str | None
    waited_for: list = field(repr=False)
    status: str = kinds.SUCCEEDED

    @property
    def name(self):
        return f"{self.step.name}.{self.sample}"


@dataclass
class SyntheticRun:
    folder: RunFolder
    attempts: list  # Those that were issued, each with the status that it has in the recording.

    def recording(self):
        return Recording(self.folder)


def synthetic_run(directory, tasks=200, *, seed=1, leader="ended", run_id="cohort", curve_points=40):
    """leader is "ended", or "alive" or "dead" for a run that is cut off halfway."""
    rng = random.Random(seed)
    attempts = _plan(rng, tasks)
    last_s = max((attempt.end_s for attempt in attempts), default=0) + 2
    now_s = last_s if leader == "ended" else sorted(a.start_s for a in attempts)[tasks // 2] + 0.5
    # A leader on another host counts as dead after a long silence.
    now_ns = time.time_ns() - (3600 * NS_PER_S if leader == "dead" else 0)
    origin_ns = now_ns - round(now_s * NS_PER_S)
    info = RunInfo(run_id, "germline-variants", "toil", {attr.SERVICE_NAME: "toil"})
    folder = create_run(directory, info)
    root = Span(_id(rng, 128), _id(rng), None, info.workflow, origin_ns, None, info.span_attributes())
    issued = [attempt for attempt in attempts if attempt.issued_s <= now_s]
    writer = RecordingWriter(folder)
    for first in range(0, len(issued), 1000):
        spans, curves = [], {}
        for number, attempt in enumerate(issued[first : first + 1000], first):
            own, curve = _spans(rng, root, attempt, 4_100_000 + number), _curve(rng, attempt, curve_points)
            if attempt.end_s <= now_s:
                attempt.status = kinds.FAILED if attempt.cause else kinds.SUCCEEDED
                spans += own
                curves[attempt.id] = curve
            else:
                attempt.status = kinds.RUNNING if attempt.start_s <= now_s else kinds.QUEUED
                so_far = [point for point in curve if attempt.start_s + point.elapsed_s <= now_s]
                _leave_open(folder, writer.id, own, so_far, now_ns)
        writer.add_spans(spans)
        writer.add_curves(curves)
    status = kinds.SUCCEEDED if leader == "ended" else kinds.RUNNING
    host = socket.gethostname() if leader == "alive" else "login1"
    state = LeaderState(root.trace_id, root.span_id, origin_ns, now_ns, status, host, os.getpid())
    write_leader_state(folder, writer.id, state)
    return SyntheticRun(folder, issued)


def handmade_run(directory, *spans, run_id="handmade", workflow="handmade", notes=()):
    """A run of just these spans, with no leader, like an imported one."""
    folder = create_run(directory, RunInfo(run_id, workflow, "test", notes=notes))
    RecordingWriter(folder).add_spans(spans)
    return Recording(folder)


def task_span(name, start_s=0, end_s=10, *, usage=None, request=None, error=None, more=None):
    """One task for handmade_run. An end of None leaves it open."""
    attributes = {
        attr.SPAN_TYPE: kinds.TASK,
        attr.STEP: name,
        attr.TASK_NAME: name,
        **(usage or Usage()).attributes(),
        **(request or Request()).attributes(),
        **(more or {}),
    }
    span = Span("ab" * 16, _id(random.SystemRandom()), None, name, at(start_s), None, attributes)
    return span if end_s is None else span.ended(at(end_s), error)


def at(seconds):
    return 1_700_000_000 * NS_PER_S + round(seconds * NS_PER_S)


def _id(rng, bits=64):
    return f"{rng.getrandbits(bits):0{bits // 4}x}"


def _plan(rng, tasks):
    """Exactly this many attempts. Every failed one is followed by a retry that succeeds."""
    attempts = []
    slots = [(0.0, number) for number in range(max(2, tasks // 9))]

    def submit(step, sample, input_gib, after, spare, failed=None):
        issued_s = max((earlier.end_s for earlier in after), default=0) + rng.uniform(1, 6)
        free_s, slot = heapq.heappop(slots)
        start_s = max(issued_s, free_s) + rng.expovariate(1 / (3 + 9 * step.cores))
        duration_s = step.s_per_input_gib * input_gib * rng.uniform(0.85, 1.2)
        request = Request(step.cores, round(step.memory_gib * GIB) * (2 if failed else 1), 100 * GIB)
        peak = round((step.base_gib + step.gib_per_input_gib * input_gib) * rng.uniform(0.93, 1.07) * GIB)
        cause = None
        if spare and not failed and peak > request.memory_bytes:
            cause = causes.OUT_OF_MEMORY
        elif spare and not failed and step.name == "align" and rng.random() < 0.04:
            cause = causes.CRASH
        duration_s *= rng.uniform(0.3, 0.8) if cause else 1
        peak = min(peak, request.memory_bytes - rng.randrange(64 * MIB))
        input_bytes = round(input_gib * GIB)
        moved = MIB if step.internal else input_bytes
        usage = Usage(
            cpu_s=duration_s * step.cores * step.busy * rng.uniform(0.85, 1.08),
            peak_memory_bytes=peak,
            mean_memory_bytes=round(peak * rng.uniform(0.6, 0.8)),
            peak_rss_bytes=peak + rng.randrange(30 * MIB),
            peak_disk_bytes=round(moved * rng.uniform(1.5, 2.2)),
            read_bytes=round(moved * rng.uniform(1, 1.6)),
            written_bytes=round(moved * rng.uniform(0.5, 1.1)),
            input_bytes=None if step.internal else input_bytes,
            staging_s=duration_s * rng.uniform(0.01, 0.04),
            partial=cause == causes.OUT_OF_MEMORY or None,
        )
        times = (issued_s, start_s, start_s + duration_s)
        place = f"node{slot % 240:03}"
        attempt = Attempt(
            _id(rng), _id(rng), step, sample, 2 if failed else 1, *times, place, request, usage, cause, after
        )
        heapq.heappush(slots, (attempt.end_s, slot))
        attempts.append(attempt)
        return submit(step, sample, input_gib, [attempt], False, attempt) if cause else attempt

    if tasks == 0:
        return []
    index = submit(INDEX, "GRCh38", 3.1, [], False)
    samples = max(1, round(tasks / 5.1))
    ready = [(0.0, n, 0, min(27, rng.lognormvariate(2.25, 0.4)), index) for n in range(samples)]
    while len(attempts) < tasks - 1:
        if not ready:
            ready.append((0.0, samples, 0, rng.uniform(4, 8), index))
            samples += 1
        _, n, stage, input_gib, before = heapq.heappop(ready)
        done = submit(PER_SAMPLE[stage], f"HG{n:05}", input_gib, [before], len(attempts) < tasks - 2)
        if stage + 1 < len(PER_SAMPLE):
            heapq.heappush(ready, (done.end_s, n, stage + 1, input_gib, done))
    if tasks > 1:
        submit(JOINT, "cohort", 4, heapq.nlargest(32, attempts, key=lambda a: a.end_s), False)
    return attempts


_FAILURES = {
    causes.CRASH: {
        attr.SIGNAL: "SIGSEGV",
        attr.FAILED_PROGRAM: "bwa",
        attr.EVIDENCE: ("bwa was ended by SIGSEGV.",),
        attr.ADVICE: "Replay it under a debugger to find the faulting line.",
        attr.STDERR_TAIL: "[M::process] read 1584160 sequences (160000160 bp)...\nSegmentation fault",
    },
    causes.OUT_OF_MEMORY: {
        attr.BATCH_STATE: "OUT_OF_MEMORY",
        attr.EVIDENCE: ("Slurm reports OUT_OF_MEMORY.",),
        attr.ADVICE: "Ask for more memory.",
    },
}


def _spans(rng, root, attempt, batch_id):
    """Its job, its task, and its command with any stages."""
    step = attempt.step
    issued_ns, start_ns, end_ns = (
        root.start_ns + round(s * NS_PER_S) for s in (attempt.issued_s, attempt.start_s, attempt.end_s)
    )
    failure = {attr.CAUSE: attempt.cause, **_FAILURES[attempt.cause]} if attempt.cause else {}
    facts = {
        attr.STEP: step.name,
        attr.TASK_NAME: attempt.name,
        attr.JOB_ID: attempt.name,
        attr.JOB_ATTEMPT: attempt.number,
        attr.BATCH_JOB_ID: str(batch_id),
        attr.BATCH_PARTITION: "bigmem" if attempt.request.memory_bytes > 30 * GIB else "compute",
    }
    link_type = kinds.RETRY_OF if attempt.number > 1 else kinds.DEPENDS_ON
    links = tuple(Link(root.trace_id, earlier.job_span_id, link_type) for earlier in attempt.waited_for)
    job = root.child(kinds.JOB, step.name, issued_ns, facts)._replace(
        span_id=attempt.job_span_id, links=links
    )
    task_facts = {
        **facts,
        **attempt.request.attributes(),
        **attempt.usage.attributes(),
        **failure,
        attr.TASK_ID: attempt.id,
        attr.JOB_SPAN_ID: job.span_id,
        attr.BATCH_SYSTEM: "slurm",
        attr.HOST: attempt.host,
        attr.RETRIED: attempt.number > 1 or None,
        attr.QUEUE_DURATION: attempt.start_s - attempt.issued_s,
        attr.INTERNAL: step.internal or None,
    }
    spans = [job, job.child(kinds.TASK, attempt.name, start_ns, task_facts)._replace(span_id=attempt.id)]
    line = step.command.format(attempt.sample)
    stages = line.split(" | ")

    def process(parent, kind, arguments, share):
        usage = attempt.usage
        used = Usage(
            cpu_s=usage.cpu_s * share,
            peak_memory_bytes=round(usage.peak_memory_bytes * share),
            partial=usage.partial,
        )
        code = None if attempt.cause else 0
        own = {attr.COMMAND_ARGS: arguments, attr.EXIT_CODE: code, **used.attributes(), **failure}
        began_ns = start_ns + round(usage.staging_s * NS_PER_S)
        return parent.child(kind, arguments[0], began_ns, own)._replace(span_id=_id(rng))

    if line:
        arguments = ["bash", "-c", line] if len(stages) > 1 else line.split()
        spans.append(process(spans[1], kinds.SUBPROCESS, arguments, 0.99))
    if len(stages) > 1:
        spans += [process(spans[2], kinds.STAGE, s.split(), 0.8 - 0.62 * n) for n, s in enumerate(stages)]
    return [span.ended(end_ns, attempt.cause) for span in spans]


def _curve(rng, attempt, points):
    usage, duration_s = attempt.usage, attempt.end_s - attempt.start_s
    peak_at = points if attempt.cause else rng.randint(points // 2 + 1, points)
    curve = []
    for index in range(1, points + 1):
        done = index / points
        level = 1 if index == peak_at else min(0.95, 0.15 + 1.3 * done) * rng.uniform(0.9, 1)
        curve.append(
            CurvePoint(
                round(duration_s * done, 3),
                round(usage.peak_memory_bytes * level),
                round(usage.peak_disk_bytes * (0.5 + done / 2)),
                round(usage.cpu_s * (done if index == points else done - rng.random() / points / 6), 3),
                round(usage.read_bytes * done**0.6),
                round(usage.written_bytes * done**2),
            )
        )
    return curve


def _leave_open(folder, writer_id, spans, curve, now_ns):
    """As journals hold them: the job in the leader's, and what has begun in its worker's."""

    def draft(span):
        ending = (attr.CAUSE, attr.EXIT_CODE, *(name for facts in _FAILURES.values() for name in facts))
        kept = {k: v for k, v in span.attributes.items() if not k.startswith("wf.usage.") and k not in ending}
        return journal.encode(
            journal.Draft(span._replace(end_ns=None, error=None, attributes=kept)), span.start_ns
        )

    job, task, *processes = spans
    append(folder.journals / f"leader.{writer_id}{JOURNAL_SUFFIX}", draft(job))
    if task.start_ns > now_ns:
        return
    lines = [journal.encode(journal.Hello({attr.HOST: task.text(attr.HOST)}), task.start_ns), draft(task)]
    lines += [draft(span) for span in processes[:1] if span.start_ns <= now_ns]
    if curve:
        last = curve[-1]
        reading = {
            attr.MEMORY_LAST: last.memory_bytes,
            attr.MEMORY_PEAK: max(point.memory_bytes for point in curve),
            attr.CPU_TIME: last.cpu_s,
        }
        lines.append(journal.encode(journal.UsageSoFar(task.span_id, known(reading), tuple(curve)), now_ns))
    append(folder.journals / f"{job.span_id}.1{JOURNAL_SUFFIX}", b"".join(lines))
