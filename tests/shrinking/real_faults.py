"""Errors and crashes of Debian's own tools, each on one or two records of an otherwise valid file.

Each function writes ``count`` records, and returns the command, the records that must be left in each
input, and texts that the bug report must quote.
"""

from tests.shrinking import genomics as made
from tests.shrinking.genomics import tool


def cigar_longer_than_its_read(folder, count):
    rows, bad = made.alignments(count), count * 5 // 7
    rows[bad] = rows[bad].replace("60M", "61M")
    (folder / "reads.sam").write_text(made.SAM_HEADER + "".join(rows))
    return "samtools view -b -o out.bam reads.sam", {"reads.sam": 1}, [f"r{bad}\t"]


def unsorted_bam(folder, count):
    rows, bad = made.alignments(count), count * 3 // 7
    rows[bad] = rows[bad].replace(f"\t{made.places(count)[bad][1]}\t60\t", "\t1\t60\t")
    (folder / "reads.sam").write_text(made.SAM_HEADER + "".join(rows))
    tool(folder, "samtools", "view", "-b1", "-o", "reads.bam", "reads.sam")
    return "samtools index reads.bam", {"reads.bam": 2}, [f"r{bad}\t"]


def cram_without_a_mate_score(folder, count):
    made.write_reference(folder)
    rows, bad = made.alignments(count), count * 2 // 7
    _, position = made.places(count)[bad]
    rows[bad] = rows[bad].replace("\t0\t", "\t97\t", 1).replace("*\t0\t0", f"=\t{position + 99}\t159")
    (folder / "reads.sam").write_text(made.SAM_HEADER + "".join(rows))
    tool(folder, "samtools", "view", "-C", "-T", "ref.fa", "--write-index", "-o", "reads.cram", "reads.sam")
    return "samtools markdup --reference ref.fa reads.cram out.bam", {"reads.cram": 1}, [f"r{bad}\t"]


def wrong_reference_allele(folder, count):
    made.write_reference(folder)
    rows, bad = made.variants(count, 8), count * 4 // 7
    contig, position = made.places(count)[bad]
    rows[bad] = made.variant(contig, position, ["0/1:5,5"] * 8, ref="GATTACAGATTACA")
    (folder / "calls.vcf").write_text(made.vcf_header(8) + "".join(rows))
    tool(folder, "bgzip", "calls.vcf")
    tool(folder, "tabix", "calls.vcf.gz")
    command = f"bcftools norm -f ref.fa -r {','.join(made.GENOME)} -o out.vcf calls.vcf.gz"
    return command, {"calls.vcf.gz": 1, "ref.fa": 1}, ["GATTACAGATTACA\t", f">{contig}\n", "8 samples to 1"]


def allele_that_one_sample_alone_has(folder, count):
    rows, bad = made.variants(count, 16), count * 6 // 7
    calls = ["0/1:5,5"] * 16
    calls[11] = "0/3:7,7"
    rows[bad] = made.variant(*made.places(count)[bad], calls)
    (folder / "calls.vcf").write_text(made.vcf_header(16) + "".join(rows))
    tool(folder, "bcftools", "view", "-Ob", "-o", "calls.bcf", "calls.vcf")
    tool(folder, "bcftools", "index", "calls.bcf")
    return "bcftools view -c1 -o out.vcf calls.bcf", {"calls.bcf": 1}, ["0/3:7,7\n", "16 samples to 1"]


def mates_with_other_names(folder, count):
    made.write_reference(folder)
    tool(folder, "bwa", "index", "ref.fa")
    second, bad = made.reads(count, 2), count // 7
    second[bad] = second[bad].replace("@r", "@stray")
    (folder / "s_R1.fq").write_text("".join(made.reads(count)))
    (folder / "s_R2.fq").write_text("".join(second))
    tool(folder, "gzip", "-1", "s_R1.fq", "s_R2.fq")
    # Without -1, a second thread's line of progress may land in the middle of the error's.
    command = "set -o pipefail; bwa mem -1 -K 20000 ref.fa s_R1.fq.gz s_R2.fq.gz | samtools sort -o out.bam"
    return command, {"s_R1.fq.gz": 1, "s_R2.fq.gz": 1}, [f"@r{bad}/1", f"@stray{bad}/2"]


def interval_that_ends_before_it_starts(folder, count):
    rows, bad = made.intervals(count), count * 3 // 7
    rows[bad] = "chr4\t900\t800\treversed\t0\t+\t900\t800\t0\t2\t10,10\t0,90\n"
    (folder / "genes.bed").write_text("track name=genes\n" + "".join(rows))
    return "bedtools sort -i genes.bed > out.bed", {"genes.bed": 1}, ["reversed"]


def coordinate_past_64_bits(folder, count):
    """bedtools aborts, with an exception that nothing catches."""
    rows, bad = made.intervals(count), count * 5 // 7
    rows[bad] = "chr6\t5\t99999999999999999999\thuge\t0\t+\t5\t6\t0\t2\t10,10\t0,90\n"
    (folder / "genes.bed").write_text("".join(rows))
    return "bedtools sort -i genes.bed > out.bed", {"genes.bed": 1}, ["huge", "SIGABRT"]


FAULTS = (
    cigar_longer_than_its_read,
    unsorted_bam,
    cram_without_a_mate_score,
    wrong_reference_allele,
    allele_that_one_sample_alone_has,
    mates_with_other_names,
    interval_that_ends_before_it_starts,
    coordinate_past_64_bits,
)
