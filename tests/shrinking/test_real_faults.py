"""Faults of samtools, bcftools, bwa and bedtools, each buried in a valid file."""

import math

import pytest

from tests.shrinking.real_faults import FAULTS, mates_with_other_names, unsorted_bam
from tests.shrinking.shrunk import check_replays, fail, readme, records, shrink
from tests.support.servers import program


@pytest.mark.parametrize(
    ("fault", "count"),
    [
        (unsorted_bam, 100),
        (mates_with_other_names, 400),  # So many that `samtools sort` has begun, and complains otherwise.
        *(pytest.param(each, 50_000, marks=pytest.mark.long) for each in FAULTS),
    ],
)
def test_the_records_at_fault_are_left(fault, count, workspace):
    command, expected, quoted = fault(workspace.path, count)
    program("bedtools" if "bedtools" in command else "samtools")
    row = shrink(workspace, fail(workspace, command)["id"])

    assert row["minimal"] and expected.items() <= records(row).items(), row["said"]
    of_the_rest = 12 if "ref.fa" in command or "bcf" in command else 1  # Samples, contigs, and no records.
    assert row["tries"] <= 2 * max(expected.values()) * math.ceil(math.log2(count)) + of_the_rest
    check_replays(workspace, row)
    report = readme(workspace, row)
    assert [text for text in (command, f"{count:,} records to", *quoted) if text not in report] == [], report
    assert "Version: not known" not in report
