"""Each format is cut by its records, and the real tools read what is left."""

import gzip
import subprocess

import pytest

from otel_wf.base.errors import UserError
from otel_wf.shrinking.formats import format_of
from otel_wf.shrinking.indexes import indexes_of, make_index
from tests.shrinking import genomics as made
from tests.shrinking.genomics import tool
from tests.support.servers import program

TEXTS = {  # The header, and three records.
    "a.csv": ["sample,reads\r\n", "a,1\r\n", '"b\r\nand c",2\r\n', 'd 5" wide,3'],
    "excel.csv": ["\ufeffMy samples;\n;\nsample;reads\n", "a;1,5\n", 'b;"2\n3"\n', "c;3\n"],
    "open.csv": ["sample,reads\n", "a,1\n", "b,2\n", '"c,3\nd,4\n'],
    "one_column.csv": ["sample\n", "a\n", "b\n", "c\n"],
    "two_rows.csv": ["Who,Depth,\nsample,mean,most\n", "a,1,2\n", "b,\0\0,3\n", "c,3,4\n"],
    "numbers.csv": ["", "a,1\n", "b,2\n", "c,3\n"],
    "a.tsv": ["# made by hand\ngene\tcount\n", "a\t1\n", "# a remark\n", "c\tNA\n"],
    "sheet.tsv": ["", "a\t/data/a.fq\n", "b\t/data/b.fq\n", "c\t/data/c.fq\n"],
    "a.bed": ["browser hide all\ntrack name=x\n", "chr1\t1\t2\n", "chr1\t3\t4\n", "chr1\t5\t6\n"],
    "a.gtf": ["#!genome-build GRCh38\n", *(f'1\tx\tgene\t{n}\t9\t.\t+\t.\tgene_id "a";\n' for n in "123")],
    "a.gff3": ["##gff-version 3\n", "1\tx\tgene\t1\t9\n", "1\tx\tgene\t2\t9\n", "##FASTA\n>1\nACGT\n"],
    "sample.reads": ["", "ACGT\n", "\n", "TTTT\n"],
    "a.fq": ["", *made.reads(3)],
    "wrapped.fq": ["", "@a\nAC\nGT\n+\n@I\n@I\n", "@b\nAC\n+b\n+I\n", "@c\n\n+\n\n"],
    "short_quality.fq": ["", "@a\nACGT\n+\nIIII\n", "@b\nACGT\n+\nI\n", "@c\nAC\n+\n@I\n"],
    "a.fa": ["", "\ufeff>a\nAC\nGT\n", ">b\n", ">c x>y\nAC"],
    "stdin": [made.SAM_HEADER, *made.alignments(2), "not a record at all\n"],
    "a.vcf": [made.vcf_header(2), *made.variants(3, 2)],
}


def cut(path, records, samples=None):
    (path.parent / "cut").mkdir(exist_ok=True)
    form = format_of(path.name, path)
    form.write(path, target := path.parent / "cut" / path.name, records, samples)
    return form, target


@pytest.mark.parametrize("name", TEXTS)
def test_text_keeps_its_header_and_its_records_bytes(name, tmp_path):
    header, *records = (text.encode() for text in TEXTS[name])
    (path := tmp_path / name).write_bytes(header + b"".join(records))
    for kept in ([], [0], [1], [2], [0, 2], [1, 2]):
        form, target = cut(path, [range(n, n + 1) for n in kept])
        assert target.read_bytes() == header + b"".join(records[n] for n in kept)
        assert form.count(target) == len(kept)


@pytest.mark.parametrize(
    "content",
    [b'{\n "a": 1,\n "b": 2\n}\n', b"\0\1\2\n" * 9, b"a:\n  b: 1\n  c: 2\n", "a\nb\n".encode("utf-16")],
)  # fmt: skip
def test_other_files_are_of_no_format(content, tmp_path):
    (path := tmp_path / "input").write_bytes(content)
    assert format_of(path.name, path) is None


