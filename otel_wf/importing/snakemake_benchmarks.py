"""The files that a Snakemake rule's ``benchmark:`` writes, as TSV or as JSON lines."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path, PurePath

from otel_wf.base.text import one_line
from otel_wf.base.units import MIB
from otel_wf.importing.cells import Cells, Layout, ReadCell, Row
from otel_wf.importing.imported import ImportedRun
from otel_wf.importing.table import Table
from otel_wf.recording.records import TaskRecord

Tables = Mapping[Path, Table]
_FIGURES = ("s", "max_rss", "max_pss", "io_in", "io_out", "mean_load", "cpu_time", "threads")
_COLUMNS: dict[str, ReadCell | None] = {
    **dict.fromkeys(_FIGURES, Cells.number),
    **dict.fromkeys(("rule_name", "wildcards", "resources", "input_size_mb"), Cells.text),
    **dict.fromkeys(("h:m:s", "max_vms", "max_uss")),
}
BENCHMARK = Layout(_COLUMNS, ("max_vms", "max_uss"))
_NO_NAME = r"(?i)bench(?:mark)?s?|logs?|results?|txt|[tc]sv|jsonl?|gz|out|stdin|"
_NAMED_AS_A_SAMPLE = r"(?i:sample|chr|rep|run|lane|patient|s)_?(?:\d+|[a-zA-Z])|[A-Z]{1,3}|[a-z]"
# As hisat2 or bam2fq.
_LIKE_A_TOOL = r"(?!(?i:sample|chr|rep|run|lane|patient)\d)[A-Za-z][a-z]{2,}\d[a-z]*|\D*"


def is_benchmark(table: Table) -> bool:
    return {"s", "max_rss"} <= set(table.columns)


def as_table(text: str) -> str:
    """Rewrite JSON lines as the TSV that Snakemake would have written. Other text stays as it is."""
    if not re.match(r'\s*\{.*"max_rss"', text[:10_000]):
        return text
    try:
        rows = [json.loads(line) for line in text.splitlines() if line.strip()]
        names = [name for name in rows[0] if name in _COLUMNS]
        lines = [names, *([" ".join(str(row.get(name)).split()) for name in names] for row in rows)]
    except (ValueError, AttributeError, TypeError, RecursionError):
        return text
    return "".join("\t".join(line) + "\n" for line in lines)


def read_benchmarks(tables: Tables, top: Path, mark: str | None) -> ImportedRun:
    """Read each row of the files below ``top`` as a task. ``repeat()`` writes several to a file."""
    notes: list[str] = []
    return ImportedRun("snakemake", _tasks(tables, top, mark, notes), notes)


def _tasks(tables: Tables, top: Path, mark: str | None, notes: list[str]) -> Iterator[TaskRecord]:
    numbers, guessed = count(1), None
    for place, table in tables.items():
        path, cells = _telling(place.absolute(), top), Cells(table, BENCHMARK, mark)
        for row in cells.rows():
            yield (task := _task(row, path, next(numbers)))
            guessed = guessed or (None if "rule_name" in row else one_line(f"{path} is of {task.step}"))
        notes.extend(f"{one_line(str(path))}: {note}" for note in cells.notes() if len(notes) < 20)
    notes.append("Snakemake samples a job every 30 s after its first 15, and keeps no file of a failed one.")
    if guessed:
        notes.append(f"Steps are guessed from paths: {guessed}. --benchmark-extended makes them exact.")


def _telling(path: Path, top: Path) -> PurePath:
    """Keep the part of a path that may name a rule: what follows a folder of benchmarks, or else ``top``."""
    marks = [n for n, part in enumerate(path.parts[:-1]) if part.lower() in ("benchmark", "benchmarks")]
    return PurePath(*path.parts[marks[-1] + 1 :]) if marks else path.relative_to(top)


def _task(row: Row, path: PurePath, number: int) -> TaskRecord:
    step, label = _names(path)
    if rule := row.get("rule_name"):
        values = re.findall(r"""['"]: ['"](.*?)['"][,}]""", row.get("wildcards", ""))
        step, label = rule, ",".join(values) or None

    def mib(column: str) -> int | None:
        return round(row[column] * MIB) if column in row else None

    rss = mib("max_rss") or None  # A job that ended before the first sample has 0 or NA in every column.
    seconds, load = row.get("s"), row.get("mean_load")
    cpu_s = row.get("cpu_time") or (load / 100 * seconds if load and seconds else None)
    sizes = re.findall(r"""['"]: (\d[\d.e+-]{0,30})[,}]""", row.get("input_size_mb", ""))
    memory = re.search(r"""['"]mem_mb['"]: (\d{1,12})\b""", row.get("resources", ""))
    return TaskRecord(
        imported_row=number,
        name=f"{step} ({label})" if label else step,
        step=step,
        label=label,
        job_id=f"row-{number}",
        duration_s=seconds,
        requested_cores=row.get("threads"),
        requested_memory_bytes=int(memory[1]) * 10**6 if memory else None,
        cpu_s=cpu_s if rss else None,
        peak_memory_bytes=mib("max_pss") or rss,
        peak_rss_bytes=rss,
        storage_read_bytes=mib("io_in") if rss else None,
        storage_written_bytes=mib("io_out") if rss else None,
        input_bytes=round(sum(map(float, sizes)) * MIB) if sizes else None,
    )


def _names(path: PurePath) -> tuple[str, str | None]:
    """Guess the step and the label from align/NA12878.tsv, NA12878.align.benchmark.txt or align_S1.txt."""
    parts = [part for part in re.split(r"[/.]", str(path)) if not re.fullmatch(_NO_NAME, part)]
    words = (word for part in parts[-1:] for word in re.split(r"[_-]", part) if not _is_sample(word))
    guesses = (*(part for part in parts if not _is_sample(part)), "_".join(words), *parts[:-1], "rule")
    step = next(filter(None, guesses))
    rest = (part.replace(step, "").strip("_-") for part in parts)
    return step, ".".join(filter(None, rest)) or None


def _is_sample(name: str) -> bool:
    has_number = not all(re.fullmatch(_LIKE_A_TOOL, word) for word in re.split(r"[_-]", name))
    return has_number or bool(re.fullmatch(_NAMED_AS_A_SAMPLE, name))
