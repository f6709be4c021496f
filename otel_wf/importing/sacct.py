"""Slurm's own account of jobs, as ``sacct`` prints it, with ``-P`` or in columns of fixed width."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from otel_wf.base.text import counted, signal_name
from otel_wf.base.units import KIB, MIB, NS_PER_S
from otel_wf.conventions import causes, spans as kinds
from otel_wf.importing.cells import Cells, Layout, ReadCell, Row
from otel_wf.importing.imported import TableKind, seconds_between, with_cause, with_jobs
from otel_wf.importing.table import HEADER_WITHIN
from otel_wf.recording.records import TaskRecord
from otel_wf.schedulers.slurm_jobs import accelerators_in

FORMAT = (
    "JobID,JobName,Partition,State,ExitCode,Submit,Start,Elapsed,Timelimit,AllocTRES,MaxRSS,TotalCPU,NodeList"
    ",NTasks,Comment"
)
_CAUSES = {
    "COMPLETED": None,
    "FAILED": None,
    "OUT_OF_MEMORY": causes.OUT_OF_MEMORY,
    **dict.fromkeys(("TIMEOUT", "DEADLINE"), causes.TIME_LIMIT),
    **dict.fromkeys(("NODE_FAIL", "BOOT_FAIL"), causes.NODE_LOST),
    **dict.fromkeys(("CANCELLED", "PREEMPTED", "REQUEUED"), causes.CANCELLED),
}
_NO_VALUE = ("unknown", "none assigned", "unlimited", "partition_limit", "invalid", "0?", "16?")
# Engines put a number or a sample into each job's name.
_ENGINES_NAME = r"toil_job_\d+_(.+)|nf-(.+?)(?:_\(.*)?|snakejob\.(\w+)\.\d+\.sh"
# Snakemake's Slurm plugin names every job of a run by one UUID, and puts the rule in the comment.
_UUID = re.compile(r"(?:.*_)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_RULE = re.compile(r"rule_(.+?)(?:_wildcards_(.*))?")
_RANKS = "Its memory is that of its largest rank, and it may have had several."
_RULER = r"(?m)^ *-+(?: -+)+ *$"
_MEMORY = r"(\d{1,12}(?:[.,]\d+)?)([KMGT]?)([cn]?)"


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

    def add_row(self, row: Row, step: str | None) -> None:
        """Add the usage in the job's own row, or in that of one of its steps."""
        peak_bytes, cpu_s = row.get("maxrss", 0), row.get("totalcpu", 0)
        self.peak_bytes = max(self.peak_bytes, peak_bytes)
        self.read_bytes += row.get("maxdiskread", 0)
        self.written_bytes += row.get("maxdiskwrite", 0)
        if step is None:
            self.own_cpu_s = cpu_s
            return
        ranks = row.get("ntasks") or (self._most_ranks(row, peak_bytes) if step[:1].isdigit() else 1)
        self.steps_cpu_s += cpu_s
        self.ceiling_bytes = max(self.ceiling_bytes, ranks * peak_bytes)
        self.ran_out_of_memory |= row.get("state") == "OUT_OF_MEMORY"

    def _most_ranks(self, row: Row, peak_bytes: int) -> int:
        """Return how many ranks a step without NTasks can have had: one a core, if two fit in its memory."""
        is_rule = row.get("jobname") == "python" and _UUID.match(self.task.name)  # The plugin's `srun -n1`.
        if is_rule or 2 * peak_bytes > (self.task.requested_memory_bytes or math.inf):
            return 1
        return _cores(row) or round(self.task.requested_cores or 1)

    def with_usage(self) -> TaskRecord:
        """Give its task with the usage of its steps. Slurm prints zero for no reading."""
        task, has_ranks = self.task, self.ceiling_bytes > self.peak_bytes
        ceiling_bytes = min(self.ceiling_bytes, task.requested_memory_bytes or self.ceiling_bytes)
        return task._replace(
            cpu_s=self.own_cpu_s or self.steps_cpu_s or None,
            peak_memory_bytes=self.peak_bytes or None,
            peak_rss_bytes=self.peak_bytes or None,
            read_bytes=self.read_bytes or None,
            written_bytes=self.written_bytes or None,
            memory_ceiling_bytes=max(self.peak_bytes, ceiling_bytes) if has_ranks else None,
            usage_partial=has_ranks,
            usage_note=_RANKS if has_ranks else None,
            cause=causes.OUT_OF_MEMORY if task.failed and self.ran_out_of_memory else task.cause,
        )


