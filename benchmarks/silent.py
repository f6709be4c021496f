"""Scores the finding of failures in tasks that pass: ``python -m benchmarks.silent [--biowdl FOLDER]``.

FOLDER is a checkout of https://github.com/biowdl/tasks. Its tasks' commands are run as they are written.
"""

import argparse
import tempfile
from pathlib import Path

from tests.corpus.silent import is_held_out, suspects
from tests.corpus.silent_cases import HEALTHY, SILENT
from tests.support.workspace import Workspace

BAM, VCF = {"inputBam": "in.bam", "inputBamIndex": "in.bam.bai"}, {"inputFile": "in.vcf.gz"}
INDEXED_VCF = {**VCF, "inputFileIndex": "in.vcf.gz.tbi"}
INDEX = {"fastaFile": "ref.fa", "indexFiles": ["ref.fa.bwt"]}
MEM = {"read1": "1.fq", "bwaIndex": INDEX, "outputPrefix": "o/out", "threads": 1, "sortThreads": 1}
# The document, the task and its inputs.
PUBLIC_HEALTHY = [
    ("bwa", "Mem", {**MEM, "read2": "2.fq"}),
    ("bwa", "Mem", {**MEM, "read1": "tiny.fq"}),
    ("bwa", "Index", {"fasta": "../elsewhere.fa"}),
    ("samtools", "BgzipAndIndex", {"inputFile": "in.vcf", "outputDir": "o"}),
    ("samtools", "DictAndFaidx", {"inputFile": "../elsewhere.fa"}),
    ("samtools", "Faidx", {"inputFile": "../../data/ref.fa", "outputDir": "o"}),
    ("samtools", "Fastq", {**BAM, "outputRead1": "o/1.fq"}),
    ("samtools", "FilterShortReadsBam", {"bamFile": "in.bam", "outputPathBam": "o/out.bam"}),
    ("samtools", "Flagstat", {**BAM, "outputPath": "o/stats"}),
    ("samtools", "Index", {"bamFile": "noindex.bam", "outputBamPath": "o/out.bam"}),
    ("samtools", "Merge", {"bamFiles": ["in.bam", "noindex.bam"], "outputBamPath": "o/out.bam"}),
    ("samtools", "Sort", {"inputBam": "unsorted.bam", "outputPath": "o/out.bam"}),
    ("samtools", "Tabix", {**VCF, "outputFilePath": "o/out.vcf.gz"}),
    ("samtools", "View", {"inFile": "in.bam", "outputFileName": "o/out.bam"}),
    ("bcftools", "Annotate", {**INDEXED_VCF, "outputPath": "o/out.vcf.gz"}),
    ("bcftools", "Sort", {"inputFile": "unsorted.vcf.gz", "outputPath": "o/out.vcf.gz"}),
    ("bcftools", "Stats", {"inputVcf": "in.vcf.gz", "inputVcfIndex": "in.vcf.gz.tbi"}),
    ("bcftools", "View", {**INDEXED_VCF, "outputPath": "o/out.vcf.gz"}),
    ("common", "AppendToStringArray", {"array": ["a"], "string": "b"}),
    (
        "common",
        "ConcatenateTextFiles",
        {"fileList": ["1.fq.gz", "2.fq.gz"], "combinedFilePath": "o/a", "unzip": True},
    ),
    ("common", "Copy", {"inputFile": "t.tsv", "outputPath": "o/t.tsv"}),
    ("common", "CreateLink", {"inputFile": "t.tsv", "outputPath": "link.tsv"}),
    ("common", "TextToFile", {"text": "Error rates"}),
]
PUBLIC_SILENT = [("bwa", ("bwa", "Mem", {**MEM, "read2": "other.fq"}))]


def command_of(folder: Path, document: str, name: str, inputs: dict[str, object]) -> str:
    import WDL

    class Library(WDL.StdLib.Base):
        def _devirtualize_filename(self, filename: str) -> str:
            return __file__  # Tasks ask for their inputs' sizes only to work out their requests.

    task = next(each for each in WDL.load(str(folder / f"{document}.wdl")).tasks if each.name == name)
    given = {key: value for key, value in inputs.items() if key in task.available_inputs}
    values, library = WDL.values_from_json(given, task.available_inputs), Library(task.effective_wdl_version)
    waiting = [each for each in (*(task.inputs or ()), *task.postinputs) if each.name not in values]
    for declared in waiting:
        try:
            value = declared.expr.eval(values, library) if declared.expr else WDL.Value.Null()
            values = values.bind(declared.name, value)
        except WDL.Error.EvalError:
            waiting += [declared] if waiting.count(declared) < 3 else []  # It needs a later one.
    return str(task.command.eval(values, library).value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--biowdl", type=Path, metavar="FOLDER")
    parser.add_argument("--part", choices=("first", "held-out"))
    options = parser.parse_args()
    silent, healthy = list(SILENT), list(HEALTHY)
    if options.biowdl:
        silent += [(program, command_of(options.biowdl, *task)) for program, task in PUBLIC_SILENT]
        healthy += [command_of(options.biowdl, *task) for task in PUBLIC_HEALTHY]
    for part in [options.part] if options.part else ("first", "held-out"):
        bad, good = (
            [case for n, case in enumerate(cases) if is_held_out(n) == (part == "held-out")]
            for cases in (silent, healthy)
        )
        for statuses in (True, False):
            with tempfile.TemporaryDirectory() as folder:
                (workspace := Workspace(folder)).env["OTEL_WF_STRICT"] = "1"
                entries = suspects(workspace, [*(script for _, script in bad), *good], statuses=statuses)
            found = [(case, entry) for case, entry in zip(bad, entries, strict=False) if entry]
            named = sum(entry["program"] == program for (program, _), entry in found)
            alarms = sum(map(bool, entries[len(bad) :]))
            print(
                f"{part}, stage statuses {statuses}: found {len(found)} of {len(bad)}, ",
                end="",
            )
            print(f"{named} with the right program; {alarms} alarms on {len(good)} healthy tasks")
            for (program, script), entry in zip(
                [*bad, *((None, each) for each in good)], entries, strict=True
            ):
                if bool(entry) != bool(program) or (entry and entry["program"] != program):
                    print(f"  {script[:100]!r}: {entry['evidence'][:2] if entry else 'missed'}")


if __name__ == "__main__":
    main()
