"""Slurm's own account of jobs, as ``sacct`` prints it, with ``-P`` or in columns of fixed width."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from otel_wf.base.text import counted, signal_name
from otel_wf.base.units import KIB, MIB, NS_PER_S
from otel_wf.conventions import attributes as attr, causes
from otel_wf.importing.cells import Cells
from otel_wf.importing.imported import (
    ImportedRun,
    ImportedTask,
    shared_request,
    with_cause,
    with_jobs,
)
from otel_wf.importing.table import HEADER_WITHIN, Table
from otel_wf.recording.usage import Usage
from otel_wf.schedulers.slurm_jobs import accelerators_in

ENGINE = "sacct"
FORMAT = (
    "JobID,JobName,Partition,State,ExitCode,Submit,Start,Elapsed,Timelimit,AllocTRES,MaxRSS,TotalCPU,NodeList"
    ",NTasks,Comment"
)
_NUMERIC = ("maxrss", "maxdiskread", "maxdiskwrite", "reqmem")
COLUMNS = frozenset((*FORMAT.lower().split(","), *_NUMERIC)) | {
    *("jobidraw", "end", "elapsedraw", "cputime", "cputimeraw", "alloccpus", "ncpus", "reqcpus", "nnodes"),
    *("timelimitraw", "account", "user"),
}
_CAUSES = {
    "COMPLETED": None,
    "FAILED": None,
    "OUT_OF_MEMORY": causes.OUT_OF_MEMORY,
    **dict.fromkeys(("TIMEOUT", "DEADLINE"), causes.TIME_LIMIT),
    **dict.fromkeys(("NODE_FAIL", "BOOT_FAIL"), causes.NODE_LOST),
    **dict.fromkeys(("CANCELLED", "PREEMPTED", "REQUEUED"), causes.CANCELLED),
}
_NO_VALUE = ("Unknown", "None", "None assigned", "UNLIMITED", "Partition_Limit", "INVALID", "0?", "16?")
# Engines put a number or a sample into each job's name.
_ENGINES_NAME = r"toil_job_\d+_(.+)|nf-(.+?)(?:_\(.*)?|snakejob\.(\w+)\.\d+\.sh"
# Snakemake's Slurm plugin names every job of a run by one UUID, and puts the rule in the comment.
_UUID = re.compile(r"(?:.*_)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_RULE = re.compile(r"rule_(.+?)(?:_wildcards_(.*))?")
_RANKS = "Its memory is that of its largest rank, and it may have had several."
_RULER = r"(?m)^ *-+(?: -+)+ *$"


@dataclass
class _Job:
    task: ImportedTask
    has_own_row: bool
    steps: list[Usage] = field(default_factory=list)
    ran_out_of_memory: bool = False
    ceiling_bytes: int = 0  # The most that the ranks of one of its steps can have used together.


def with_separators(text: str) -> str:
    """Fixed-width output as ``-P`` prints it. Its ruler says where each column is, also an empty one."""
    ruler = re.search(_RULER, text[:20_000])
    lines_above = text[: ruler.start()].split("\n")[:-1] if ruler else []
    if not ruler or not 0 < len(lines_above) < HEADER_WITHIN or "JobID" not in lines_above[-1]:
        return text
    columns = [slice(*dashes.span()) for dashes in re.finditer("-+", ruler[0])]
    lines = text.split("\n")[len(lines_above) - 1 :]
    parted = ("\t".join(line[column].strip().replace("\t", " ") for column in columns) for line in lines)
    return "\n" * (len(lines_above) - 1) + "\n".join(parted) + "\n"


def read_sacct(table: Table, decimal_mark: str | None) -> ImportedRun:
    notes: list[str] = []
    cells = Cells(table, _NUMERIC, decimal_mark, lenient=True, no_value=_NO_VALUE)
    return ImportedRun(ENGINE, map(with_cause, with_jobs(_tasks(cells, notes), lambda task: False)), notes)


def _tasks(cells: Cells, notes: list[str]) -> Iterator[ImportedTask]:
    jobs: list[_Job] = []
    by_id: dict[str, _Job | None] = {}  # None for one that has not ended.
    latest, unfinished, has_cut_names = "", 0, False
    for number, _ in enumerate(cells.rows(), 1):
        whole_id = cells.text("jobid") or cells.text("jobidraw") or f"row {number}"
        job_id, _, step = whole_id.partition(".")
        is_step = bool(step) or (whole_id.endswith("+") and cells.text("jobname") in ("batch", "extern"))
        job_id = latest if is_step and not step else job_id
        state = _state(cells)
        if not is_step or job_id not in by_id:
            task = _task(cells, number, job_id, state, is_step) if state else None
            earlier, latest = by_id.get(job_id), job_id
            if task and earlier and not earlier.has_own_row:  # A spreadsheet has sorted its steps first.
                earlier.task, earlier.has_own_row = task, True
                continue
            by_id[job_id] = job = _Job(task, not is_step) if task else None
            jobs += [job] if job else []
            unfinished += job is None
            has_cut_names |= (cells.text("jobname") or "").endswith("+")
        if is_step and (job := by_id[job_id]) and not step.startswith("ex"):
            job.steps.append(usage := _usage(cells))
            ranks = cells.integer("ntasks") or (
                1 if step[:1] in ("b", "") else _most_ranks(cells, job, usage)
            )
            job.ceiling_bytes = max(job.ceiling_bytes, ranks * (usage.peak_memory_bytes or 0))
            job.ran_out_of_memory |= state == "OUT_OF_MEMORY"
    yield from map(_with_steps, jobs)
    if any(_UUID.fullmatch(job.task.step) for job in jobs):
        notes.append("Snakemake's Slurm plugin has each job's rule only in Comment. Add that to --format.")
    notes += (*_notes(cells.table, unfinished, has_cut_names), *cells.notes())


def _most_ranks(cells: Cells, job: _Job, step: Usage) -> int:
    """Return how many ranks a step without NTasks can have had: one a core, if two fit in its memory."""
    task = job.task
    is_rule = cells.text("jobname") == "python" and _UUID.match(task.name)  # The plugin's own `srun -n1`.
    if is_rule or 2 * (step.peak_memory_bytes or 0) > (task.request.memory_bytes or math.inf):
        return 1
    return _cores(cells) or round(task.request.cores or 1)


def _cores(cells: Cells) -> int | None:
    listed = re.search(r"\bcpu=(\d{1,9})(?:,|$)", cells.text("alloctres") or "")
    return cells.integer("alloccpus") or cells.integer("ncpus") or (int(listed[1]) if listed else 0) or None


def _state(cells: Cells) -> str | None:
    """None if it has not ended. Fixed width cuts a state short, as in OUT_OF_ME+."""
    word = (cells.text("state") or "COMPLETED").upper().partition(" ")[0].removesuffix("+")
    return next((state for state in _CAUSES if state.startswith(word)), None)


def _task(cells: Cells, row: int, job_id: str, state: str, is_step: bool) -> ImportedTask:
    array, _, index = job_id.partition("_")
    name = (None if is_step else cells.text("jobname")) or (f"array {array}" if index else "job")
    step = next(filter(None, match.groups())) if (match := re.fullmatch(_ENGINES_NAME, name)) else name
    label = index or None
    if _UUID.fullmatch(name) and (rule := _RULE.fullmatch(cells.text("comment") or "")):
        step, label = rule.groups()
    resources = cells.text("alloctres") or ""
    allocated = dict(re.findall(r"([^=,]+)=([^,+]*)(?:,|$)", resources))
    cores = _cores(cells)
    memory_bytes = _memory_bytes(cells, allocated.get("mem"), cores)
    submit_ns, start_ns, end_ns = map(cells.time_ns, ("submit", "start", "end"))
    elapsed_s = _first(cells.seconds("elapsedraw"), cells.seconds("elapsed", slurm=True))
    if elapsed_s is None and start_ns and end_ns:
        elapsed_s = (end_ns - start_ns) / NS_PER_S
    core_s = _first(cells.seconds("cputimeraw"), cells.seconds("cputime", slurm=True))
    elapsed_s = _first(elapsed_s, core_s / cores if cores and core_s is not None else None)
    cores = cores or (round(core_s / elapsed_s) if core_s and elapsed_s else None)
    start_ns = start_ns or (
        end_ns - round(elapsed_s * NS_PER_S) if end_ns and elapsed_s is not None else None
    )
    code, signal = map(int, re.findall(r"\d{1,3}", f"{cells.text('exitcode') or ''}:0:0")[:2])
    minutes = cells.integer("timelimitraw")
    return ImportedTask(
        row=row,
        name=f"{name} ({job_id})",
        step=step,
        failed=state != "COMPLETED",
        attempt=None,
        job_id=None if job_id.endswith("+") else job_id,
        start_ns=start_ns,
        duration_s=elapsed_s,
        request=shared_request(
            cores=cells.integer("reqcpus") or cores,
            memory_bytes=memory_bytes,
            walltime_s=cells.seconds("timelimit", slurm=True) or (minutes and 60 * minutes) or None,
        ),
        usage=_usage(cells),
        exit_code=code if cells.text("exitcode") and not signal else None,
        signal=signal_name(signal) if state == "FAILED" and 0 < signal < 65 else None,
        cause=_CAUSES[state],
        attributes={
            attr.BATCH_SYSTEM: "slurm",
            attr.BATCH_JOB_ID: job_id,
            attr.BATCH_STATE: state,
            attr.BATCH_PARTITION: cells.text("partition"),
            attr.HOST: cells.text("nodelist"),
            attr.LABEL: label,
            attr.ALLOCATED_CORES: cores,
            attr.BATCH_ACCELERATORS: accelerators_in(resources),
            attr.QUEUE_DURATION: (start_ns - submit_ns) / NS_PER_S
            if submit_ns and start_ns and start_ns >= submit_ns
            else None,
        },
    )


def _first(*values: float | None) -> float | None:
    return next((value for value in values if value is not None), None)


def _memory_bytes(cells: Cells, allocated: str | None, cores: int | None) -> int | None:
    """Before Slurm 21.08, ReqMem ends in c for each core or n for each node."""
    match = re.fullmatch(r"(\d{1,12}(?:[.,]\d+)?)([KMGT]?)([cn]?)", allocated or cells.text("reqmem") or "")
    if match is None:
        return cells.size("reqmem", KIB) or None
    amount = float(match[1].replace(",", ".")) * (KIB ** ("KMGT".index(match[2]) + 1) if match[2] else MIB)
    times = {"c": cores or 0, "n": cells.integer("nnodes") or 1}.get(match[3], 1)
    return round(amount * times) or None


def _usage(cells: Cells) -> Usage:
    """Zero is what Slurm prints for a job that ended before its first reading, or with -X."""
    peak = cells.size("maxrss", KIB) or None
    return Usage(
        cpu_s=cells.seconds("totalcpu", slurm=True) or None,
        peak_memory_bytes=peak,
        peak_rss_bytes=peak,
        read_bytes=cells.size("maxdiskread", KIB) or None,
        written_bytes=cells.size("maxdiskwrite", KIB) or None,
    )


def _with_steps(job: _Job) -> ImportedTask:
    task, steps = job.task, job.steps
    every = [task.usage, *steps] if job.has_own_row else steps
    peak = max((each.peak_memory_bytes or 0 for each in every), default=0) or None
    usage = Usage(
        cpu_s=(task.usage.cpu_s if job.has_own_row else None)
        or sum(each.cpu_s or 0 for each in steps)
        or None,
        peak_memory_bytes=peak,
        peak_rss_bytes=peak,
        read_bytes=sum(each.read_bytes or 0 for each in every) or None,
        written_bytes=sum(each.written_bytes or 0 for each in every) or None,
    )
    cause = causes.OUT_OF_MEMORY if task.failed and job.ran_out_of_memory else task.cause
    if peak is None or job.ceiling_bytes <= peak:
        return replace(task, usage=usage, cause=cause)
    ceiling = {attr.MEMORY_CEILING: max(peak, min(job.ceiling_bytes, task.request.memory_bytes or 2**62))}
    usage = usage._replace(partial=True, note=_RANKS)
    return replace(task, usage=usage, cause=cause, attributes={**task.attributes, **ceiling})


def _notes(table: Table, unfinished: int, has_cut_names: bool) -> Iterator[str]:
    columns = set(table.columns)
    if "maxrss" in columns:
        yield "MaxRSS is sampled, is of a step's largest rank, and under cgroups may include page cache."
    has_time = columns & {"elapsed", "elapsedraw", "end", "cputime", "cputimeraw"}
    if not has_time or not {"maxrss", "totalcpu", "state"} <= columns or has_cut_names:
        cut = "Fixed width has cut some names short. " if has_cut_names else ""
        yield f"{cut}This gives the most: sacct -P --format={FORMAT}"
    if unfinished:
        yield f"{counted(unfinished, 'job')} that had not ended left out."
