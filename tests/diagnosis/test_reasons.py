"""Each reason, from a real tool where one can give it, and its next step followed."""

import re
import shlex

import pytest

from otel_wf.diagnosis.facts import Facts
from otel_wf.diagnosis.rules import diagnose
from tests.support.servers import program

SAM = r"@SQ\tSN:c\tLN:99\na\t0\tc\t9\t9\t1M\t*\t0\t0\tA\tI\nb\t0\tc\t2\t9\t1M\t*\t0\t0\tA\tI\n"
LIBRARY = (
    "echo 'int f(){return 0;}' > l.c; mkdir lib; gcc -shared l.c -o lib/libgone.so;"
    "echo 'int f(); int main(){return f();}' > m.c; gcc m.c -Llib -lgone -o tool"
)
HOG = "class H { public static void main(String[] a) { long[] kept = new long[9_000_000]; } }"


def before(step):
    return lambda command, advice: f"{step}; {command}"


def printed(pattern):
    """The command that the advice itself spells out."""
    return lambda command, advice: f"{re.search(pattern, advice)[0].replace('SCRIPT', 'tool')}; {command}"


def raised(command, advice):
    return command.replace(*re.match(r"Raise (\S+) to (\S+)\.", advice).groups())


@pytest.mark.parametrize(
    ("reason", "setup", "command", "followed"),
    [
        ("bad_interpreter", r"printf '#!/bin/sh\r\n:\r\n' > tool; chmod +x tool", "./tool", printed("sed .*SCRIPT")),
        ("bad_interpreter", "echo '#!/opt/old/sh' > tool; chmod +x tool", "./tool", before("sed -i s,/opt/old,/bin, tool")),
        ("not_executable", "echo '#!/bin/sh' > tool", "./tool", printed(r"chmod \+x [^,]+")),
        ("missing_library", LIBRARY, "./tool", before("export LD_LIBRARY_PATH=lib")),
        ("missing_module", "", "python -c 'import kmers'", before("touch kmers.py")),
        ("missing_module", "", "perl -I. -e 'use Kmers'", before("echo 1 > Kmers.pm")),
        ("missing_index", r"printf '>c\nACGT\n' > r.fa", "bwa mem r.fa r.fa", before("bwa index r.fa")),
        ("missing_index", f"printf '{SAM}' | samtools sort -o a.bam", "samtools view a.bam c", before("samtools index a.bam")),
        ("unsorted_input", f"printf '{SAM}' | samtools view -bo a.bam", "samtools index a.bam", before("samtools sort -o b.bam a.bam; mv b.bam a.bam")),
        ("heap_limit", f"echo '{HOG}' > H.java; javac H.java", "java -Xmx32m H", raised),
        ("heap_limit", "", "node --max-old-space-size=16 -e 'k=[]; for(i=0;i<1e6;i++) k.push({i})'", raised),
        ("allocation_failed", "", "ulimit -v 99000; python -c 'bytearray(2**27)'", lambda c, a: c.replace(a.split("`")[1], ":")),
        ("open_files", "ulimit -Sn 64", "ulimit -Sn 20; paste $(yes /dev/null | head -30)", lambda c, a: c.replace("paste", re.search(r"ulimit -n \S+ -Hn\)", a)[0] + "; paste")),
        ("truncated_input", "seq 9999 | gzip | head -c 99 > r.gz", "zcat r.gz | wc", before("seq 9 | gzip > r.gz")),
        ("no_match", "seq 3 > n", "grep x n", lambda c, a: re.search(r"\{.*\}", a)[0].replace("grep ...", c)),
        ("missing_input", "", "Rscript -e 'readLines(\"s.csv\")'", before("touch s.csv")),
    ],
)  # fmt: skip
def test_a_real_tools_failure_has_its_reason_and_the_advice_cures_it(
    workspace, reason, setup, command, followed
):
    for name in ("bwa", "samtools", "javac", "Rscript", "node", "gcc"):
        program(name)
    workspace.run("bash", "-ec", setup)
    task = ["exec", "--memory=500M", "--", "bash", "-o", "pipefail", "-c"]
    workspace.cli(*task, command, status="fail")
    (entry,) = workspace.json("why")
    assert entry["reason"] == reason
    assert [span.text("wf.failure.reason") for span in workspace.spans("task", "subprocess")] == [reason] * 2
    workspace.run("bash", "-o", "pipefail", "-c", followed(command, entry["advice"]))


def test_an_image_that_cannot_be_had(docker):
    workspace = docker.workspace()
    workspace.cli("exec", "--", "docker", "run", "--pull=never", "absent:1", "true", status=125)
    assert [entry["reason"] for entry in workspace.json("why")] == ["image_pull"]


@pytest.mark.parametrize(
    ("reason", "command", "stderr"),
    [
        # These need a GPU, NFS, a quota or an old system, so the lines are written as those tools word them.
        (
            "gpu_memory",
            "python t.py",
            "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
        ),
        ("stale_handle", "cat a", "cat: a: Stale file handle"),
        ("quota", "cp a b", "cp: error writing 'b': Disk quota exceeded"),
        ("missing_library", "./t", "./t: /lib64/libc.so.6: version `GLIBC_2.34' not found (required by ./t)"),
        (None, "samtools view a.sam", "[E::sam_parse1] no SQ lines\n[main_samview] truncated file."),
        (None, "tool", "Usage: tool [options]\n  -m  fail if out of memory\n  -i  no such file is fine"),
        (None, "sh -c 'tool > out/a'", "sh: 1: cannot create out/a: No such file or directory"),
        (None, "tool", "WARNING: index file not found, building one\nsample has 0 reads"),
    ],
)
def test_a_reason_comes_only_from_the_lines_that_state_the_fault(reason, command, stderr):
    facts = Facts(kind="subprocess", exit_code=1, arguments=shlex.split(command), stderr=stderr)
    assert diagnose(facts).reason == reason
