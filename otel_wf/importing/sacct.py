"""Slurm's own account of jobs, as ``sacct`` prints it, with ``-P`` or in columns of fixed width."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from otel_wf.base.text import counted, signal_name
from otel_wf.base.units import KIB, MIB, NS_PER_S
from otel_wf.conventions import causes, spans as kinds
from otel_wf.importing.cells import Cells
from otel_wf.importing.imported import ImportedRun, with_cause, with_jobs
from otel_wf.importing.table import HEADER_WITHIN, Table
from otel_wf.recording.records import TaskRecord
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


@dataclass(slots=True)
class _Job:
    task: TaskRecord
    has_own_row: bool
    own_cpu_s: float = 0
    steps_cpu_s: float = 0
    peak_bytes: int = 0
    ceiling_bytes: int = 0  # The most that the ranks of one of its steps can have used together.
    read_bytes: int = 0
    written_bytes: int = 0
    ran_out_of_memory: bool = False

    def add_row(self, cells: Cells, step: str | None) -> None:
        """Add the usage in the job's own row, or in that of one of its steps."""
        peak_bytes, cpu_s = cells.size("maxrss", KIB) or 0, cells.seconds("totalcpu", slurm=True) or 0
        self.peak_bytes = max(self.peak_bytes, peak_bytes)
        self.read_bytes += cells.size("maxdiskread", KIB) or 0
        self.written_bytes += cells.size("maxdiskwrite", KIB) or 0
        if step is None:
            self.own_cpu_s = cpu_s
            return
        ranks = cells.integer("ntasks") or (self._most_ranks(cells, peak_bytes) if step[:1].isdigit() else 1)
        self.steps_cpu_s += cpu_s
        self.ceiling_bytes = max(self.ceiling_bytes, ranks * peak_bytes)
        self.ran_out_of_memory |= _state(cells) == "OUT_OF_MEMORY"

    def _most_ranks(self, cells: Cells, peak_bytes: int) -> int:
        """Return how many ranks a step without NTasks can have had: one a core, if two fit in its memory."""
        is_rule = cells.text("jobname") == "python" and _UUID.match(
            self.task.name
        )  # The plugin's `srun -n1`.
        if is_rule or 2 * peak_bytes > (self.task.requested_memory_bytes or math.inf):
            return 1
        return _cores(cells) or round(self.task.requested_cores or 1)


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


def _tasks(cells: Cells, notes: list[str]) -> Iterator[TaskRecord]:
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
            else:
                by_id[job_id] = job = _Job(task, not is_step) if task else None
                jobs += [job] if job else []
                unfinished += job is None
                has_cut_names |= (cells.text("jobname") or "").endswith("+")
        if (job := by_id[job_id]) and not step.startswith("ex"):
            job.add_row(cells, step if is_step else None)
    yield from map(_with_steps, jobs)
    if any(_UUID.fullmatch(job.task.step) for job in jobs):
        notes.append("Snakemake's Slurm plugin has each job's rule only in Comment. Add that to --format.")
    notes += (*_notes(cells.table, unfinished, has_cut_names), *cells.notes())


def _cores(cells: Cells) -> int | None:
    listed = re.search(r"\bcpu=(\d{1,9})(?:,|$)", cells.text("alloctres") or "")
    return cells.integer("alloccpus") or cells.integer("ncpus") or (int(listed[1]) if listed else 0) or None


def _state(cells: Cells) -> str | None:
    """Read a job's final state, or give None. Fixed width cuts a state short, as in OUT_OF_ME+."""
    word = (cells.text("state") or "COMPLETED").upper().partition(" ")[0].removesuffix("+")
    return next((state for state in _CAUSES if state.startswith(word)), None)


def _task(cells: Cells, row: int, job_id: str, state: str, is_step: bool) -> TaskRecord:
    array, _, index = job_id.partition("_")
    name = (None if is_step else cells.text("jobname")) or (f"array {array}" if index else "job")
    step = next(filter(None, match.groups())) if (match := re.fullmatch(_ENGINES_NAME, name)) else name
    label = index or None
    if _UUID.fullmatch(name) and (rule := _RULE.fullmatch(cells.text("comment") or "")):
        step, label = rule[1], label or rule[2]  # All of an array's jobs have the first one's comment.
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
    return TaskRecord(
        imported_row=row,
        name=f"{name} ({job_id})",
        step=step,
        label=label,
        status=kinds.SUCCEEDED if state == "COMPLETED" else kinds.FAILED,
        attempt=0,
        job_id=None if job_id.endswith("+") else job_id,
        start_ns=start_ns,
        duration_s=elapsed_s,
        queue_s=(start_ns - submit_ns) / NS_PER_S
        if submit_ns and start_ns and start_ns >= submit_ns
        else None,
        requested_cores=cells.integer("reqcpus") or cores,
        requested_memory_bytes=memory_bytes,
        requested_walltime_s=cells.seconds("timelimit", slurm=True) or (minutes and 60 * minutes) or None,
        exit_code=code if cells.text("exitcode") and not signal else None,
        signal=signal_name(signal) if state == "FAILED" and 0 < signal < 65 else None,
        cause=_CAUSES[state],
        batch_system="slurm",
        batch_id=job_id,
        batch_state=state,
        partition=cells.text("partition"),
        host=cells.text("nodelist"),
        allocated_cores=cores,
        allocated_accelerators=accelerators_in(resources),
    )


def _first(*values: float | None) -> float | None:
    return next((value for value in values if value is not None), None)


def _memory_bytes(cells: Cells, allocated: str | None, cores: int | None) -> int | None:
    """Read a job's memory. Before Slurm 21.08, ReqMem ends in c for each core or n for each node."""
    match = re.fullmatch(r"(\d{1,12}(?:[.,]\d+)?)([KMGT]?)([cn]?)", allocated or cells.text("reqmem") or "")
    if match is None:
        return cells.size("reqmem", KIB) or None
    amount = float(match[1].replace(",", ".")) * (KIB ** ("KMGT".index(match[2]) + 1) if match[2] else MIB)
    times = {"c": cores or 0, "n": cells.integer("nnodes") or 1}.get(match[3], 1)
    return round(amount * times) or None


def _with_steps(job: _Job) -> TaskRecord:
    """Give a job the usage of its steps. Zero is what Slurm prints for no reading, so it is not measured."""
    task, peak = job.task, job.peak_bytes or None
    has_ranks = job.ceiling_bytes > job.peak_bytes
    ceiling_bytes = max(
        job.peak_bytes, min(job.ceiling_bytes, task.requested_memory_bytes or job.ceiling_bytes)
    )
    return task._replace(
        cpu_s=job.own_cpu_s or job.steps_cpu_s or None,
        peak_memory_bytes=peak,
        peak_rss_bytes=peak,
        read_bytes=job.read_bytes or None,
        written_bytes=job.written_bytes or None,
        memory_ceiling_bytes=ceiling_bytes if has_ranks else None,
        usage_partial=has_ranks,
        usage_note=_RANKS if has_ranks else None,
        cause=causes.OUT_OF_MEMORY if task.failed and job.ran_out_of_memory else task.cause,
    )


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