def with_separators(text: str) -> str:
    """Rewrite fixed-width output as ``-P`` prints it. Its ruler shows each column, also an empty one."""
    ruler = re.search(_RULER, text[:20_000])
    lines_above = text[: ruler.start()].split("\n")[:-1] if ruler else []
    if not ruler or not 0 < len(lines_above) < HEADER_WITHIN or "JobID" not in lines_above[-1]:
        return text
    columns = [slice(*dashes.span()) for dashes in re.finditer("-+", ruler[0])]
    lines = text.split("\n")[len(lines_above) - 1 :]
    parted = ("\t".join(line[column].strip().replace("\t", " ") for column in columns) for line in lines)
    return "\n" * (len(lines_above) - 1) + "\n".join(parted) + "\n"


def _tasks(cells: Cells, notes: list[str]) -> Iterator[TaskRecord]:
    jobs: list[_Job] = []
    by_id: dict[str, _Job | None] = {}  # None for one that has not ended.
    latest, unfinished, has_cut_names, columns = "", 0, False, set(cells.table.columns)
    for row in cells.rows():
        whole_id = row.get("jobid") or row.get("jobidraw") or f"row {cells.count}"
        job_id, _, step = whole_id.partition(".")
        is_step = bool(step) or (whole_id.endswith("+") and row.get("jobname") in ("batch", "extern"))
        job_id = latest if is_step and not step else job_id
        if not is_step or job_id not in by_id:
            state = row.get("state", "COMPLETED")
            task = _task(row, cells.count, job_id, state, is_step) if state else None
            earlier, latest = by_id.get(job_id), job_id
            if task and earlier and not earlier.has_own_row:  # A spreadsheet has sorted its steps first.
                earlier.task, earlier.has_own_row = task, True
            else:
                by_id[job_id] = job = _Job(task, not is_step) if task else None
                jobs += [job] if job else []
                unfinished += job is None
                has_cut_names |= row.get("jobname", "").endswith("+")
        if (job := by_id[job_id]) and not step.startswith("ex"):
            job.add_row(row, step if is_step else None)
    yield from map(with_cause, with_jobs(map(_Job.with_usage, jobs), set()))
    if any(_UUID.fullmatch(job.task.step) for job in jobs):
        notes.append("Snakemake's Slurm plugin has each job's rule only in Comment. Add that to --format.")
    if "maxrss" in columns:
        notes.append(
            "MaxRSS is sampled, is of a step's largest rank, and under cgroups may include page cache."
        )
    has_time = columns & {"elapsed", "elapsedraw", "end", "cputime", "cputimeraw"}
    if not has_time or not {"maxrss", "totalcpu", "state"} <= columns or has_cut_names:
        cut = "Fixed width has cut some names short. " if has_cut_names else ""
        notes.append(f"{cut}This gives the most: sacct -P --format={FORMAT}")
    if unfinished:
        notes.append(f"{counted(unfinished, 'job')} that had not ended left out.")
    notes += cells.notes()


