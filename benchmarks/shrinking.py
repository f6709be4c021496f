"""Measures ``otel-wf shrink`` on a BAM of 1 GB, with one read past what `samtools index` can store."""

import contextlib
import math
import os
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pysam

from benchmarks.measure import as_users_run_it, cost, show

_READS_A_BLOCK, _READ_LENGTH = 20_000, 150
_END_BYTES = 28
_HEADER = {"HD": {"VN": "1.6", "SO": "coordinate"}, "SQ": [{"SN": "chr1", "LN": 800_000_000}]}
# The command line, with the CPU time of each run of the protected script noted in a file.
_TIMED = """
import os, sys
from otel_wf.cli.main import main
from otel_wf.shrinking import replays

def timed(*arguments, run=replays.run_script):
    before, end, after = os.times(), run(*arguments), os.times()
    with open("tool.txt", "a") as file:
        print(sum(after[2:4]) - sum(before[2:4]), file=file)
    return end

replays.run_script = timed
main()
"""


def shrink(folder: str, rounds: int, size_bytes: int = 10**9) -> None:
    """Takes one round, whatever is asked."""
    workspace = as_users_run_it(folder)
    reads = _write_bam(bam := workspace.path / "reads.bam", size_bytes)
    size_bytes = bam.stat().st_size
    workspace.cli("exec", "--", "samtools", "index", "reads.bam", status=1)
    (incident,) = workspace.json("incidents")
    bam.unlink()
    most_bytes = 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(
            cost, workspace, sys.executable, "-c", _TIMED, "shrink", incident["id"], "--dir=new"
        )
        while not running.done():
            most_bytes = max(most_bytes, _bytes_in(workspace.path / "new", Path(incident["path"])))
            time.sleep(0.5)
    whole, tool_s = running.result(), sum(map(float, (workspace.path / "tool.txt").read_text().split()))
    (row,) = workspace.json("shrink", incident["id"], "--dir=new")
    assert [(each["records_before"], each["records_after"]) for each in row["inputs"]] == [(reads, 1)], row
    show(
        "shrink: tries / log2 of the reads", row["tries"] / math.log2(reads), f"{row['tries']} for {reads:,}"
    )
    own_s = whole.cpu_s - tool_s
    show(
        "shrink: our time / samtools index's, in all tries",
        own_s / tool_s,
        f"{own_s:.0f} s against {tool_s:.0f} s",
    )
    show(
        "shrink: most disk / the BAM",
        most_bytes / size_bytes,
        f"the largest process took {whole.peak_mib} MiB",
    )


def _write_bam(path: Path, size_bytes: int) -> int:
    """Repeat the blocks of some random reads, with the bad one at 5/7. Return the count of reads."""
    header, good, end = _parts(path, _READS_A_BLOCK, position=1)
    bad = _parts(path, 1, position=600_000_000)[1]
    repeats = -(-size_bytes // len(good))
    with path.open("wb") as file:
        file.writelines(
            (header, *[good] * (repeats * 5 // 7), bad, *[good] * (repeats - repeats * 5 // 7), end)
        )
    return repeats * _READS_A_BLOCK + 1


def _parts(path: Path, count: int, position: int) -> tuple[bytes, bytes, bytes]:
    dice = random.Random(1)
    with pysam.AlignmentFile(str(path), "wb", header=_HEADER) as file:
        start = file.tell() >> 16
        for number in range(count):
            bases, scores = ("".join(dice.choices(each, k=_READ_LENGTH)) for each in ("ACGT", "#,:F5?AI"))
            line = f"read{number}\t0\tchr1\t{position}\t60\t{_READ_LENGTH}M\t*\t0\t0\t{bases}\t{scores}"
            file.write(pysam.AlignedSegment.fromstring(line, file.header))
    content = path.read_bytes()
    return content[:start], content[start:-_END_BYTES], content[-_END_BYTES:]


def _bytes_in(folder: Path, original: Path) -> int:
    """Add up the folder's files, but for hard links to the original's."""
    sizes = {}
    for place, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(os.path.join(place, name))
                sizes[status.st_ino] = status.st_size
    theirs = {path.stat().st_ino for path in original.rglob("*")}
    return sum(size for inode, size in sizes.items() if inode not in theirs)
