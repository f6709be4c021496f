"""Makes valid files of any size, with the real tools, for a fault to be buried in."""

import random
import subprocess

from tests.support.servers import program

CONTIGS, CONTIG_LENGTH, READ_LENGTH = 8, 20_000, 60
_dice = random.Random(1)
GENOME = {f"chr{n + 1}": "".join(_dice.choices("ACGT", k=CONTIG_LENGTH)) for n in range(CONTIGS)}
SAM_HEADER = "@HD\tVN:1.6\tSO:coordinate\n" + "".join(f"@SQ\tSN:{c}\tLN:{CONTIG_LENGTH}\n" for c in GENOME)


def tool(folder, name, *arguments):
    done = subprocess.run([program(name), *map(str, arguments)], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def places(count):
    """Contigs and positions from 1, in order."""
    room = CONTIG_LENGTH - 400
    spread = (divmod(n * CONTIGS * room // count, room) for n in range(count))
    return [(f"chr{contig + 1}", offset + 1) for contig, offset in spread]


def bases(contig, position, length=READ_LENGTH):
    return GENOME[contig][position - 1 : position - 1 + length]


def write_reference(folder):
    wrapped = ("".join(f"{s[n : n + 80]}\n" for n in range(0, len(s), 80)) for s in GENOME.values())
    (folder / "ref.fa").write_text("".join(f">{c}\n{text}" for c, text in zip(GENOME, wrapped, strict=True)))
    tool(folder, "samtools", "faidx", "ref.fa")


def alignments(count):
    return [
        f"r{n}\t0\t{c}\t{p}\t60\t{READ_LENGTH}M\t*\t0\t0\t{bases(c, p)}\t{'I' * READ_LENGTH}\n"
        for n, (c, p) in enumerate(places(count))
    ]


def reads(count, mate=1):
    """Their qualities begin with @, as a read's name does."""
    return [
        f"@r{n}/{mate}\n{bases(c, p + 200 * (mate - 1))}\n+\n@{'I' * (READ_LENGTH - 1)}\n"
        for n, (c, p) in enumerate(places(count))
    ]


def vcf_header(samples):
    return (
        "##fileformat=VCFv4.2\n"
        + "".join(f"##contig=<ID={contig},length={CONTIG_LENGTH}>\n" for contig in GENOME)
        + '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">\n'
        + '##FORMAT=<ID=AD,Number=R,Type=Integer,Description="Depths">\n'
        + "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t"
        + "\t".join(f"S{n}" for n in range(samples))
        + "\n"
    )


def variant(contig, position, calls, ref=None):
    ref = ref or bases(contig, position, 1)
    return f"{contig}\t{position}\t.\t{ref}\t{ref}A\t50\t.\t.\tGT:AD\t" + "\t".join(calls) + "\n"


def variants(count, samples):
    return [variant(c, p, ["0/1:5,5"] * samples) for c, p in places(count)]


def intervals(count):
    return [
        f"{c}\t{p}\t{p + 100}\tx{n}\t0\t+\t{p}\t{p + 100}\t0\t2\t10,10\t0,90\n"
        for n, (c, p) in enumerate(places(count))
    ]
