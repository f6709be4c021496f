"""The kinds of file that can be cut by records. A new one is a class here, and a line in ``format_of``.

Text is only divided between records, and never parsed: a parser would refuse, or mend, the very record
that is looked for.
"""

import csv
import io
import os
import re
from codecs import BOM_UTF8
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count, islice, repeat, takewhile
from pathlib import Path
from typing import IO, Any

from otel_wf.base.errors import UserError
from otel_wf.base.units import KIB, MIB
from otel_wf.incidents.shrunk import Content
from otel_wf.shrinking.compression import ENDINGS, PLAIN, Compression, compression_of, need_pysam
from otel_wf.shrinking.search import Kept, picked

Numbered = Iterator[tuple[int, Any]]  # Of bytes, or of pysam's records.
_MOST_SHOWN_LINES, _MOST_SHOWN_CHARACTERS = 20, 500
_SHORT_HEADER = 3  # Lines. A longer one would crowd the records out.
_BEFORE_SAMPLES = 9  # Columns of a VCF.
_COMMENT = rb"#|(?:track|browser) |sep=.\s*$|\W*$"
_NO_COLUMNS_NAME = (
    rb"[-+]?[\d.]+(?:[eE][-+]?\d+)?|(?:.*/.*)?/.*|.+\.(?:f(?:ast)?[aq]|[bs]am|cram|[bv]cf|gz|txt)"
)
_OF_LINES = r"\.(?:csv|tsv|tab|txt|list|fofn|bed\w*|\w+peak|gff3?|gtf|sam|paf|jsonl|intervals|interval_list)$"
_NOT_OF_LINES = (
    r"\.(?:json|ya?ml|toml|ini|cfg|conf|config|xml|html?|md|log|gfa|maf|gbk?|nwk|aln|phy|wig|mtx)$"
)


class Format:
    """How one input is read and written. It is chosen for the original, and serves each cut of it too."""

    name = ""
    index_endings: tuple[str, ...] = ()

    def __init__(self, compression: Compression, header_lines: int = 0) -> None:
        self.compression, self.header_lines = compression, header_lines

    def opened(self, path: Path) -> Any:
        return self.compression.read(path)

    def numbered(self, file: Any) -> Numbered:
        """Yield each piece of an opened file with its record's number, which is negative in the header."""
        return enumerate(file, -self.header_lines)

    def samples(self, path: Path) -> list[str] | None:
        """List the samples, in a format that has a column for each."""
        return None

    def write(self, source: Path, target: Path, records: Kept, samples: Kept | None) -> None:
        """Write the header and the kept records, with the kept samples or else with all."""
        raise NotImplementedError

    def count(self, path: Path) -> int:
        with self.opened(path) as file:
            return max([0, *(number + 1 for number, _ in deque(self.numbered(file), 1))])

    def content(self, path: Path, records: int | None = None) -> Content:
        """Describe a file. Its records are counted unless their number is given."""
        with self.opened(path) as file:
            pieces = (each for n, each in self.numbered(file) if n >= 0 or self.header_lines <= _SHORT_HEADER)
            lines = [_as_text(piece).rstrip("\r\n") for piece in islice(pieces, _MOST_SHOWN_LINES + 1)]
        shown = [line[:_MOST_SHOWN_CHARACTERS] + "…" * (len(line) > _MOST_SHOWN_CHARACTERS) for line in lines]
        shown[_MOST_SHOWN_LINES:] = ["…"] * (len(lines) > _MOST_SHOWN_LINES)
        samples = self.samples(path)
        records = self.count(path) if records is None else records
        return Content(records, None if samples is None else len(samples), "\n".join(shown))


class Lines(Format):
    """A record is a line. The header's lines always stay."""

    name = "lines"
    index_endings: tuple[str, ...] = (".tbi", ".csi")

    def write(self, source: Path, target: Path, records: Kept, samples: Kept | None) -> None:
        with self.opened(source) as file, self.compression.write(target) as output:
            block = bytearray()
            for piece in picked(self.numbered(file), records):
                block += piece if samples is None else _with_samples(piece, samples)
                if len(block) > MIB:  # Compressors are slow to take a line at a time.
                    output.write(bytes(block))
                    block.clear()
            output.write(bytes(block))


