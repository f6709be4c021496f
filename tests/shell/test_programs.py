import sys

import pytest
from hypothesis import given, strategies as st

from otel_wf.shell.command_line import programs, stages
from otel_wf.shell.followed_paths import follow_paths
from otel_wf.shell.launch import Launch
from otel_wf.shell.outline import outline
from tests.support.workspace import WORKFLOWS

SCRIPTS = {
    "grep ';' file": ["grep"],
    r"find . -exec rm {} \;": ["find"],
    "echo $((3 + 4))": ["sh"],
    "echo $((3 + 4)) | bc": ["bc"],
    "set -euo pipefail; (bwa mem ref.fa r.fq | samtools sort -o o.bam) 2> log": ["bwa", "samtools"],
    "awk '{ print $1 | \"sort\" }' a # and | more": ["awk"],
    "python <<END | sort\nimport os; os.x()\nEND": ["python", "sort"],
    "case $1 in a|b) gzip x ;; *) xz x ;; esac": ["gzip", "xz"],
    "f() { tabix $1; }; [[ -f a && -f b ]] && bgzip a": ["tabix", "bgzip"],
    "n=$(wc -l < a); head -n $(expr $n / 2) a": ["wc", "head"],
    "diff <(sort a) <(sort b)": ["sort", "diff"],
    'for f in a b; do A=1 /usr/bin/time -f %M nice gzip "$f"; done': ["gzip"],
    "2>&1 > out bash -c 'cat a | crasher'": ["cat", "crasher"],
    'a=(x y); "$HOME/bin/my tool" ${a[0]}': ["$HOME/bin/my tool"],
    "cat caf\udce9 | \\\n  wc": ["cat", "wc"],
    "kill -SEGV $$": ["sh"],
    " && ".join(f"t{n}" for n in range(300)): [f"t{n}" for n in range(300)],
}
LINES = [
    step
    for line in (WORKFLOWS / "ordinary_lines.txt").read_text().splitlines()[1:]
    for step in line.split(" ;; ")
]


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: ascii(script[:40]))
def test_a_scripts_programs_are_named(script):
    assert programs(["sh", "-c", script]) == SCRIPTS[script]
    assert programs(["sh", "-c", script], quickly=True) in (SCRIPTS[script], ["sh"], ["head"])


@given(
    st.lists(st.sampled_from(LINES), min_size=1, max_size=3),
    st.sampled_from([" | ", " && ", "; ", "\n", " || "]),
)
def test_the_outline_agrees_with_the_grammar_wherever_it_answers(lines, operator):
    argv = ["bash", "-c", operator.join(lines)]
    if outline(argv[2]) is not None:
        assert programs(argv, quickly=True) == programs(argv)


@given(st.text(" \n'\"\\$(){}<>|&;`#=a1\0é", max_size=30))
def test_no_text_stops_the_reader(script):
    for quickly in (True, False):
        assert all(stages(["sh", "-c", script], quickly=quickly))
    assert all(
        path[0] == "/" for path in follow_paths(Launch(("sh", "-c", script), "/job"), lambda *_: None).named
    )


def test_paths_are_followed_through_variables_folders_and_braces():
    script = 'd=data; (cd $d && tool s_{1,2}.fq > "../out/a b"); tool lane{08..10} < in'
    followed = follow_paths(Launch(("bash", "-c", script), "/job"), lambda *_: None)
    assert set(followed.named) == {
        f"/job/{name}" for name in ("data/s_1.fq", "data/s_2.fq", "lane08", "lane09", "lane10", "in")
    }
    assert followed.written == {"/job/out/a b"}


def test_the_grammar_is_loaded_only_when_a_command_has_failed(workspace):
    code = """if 1:
        import otel_wf, subprocess, sys
        for script in ("echo $((3 + 4)) | cat", "grep -q ';' /dev/null || true", "grep ';' /dev/null"):
            with otel_wf.task("a"):
                subprocess.run(script, shell=True, stdout=subprocess.DEVNULL)
            print("tree_sitter" in sys.modules)
    """
    assert workspace.run(sys.executable, "-c", code).stdout.split() == ["False", "False", "True"]
    assert [span.name for span in workspace.spans("subprocess")] == ["sh", "grep", "grep"]
