"""Finds a file's indexes among the inputs, and makes them again for a cut of it."""

import gzip
import os
import re
import shutil
import struct
import subprocess
from collections.abc import Container
from importlib import import_module
from pathlib import Path

from otel_wf.shrinking.compression import ENDINGS, need_pysam
from otel_wf.shrinking.formats import Bcf, Format, Lines

_OF_BWA = (".amb", ".ann", ".bwt", ".pac", ".sa")
_TABIX_PRESETS = {1: "sam", 2: "vcf"}
_COUNTS_FROM_ZERO = 0x10000


def indexes_of(path: str, form: Format, inputs: Container[str]) -> tuple[str, ...]:
    """List the inputs that are indexes of ``path``, as x.bam.bai and x.bai are, and that can be made here."""
    stems = dict.fromkeys((path, os.path.splitext(re.sub(ENDINGS, "", path))[0]))
    endings = [each for each in form.index_endings if each not in _OF_BWA or shutil.which("bwa")]
    return tuple(stem + ending for stem in stems for ending in endings if stem + ending in inputs)


def make_index(data: Path, form: Format, old: Path, new: Path) -> bool:
    """Make ``new`` an index of ``data`` like ``old``. False if the records allow none, as unsorted ones."""
    pysam = need_pysam()
    try:
        if new.exists():  # It was made along with another.
            pass
        elif new.suffix in _OF_BWA:
            subprocess.run(["bwa", "index", "-p", new.with_suffix(""), data], check=True)
        elif new.suffix in (".fai", ".gzi"):
            (pysam.fqidx if form.name == "FASTQ" else pysam.faidx)(str(data))
        elif new.suffix == ".dict":
            pysam.dict("-u", data.name, "-o", str(new), str(data))
        elif isinstance(form, Bcf):
            import_module("pysam.bcftools").index("-o", str(new), str(data))
        elif isinstance(form, Lines) and new.suffix != ".bai":
            pysam.tabix_index(str(data), index=str(new), csi=new.suffix == ".csi", **_tabix_options(old))
        else:
            pysam.index(*(["-c"] if new.suffix == ".csi" else []), str(data), str(new))
    except (pysam.SamtoolsError, OSError, subprocess.CalledProcessError, struct.error):
        return False
    return new.exists()


def _tabix_options(index: Path) -> dict[str, object]:
    """Read from an index which columns it was made for. pysam does not tell."""
    with gzip.open(index) as file:
        head = file.read(40)
    offset = 8 if head[:3] == b"TBI" else 16
    kind, contig, start, end, comment, skipped = struct.unpack_from("<6i", head, offset)
    if preset := _TABIX_PRESETS.get(kind & 0xFF):
        return {"preset": preset}
    columns = {"seq_col": contig - 1, "start_col": start - 1, "end_col": (end or start) - 1}
    zero_based = bool(kind & _COUNTS_FROM_ZERO)
    return {**columns, "meta_char": chr(comment), "line_skip": skipped, "zerobased": zero_based}
