"""Runs each line of ordinary_lines.txt in a Toil job, on fresh files, and prints all that could be observed."""

import hashlib
import json
import os
import re
import shlex
import subprocess
from pathlib import Path

from toil.common import Toil
from toil.job import Job

LINES = Path(__file__).with_suffix(".txt").read_text().splitlines()
THEN = 1_600_000_000
SAM = "@HD\tVN:1.6\n@SQ\tSN:c\tLN:40\n" + "".join(
    f"r{p}\t0\tc\t{p}\t60\t4M\t*\t0\t0\tACGT\tIIII\n" for p in (9, 1, 5)
)
VCF = "##fileformat=VCFv4.2\n##contig=<ID=c>\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\nc\t1\t.\tA\tG\t9\tPASS\t.\n"
FILES = {
    "a.txt": "pear\napple\nfig\napple\n",
    "b.txt": "pear\nplum\n",
    "empty": "",
    "a name with spaces (1).txt": "x\n",
    "long_" + "n" * 230: "y\n",
    "big.fq": "@r\nACGT\n+\nIIII\n" * 150_000,
    "ref.fa": ">c\n" + "ACGT" * 10 + "\n",
    "in.sam": SAM,
    "in.vcf": VCF,
    "cells.json": '{"group_key": "sample", "n": [1, 2]}',
    "dir/c.txt": "c\n",
    "dir/sub/d.txt": "d\n",
    "Makefile": "out: a.txt\n\tsort a.txt > out\nbad: a.txt\n\tgrep -q kiwi a.txt\n",
}
SAME_EVERY_TIME = {
    **{
        f"GIT_{who}_{what}": value
        for who in ("AUTHOR", "COMMITTER")
        for what, value in (("NAME", "n"), ("EMAIL", "n@x"), ("DATE", f"{THEN} +0000"))
    },
    "GIT_CONFIG_GLOBAL": os.devnull,
    "LC_ALL": "C",
}


def made_files(folder):
    paths = [folder / name for name in FILES]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(FILES[str(path.relative_to(folder))])
    paths += [folder / "dir/sub", folder / "dir", folder]
    for path in paths:
        os.utime(path, (THEN, THEN))
    return {path: path.stat().st_ctime_ns for path in paths}


def state_of(path, made):
    """A time from today differs between runs, so only whether it moved is compared."""
    status = path.lstat()
    times = [time == THEN for time in (status.st_atime, status.st_mtime)]
    return [status.st_mode, status.st_nlink, *times, status.st_ctime_ns == made.get(path)]


def observed(line, folder):
    made, steps = made_files(folder), []
    for step in line.split(" ;; "):
        shell = bool(re.search(r"[|<>;$*&]", step))
        words = ["bash", "-c", step] if shell else shlex.split(step)
        try:
            done = subprocess.run(
                words,
                cwd=folder,
                env={**os.environ, **SAME_EVERY_TIME},
                capture_output=True,
                stdin=subprocess.DEVNULL,
            )
        except OSError as error:
            done = subprocess.CompletedProcess(words, -1000 - error.errno, b"", b"")
        stdout, stderr = (os.fsdecode(text).replace(str(folder), ".") for text in (done.stdout, done.stderr))
        steps.append({"status": done.returncode, "stdout": stdout[-2000:], "stderr": stderr})
    before = {str(path.relative_to(folder)): state_of(path, made) for path in made if path.exists()}
    paths = [path for path in folder.rglob("*") if ".git" not in path.parts]
    files = {str(path.relative_to(folder)): state_of(path, made)[:2] for path in paths}
    # An archive of a folder holds the times of files made today.
    hashes = {
        p.name: hashlib.sha256(p.read_bytes()).hexdigest()
        for p in paths
        if p.is_file() and p.suffix != ".zip"
    }
    return {"steps": steps, "given": before, "files": files, "hashes": hashes}


def root(job):
    return {
        line: observed(line, Path(job.fileStore.getLocalTempDir()))
        for line in LINES
        if line and line[0] != "#"
    }


if __name__ == "__main__":
    with Toil(Job.Runner.getDefaultArgumentParser().parse_args()) as toil:
        print(json.dumps(toil.start(Job.wrapJobFn(root))))