class Csv(Lines):
    """A row may have line breaks in quotes."""

    name = "CSV"

    def numbered(self, file: IO[bytes]) -> Numbered:
        yield from enumerate(islice(file, self.header_lines), -self.header_lines)
        row: list[bytes] = []

        def noted() -> Iterator[str]:
            for line in file:
                row.append(line)
                yield line.decode("latin-1").replace(";", ",").replace("\r", "")

        rows = csv.reader(noted())
        for number in count():
            with suppress(csv.Error):  # A quote that is never closed. The next row starts afresh.
                next(rows, None)
            if not row:
                return
            yield number, b"".join(row)
            row.clear()


class Gff(Lines):
    """The sequences that may end the file are one record."""

    name = "GFF"

    def numbered(self, file: IO[bytes]) -> Numbered:
        for number, line in super().numbered(file):
            yield number, line
            if line.startswith(b"##FASTA"):
                yield from ((number, each) for each in file)


class Sam(Lines):
    name = "SAM"
    index_endings = (".tbi", ".csi", ".bai")


class Vcf(Lines):
    name = "VCF"

    def samples(self, path: Path) -> list[str]:
        with self.opened(path) as file:
            columns = b"".join(line for line in islice(file, self.header_lines) if line.startswith(b"#CHROM"))
        return os.fsdecode(columns).rstrip().split("\t")[_BEFORE_SAMPLES:]


def _with_samples(line: bytes, samples: Kept) -> bytes:
    """Give a line of a VCF with only the kept samples."""
    text = line.rstrip(b"\r\n")
    columns = picked(enumerate(text.split(b"\t"), -_BEFORE_SAMPLES), samples)
    return line if line.startswith(b"##") else b"\t".join(columns) + line[len(text) :]


class Fasta(Lines):
    name = "FASTA"
    index_endings = (".fai", ".gzi", ".dict", ".amb", ".ann", ".bwt", ".pac", ".sa")

    def numbered(self, file: IO[bytes]) -> Numbered:
        number, starts_a_line = -1, True
        for piece in iter(partial(file.readline, MIB), b""):  # A chromosome may be one line.
            number += starts_a_line and piece.startswith((b">", BOM_UTF8 + b">"))
            starts_a_line = piece.endswith(b"\n")
            yield number, piece


class Fastq(Lines):
    """Qualities may begin with @ too, so a read ends only when they have as many lines as its bases."""

    name = "FASTQ"
    index_endings = (".fai", ".gzi")

    def numbered(self, file: IO[bytes]) -> Numbered:
        number, owed, in_bases = -1, 0, False
        for line in file:
            if in_bases:
                in_bases = not line.startswith(b"+")
                owed += in_bases
            elif owed:
                owed -= 1
            elif line.startswith((b"@", BOM_UTF8 + b"@")):
                number, in_bases = number + 1, True
            yield number, line


class _Binary(Format):
    """A format that pysam reads and writes."""

    def created(self, path: Path, like: Any) -> Any:
        raise NotImplementedError

    def numbered(self, file: Any) -> Numbered:
        # A loop over the file itself fails where its header names no contig.
        return enumerate(map(next, repeat(file)))

    def write(self, source: Path, target: Path, records: Kept, samples: Kept | None) -> None:
        with self.opened(source) as file:
            if samples is not None:
                file.subset_samples(list(picked(enumerate(file.header.samples), samples)))
            with self.created(target, file) as output:
                for record in picked(self.numbered(file), records):
                    output.write(record)


class Bam(_Binary):
    name = "BAM"
    index_endings = (".bai", ".csi")

    def opened(self, path: Path) -> Any:
        return need_pysam().AlignmentFile(str(path), check_sq=False)

    def created(self, path: Path, like: Any) -> Any:
        return need_pysam().AlignmentFile(str(path), "wb", template=like, format_options=[b"level=1"])