def test_lines_that_end_with_cr_alone_are_not_taken_for_one_record(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(b"sample,reads\ra,1\rb,2\r")
    with pytest.raises(UserError, match="CR alone"):
        format_of(path.name, path)


@pytest.mark.parametrize("compressor", ["gzip", "bgzip", "bzip2", "xz", "zstd"])
def test_a_cut_is_compressed_as_its_original_and_the_same_each_time(compressor, tmp_path):
    def through(content, *options):
        return subprocess.check_output([program(compressor), "-c", *options], input=content)

    reads = [each.encode() for each in made.reads(4)]
    (path := tmp_path / "reads").write_bytes(through(b"".join(reads[:2])) + through(b"".join(reads[2:])))
    first = cut(path, [range(1, 3)])[1].read_bytes()
    assert through(first, "-d") == b"".join(reads[1:3])
    assert (first[12:14] == b"BC") == (compressor == "bgzip")
    assert cut(path, [range(1, 3)])[1].read_bytes() == first


def with_indexes(path, records, samples=None, references=()):
    form = format_of(path.name, path)
    form.references = references
    (folder := path.parent / "cut").mkdir()
    form.write(path, folder / path.name, records, samples)
    for index in indexes_of(str(path), form, set(map(str, path.parent.iterdir()))):
        index = path.parent / index
        assert make_index(folder / path.name, form, index, folder / index.name)
    return folder


@pytest.mark.parametrize(("name", "index"), [("a.bam", "a.bam.bai"), ("a.bam", "a.bai"), ("a.bam", "a.bam.csi"), ("a.cram", "a.cram.crai")])  # fmt: skip
def test_alignments_are_found_through_their_new_index(name, index, tmp_path):
    made.write_reference(tmp_path)
    rows = made.alignments(16)
    (tmp_path / "a.sam").write_text(made.SAM_HEADER + "".join(rows))
    tool(tmp_path, "samtools", "view", "-T", "ref.fa", "-o", name, "a.sam")
    tool(tmp_path, "samtools", "index", *(["-c"] if index.endswith("csi") else []), name, index)
    header = tool(tmp_path, "samtools", "view", "-H", "--no-PG", name)
    (tmp_path / "other.fa").write_text("".join(f">{contig}\n{'A' * 20_000}\n" for contig in made.GENOME))
    references = [str(tmp_path / "other.fa"), str((tmp_path / "ref.fa").rename(tmp_path / "moved.fa"))]

    folder = with_indexes(tmp_path / name, [range(3, 6)], references=references)

    found = tool(folder, "samtools", "view", name, "chr3").splitlines()
    assert [line.split("\t")[:11] for line in found] == [row.split() for row in rows[4:6]]
    assert tool(folder, "samtools", "view", "-H", "--no-PG", name) == header
    assert (folder / name).read_bytes()[:4] == (tmp_path / name).read_bytes()[:4]
    assert name.endswith(".bam") or (folder / name).read_bytes()[4:6] == b"\3\0"


def test_a_bam_of_unaligned_reads_is_cut(tmp_path):
    (tmp_path / "a.fq").write_text("".join(made.reads(4)))
    tool(tmp_path, "samtools", "import", "-o", "a.bam", "-0", "a.fq")
    form, target = cut(tmp_path / "a.bam", [range(2, 3)])
    assert form.content(target).excerpt == tool(tmp_path, "samtools", "view", "a.bam").splitlines()[2]


@pytest.mark.parametrize(("name", "kind", "how"), [("a.vcf.gz", "z", "-t"), ("a.vcf.gz", "z", "-c"), ("a.bcf", "b", "-c")])  # fmt: skip
def test_variants_are_cut_by_records_and_samples(name, kind, how, tmp_path):
    rows = [
        made.variant(*place, [f"0/1:{n},{s}" for s in range(4)]) for n, place in enumerate(made.places(16))
    ]
    (tmp_path / "a.vcf").write_text(made.vcf_header(4) + "".join(rows))
    tool(tmp_path, "bcftools", "view", "-O", kind, "-o", name, "a.vcf")
    tool(tmp_path, "bcftools", "index", how, name)
    folder = with_indexes(tmp_path / name, [range(3, 5)], [range(1), range(2, 3)])
    assert tool(folder, "bcftools", "query", "-r", "chr3", "-f", "[%SAMPLE=%AD ]", name) == "S0=4,0 S2=4,2 "


@pytest.mark.parametrize("how", ["-pbed", "-C -pbed", "-s1 -b2 -e2 -S1"])
def test_a_tabix_index_is_made_for_the_same_columns(how, tmp_path):
    header = "contig\tstart\tend\n" if "-S1" in how else ""
    (tmp_path / "a.tsv").write_text(header + "".join(f"chr1\t{n}0\t{n}5\n" for n in range(1, 9)))
    tool(tmp_path, "bgzip", "a.tsv")
    tool(tmp_path, "tabix", *how.split(), "a.tsv.gz")
    folder = with_indexes(tmp_path / "a.tsv.gz", [range(1, 4)])
    for region in ("chr1:30-30", "chr1:31-31", "chr1:25-40"):
        assert tool(folder, "tabix", "a.tsv.gz", region) == tool(tmp_path, "tabix", "a.tsv.gz", region)
    assert len(gzip.decompress((folder / "a.tsv.gz").read_bytes()).splitlines()) == 3 + bool(header)


def test_a_reference_gets_all_its_indexes_again(tmp_path):
    made.write_reference(tmp_path)
    tool(tmp_path, "bgzip", "ref.fa")
    (tmp_path / "ref.fa.fai").unlink()
    tool(tmp_path, "samtools", "faidx", "ref.fa.gz")
    tool(tmp_path, "samtools", "dict", "-o", "ref.dict", "ref.fa.gz")
    tool(tmp_path, "bwa", "index", "ref.fa.gz")
    names = sorted(path.name for path in tmp_path.iterdir())
    folder = with_indexes(tmp_path / "ref.fa.gz", [range(4, 5)])
    assert sorted(path.name for path in folder.iterdir()) == names
    assert tool(folder, "samtools", "faidx", "ref.fa.gz", "chr5:1-60").split()[1] == made.bases("chr5", 1)
    assert [line.split()[1] for line in (folder / "ref.dict").read_text().splitlines()[1:]] == ["SN:chr5"]
    (folder / "a.fq").write_text(made.reads(8)[4])
    assert tool(folder, "bwa", "mem", "ref.fa.gz", "a.fq").splitlines()[-1].split()[2] == "chr5"