def _task(row: Row, number: int, job_id: str, state: str, is_step: bool) -> TaskRecord:
    get, (array, _, index) = row.get, job_id.partition("_")
    name = (None if is_step else get("jobname")) or (f"array {array}" if index else "job")
    step = next(filter(None, match.groups())) if (match := re.fullmatch(_ENGINES_NAME, name)) else name
    label = index or None
    if _UUID.fullmatch(name) and (rule := _RULE.fullmatch(get("comment", ""))):
        step, label = rule[1], label or rule[2]  # All of an array's jobs have the first one's comment.
    cores, start_ns, end_ns, core_s = _cores(row), get("start"), get("end"), get("cputimeraw", get("cputime"))
    memory_bytes = _memory_bytes(row, cores)
    elapsed_s = get("elapsedraw", get("elapsed", seconds_between(start_ns, end_ns)))
    if elapsed_s is None and cores and core_s is not None:
        elapsed_s = core_s / cores
    cores = cores or (round(core_s / elapsed_s) if core_s and elapsed_s else None)
    if start_ns is None and end_ns and elapsed_s is not None:
        start_ns = end_ns - round(elapsed_s * NS_PER_S)
    code, signal = map(int, re.findall(r"\d{1,3}", f"{get('exitcode', '')}:0:0")[:2])
    return TaskRecord(
        imported_row=number,
        name=f"{name} ({job_id})",
        step=step,
        label=label,
        status=kinds.SUCCEEDED if state == "COMPLETED" else kinds.FAILED,
        attempt=0,
        job_id=None if job_id.endswith("+") else job_id,
        start_ns=start_ns,
        duration_s=elapsed_s,
        queue_s=seconds_between(get("submit"), start_ns),
        requested_cores=get("reqcpus") or cores,
        requested_memory_bytes=memory_bytes,
        requested_walltime_s=get("timelimit") or 60 * get("timelimitraw", 0) or None,
        exit_code=code if "exitcode" in row and not signal else None,
        signal=signal_name(signal) if state == "FAILED" and 0 < signal < 65 else None,
        cause=_CAUSES[state],
        batch_system="slurm",
        batch_id=job_id,
        batch_state=state,
        partition=get("partition"),
        host=get("nodelist"),
        allocated_cores=cores,
        allocated_accelerators=accelerators_in(get("alloctres", "")),
    )


def _cores(row: Row) -> int | None:
    listed = re.search(r"\bcpu=(\d{1,9})(?:,|$)", row.get("alloctres", ""))
    return row.get("alloccpus") or row.get("ncpus") or (int(listed[1]) if listed else 0) or None


def _memory_bytes(row: Row, cores: int | None) -> int | None:
    """Read a job's memory. Before Slurm 21.08, ReqMem ends in c for each core or n for each node."""
    allocated = re.search(rf"(?:^|,)mem={_MEMORY}(?:,|$)", row.get("alloctres", ""))
    if not (match := allocated or re.fullmatch(_MEMORY, row.get("reqmem", ""))):
        return None
    amount = float(match[1].replace(",", ".")) * (KIB ** ("KMGT".index(match[2]) + 1) if match[2] else MIB)
    return round(amount * {"c": cores or 0, "n": row.get("nnodes") or 1}.get(match[3], 1)) or None


def _request(cells: Cells, cell: str) -> str:
    """Give ReqMem in Slurm's own form, also where a person has typed it in another."""
    return cell if re.fullmatch(_MEMORY, cell) else f"{cells.size(cell) // KIB}K"


def _state(cells: Cells, cell: str) -> str | None:
    """Read a job's final state, or give None. Fixed width cuts a state short, as in OUT_OF_ME+."""
    word = cell.upper().partition(" ")[0].removesuffix("+")
    return next((state for state in _CAUSES if state.startswith(word)), None)


_COLUMNS: dict[str, ReadCell | None] = {
    **dict.fromkeys(("jobid", "jobidraw", "jobname", "partition", "exitcode"), Cells.text),
    **dict.fromkeys(("alloctres", "nodelist", "comment"), Cells.text),
    **dict.fromkeys(("alloccpus", "ncpus", "reqcpus", "nnodes", "ntasks", "timelimitraw"), Cells.integer),
    **dict.fromkeys(("maxrss", "maxdiskread", "maxdiskwrite"), Cells.size),
    **dict.fromkeys(("elapsed", "elapsedraw", "timelimit"), Cells.seconds),
    **dict.fromkeys(("totalcpu", "cputime", "cputimeraw"), Cells.seconds),
    **dict.fromkeys(("submit", "start", "end"), Cells.time),
    **dict.fromkeys(("account", "user")),
    "reqmem": _request,
    "state": _state,
}
SACCT = TableKind(
    "sacct",
    Layout(_COLUMNS, ["reqmem"], has_minutes=True, no_value=_NO_VALUE),
    _tasks,
    mark={"jobid"},
    needs={"jobid", "jobidraw"},
    refusal=f"this is sacct's output without JobID. Use sacct -P --format={FORMAT}",
)