class Cram(_Binary):
    """A cut holds its reads' bases, so that it needs no reference, and its header names no new place."""

    name = "CRAM"
    index_endings = (".crai",)
    references: Sequence[str] = ()  # The FASTA files among the inputs.

    def opened(self, path: Path) -> Any:
        os.environ.setdefault("REF_PATH", os.devnull)  # Otherwise htslib may download the reference.
        open_with = partial(need_pysam().AlignmentFile, str(path), check_sq=False)
        for reference in self.references:
            with suppress(OSError, ValueError), open_with(reference_filename=reference) as file:
                next(file, None)  # Another sequence than the one that it was made with fails its checksum.
                return open_with(reference_filename=reference)
        return open_with()

    def created(self, path: Path, like: Any) -> Any:
        options = [b"no_ref=1", b"version=%d.%d" % like.version]
        return need_pysam().AlignmentFile(str(path), "wc", template=like, format_options=options)


class Bcf(_Binary):
    name = "BCF"
    index_endings = (".csi",)

    def opened(self, path: Path) -> Any:
        return need_pysam().VariantFile(str(path))

    def created(self, path: Path, like: Any) -> Any:
        mode = "wbu" if self.compression is PLAIN else "wb"
        return need_pysam().VariantFile(str(path), mode, header=like.header)

    def samples(self, path: Path) -> list[str]:
        with self.opened(path) as file:
            return list(file.header.samples)


def _as_text(piece: Any) -> str:
    if isinstance(piece, bytes):
        return piece.decode(errors="backslashreplace")
    return str(piece.to_string() if hasattr(piece, "to_string") else piece)


def format_of(name: str, path: Path) -> Format | None:
    """Tell the format of the file at ``path``, which the command knows as ``name``."""
    compression = compression_of(path)
    name = re.sub(ENDINGS, "", name.lower())
    with compression.read(path) as file:
        start = file.read(64 * KIB)

    def leading(pattern: bytes) -> int:
        with compression.read(path) as file:
            return sum(1 for _ in takewhile(partial(re.match, pattern), (x.lstrip(BOM_UTF8) for x in file)))

    for magic, binary in ((b"BAM\1", Bam), (b"CRAM\2", Cram), (b"CRAM\3", Cram), (b"BCF\2", Bcf)):
        if start.startswith(magic):
            return binary(compression)
    text = start.removeprefix(BOM_UTF8).lstrip()
    if b"\0" in text.partition(b"\n")[0]:  # A later one may be the damage that is looked for.
        return None
    if b"\n" not in text and b"\r" in text.rstrip():
        raise UserError("its lines end with CR alone")
    if text.startswith(b"##fileformat=VCF") or name.endswith(".vcf"):
        return Vcf(compression, leading(rb"#|\s*$"))
    if re.match(rb"@(?:HD|SQ|RG|PG|CO)\t", text):
        return Sam(compression, leading(rb"@|\s*$"))
    if text.startswith(b"@") and (b"\n+" in text or name.endswith((".fq", ".fastq"))):
        return Fastq(compression)
    if text.startswith(b">"):
        return Fasta(compression)
    if text.startswith(b"##gff-version"):
        return Gff(compression, leading(_COMMENT))
    comments = leading(_COMMENT) if b"\n" in start else 0
    rows = io.BytesIO(start).readlines()[comments:]
    if re.search(_OF_LINES, name) or (not re.search(_NOT_OF_LINES, name) and _are_alike(rows[:-1])):
        kind = Csv if name.endswith(".csv") else Lines
        return kind(compression, comments + _header_lines(rows, is_table=name.endswith((".csv", ".tsv"))))
    return None


def _are_alike(rows: list[bytes]) -> bool:
    """True if the lines have as many tabs each, and none is nested in another or binary."""
    is_other = any(re.match(rb"[ \t]+\S|[{\[<]|.*\0", row) for row in rows)
    return len({row.count(b"\t") for row in rows if row.strip()}) == 1 and not is_other


def _header_lines(rows: list[bytes], *, is_table: bool) -> int:
    """Count the lines up to the columns' names, which are no numbers or paths. A title may come first."""
    table = [[cell.strip(b' "') for cell in re.split(rb"[\t,;]", row.strip())] for row in rows[:20]]
    has_columns = 2 * sum(len(cells) > 1 for cells in table) >= len(table)
    header_lines = 0
    for number, cells in enumerate(table[:5], 1):
        if any(re.fullmatch(_NO_COLUMNS_NAME, cell) for cell in cells):
            break
        if sum(map(bool, cells)) > 1 if has_columns else is_table:
            header_lines = number
            if all(cells[1:]):  # Otherwise these may be the titles of groups of columns.
                break
    return header_lines
