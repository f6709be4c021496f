"""Failures and healthy runs of real tools. docs/reference/causes.md gives the score."""

import os

import pytest

from tests.corpus import running
from tests.support.servers import program

PARTS = os.environ.get("CORPUS_PARTS", "first fresh").split()
CASES = [case for part in PARTS for case in running.cases(part)]


@pytest.mark.parametrize("engine", running.ENGINES)
def test_why_is_right_or_claims_nothing_wrong(engine, workspace, request):
    for name in ("bwa", "samtools", "bcftools", "javac", "Rscript", "perl", "node"):
        program(name)
    place = request.getfixturevalue("docker").workspace() if engine == "wdl" else workspace
    chosen = [case for case in CASES if case["engine"] == engine]
    answers = running.run(place, engine, chosen)
    got = {case["name"]: running.verdict(case, answers[case["name"]]) for case in chosen}
    unlike = [case for case in chosen if got[case["name"]] != case.get("verdict", "right")]
    keys = ("cause", "program", "reason", "evidence")
    told = [(got[c["name"]], c, [[e[key] for key in keys] for e in answers[c["name"]]]) for c in unlike]
    assert not told, "\n\n".join("\n".join(map(str, each)) for each in told)
