import codecs
import math
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import tomlkit
from hypothesis import given, strategies as st

from otel_wf.engines.toil.routing import rules_in
from otel_wf.recording.usage import Request
from otel_wf.schedulers.routes import Demand, Rule
from otel_wf.schedulers.routes_file import MOST_BYTES, load_rules, parse_rules
from otel_wf.schedulers.toml_tables import BadFile

PATH = Path("routes.toml")
MEANT = {"cpus": "cores", "mem": "memory", "ram": "memory", "time": "walltime"}
SAMPLE = """\
# Caf\u00e9 cluster
[[route]]
step = "align*"
min_memory = "32G"
partition = "bigmem"
args = ["--constraint=nvme"]

[[route]]
accelerator = "fpga"
partition = "accelerated"
"""


def parse(text):
    return parse_rules(text.encode(), PATH)


def one_rule(line):
    return parse(f'[[route]]\npartition = "p"\n{line}')[0]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_loads_however_it_was_saved(encoding, newline):
    assert parse_rules(SAMPLE.strip().replace("\n", newline).encode(encoding), PATH) == [
        Rule(
            "route 1: step=align* min_memory=32G",
            2,
            "bigmem",
            ("--constraint=nvme",),
            steps=("align*",),
            min_memory_bytes=32 * 10**9,
        ),
        Rule("route 2: accelerator=fpga", 8, "accelerated", accelerators=("fpga",)),
    ]


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ('min_memory = "32gb"', "min_memory_bytes", 32 * 10**9),
        ('min_memory = " 32 GiB "', "min_memory_bytes", 32 * 2**30),
        ("min_disk = 32_000_000_000", "min_disk_bytes", 32 * 10**9),
        ('min_cores = "16"', "min_cores", 16),
        ('min_walltime = "1d 12h"', "min_walltime_s", 129600),
        ('min_walltime = "1-12:00:00"', "min_walltime_s", 129600),
        ("min_walltime = 02:00:00", "min_walltime_s", 7200),
        ('min_walltime = "1.5 Hours"', "min_walltime_s", 5400),
        ('step = ["a", "b"]', "steps", ("a", "b")),
        ('args = "--exclusive"', "args", ("--exclusive",)),
        ('args = ["-R", "select[a && b] span[hosts=1]"]', "args", ("-R", "select[a && b] span[hosts=1]")),
    ],
)
def test_values_are_read_as_people_type_them(line, field, value):
    assert getattr(one_rule(line), field) == value


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('min_memroy = "1G"', 'unknown key "min_memroy". Did you mean "min_memory"?'),
        *((f"{word} = 1", f'Did you mean "min_{key}"?') for word, key in MEANT.items()),
        ('queue = "long"', 'Did you mean "partition"?'),
        ('min_memory = "32 gigs"', "is not a size; write it like"),
        ("min_memory = 32", 'has no unit; write it like "32G"'),
        ("min_memory = 32G", "sizes in double quotes"),
        ("min_memory = true", "is not a size"),
        ("min_cores = nan", "is not a number of cores"),
        ("min_walltime = 60", "is not a duration"),
        ("step = \u201calign\u201d", "straight quotes"),
        ("step = []", "matches nothing"),
        ('hint = "a\\u001b[31m"', "control character"),
        ('args = ["--qos high"]', 'write "--qos", "high"'),
        ('args = "--qos=high --exclusive"', "its own quotes"),
        ('args = ["job.sh"]', "is not an option"),
    ],
)
def test_a_wrong_value_names_its_line_and_the_fix(line, complaint):
    with pytest.raises(BadFile) as caught:
        one_rule(line)
    assert str(caught.value).startswith("routes.toml, line 3: ")
    assert complaint in str(caught.value)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[[routes]]\npartition = "p"', r"line 1: .*starts with \[\[route\]\]"),
        ('partition = "p"', r"line 1: .*Put \[\[route\]\] above it"),
        (SAMPLE + '[[route]]\nstep = "a"', "line 11: route 3 has no partition"),
        (SAMPLE + 'partition = "again"', "Give a key once"),
        ('[[route]]\npartition = "p; reboot"', "line 2: .*not a partition's name"),
        ('[[route]]\npartition = "--wrap=x"', "not a partition's name"),
    ],
)
def test_a_wrong_layout_is_refused(text, complaint):
    with pytest.raises(BadFile, match=complaint):
        parse(text)


def test_a_missing_or_huge_file_is_refused(tmp_path):
    with pytest.raises(BadFile, match="No such file"):
        load_rules(tmp_path / "absent.toml")
    (tmp_path / "huge.toml").write_bytes(b"#" * (MOST_BYTES + 1))
    with pytest.raises(BadFile, match="at most 64"):
        load_rules(tmp_path / "huge.toml")


NAMES = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=12)
TABLES = st.fixed_dictionaries(
    {"partition": st.from_regex(r"[a-z][a-z0-9_.-]{0,8}", fullmatch=True)},
    optional={
        "step": NAMES,
        "hint": NAMES,
        "min_cores": st.integers(0, 512),
        "min_memory": st.integers(1, 4096).map("{} GiB".format),
        "args": st.lists(NAMES.map("--comment={}".format), max_size=3),
    },
)
KEYS = ["step", "hint", "accelerator", "min_memory", "min_cores", "min_disk", "min_walltime", "args", "name"]
ANY_VALUE = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.dates(),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=4,
)


@given(st.lists(TABLES, min_size=1, max_size=4), st.sampled_from([b"", codecs.BOM_UTF8]), st.booleans())
def test_written_rules_come_back_and_match_at_their_limits(tables, mark, crlf):
    text = tomlkit.dumps({"route": tables})
    rules = parse_rules(mark + text.replace("\n", "\r\n" if crlf else "\n").encode(), PATH)
    config = SimpleNamespace(otel_wf_routes=list(map(tuple, rules)))
    for table, rule, on_worker in zip(tables, rules, rules_in(config), strict=True):
        assert (rule.partition, list(rule.args)) == (table["partition"], table.get("args", []))
        assert text.split("\n")[rule.line - 1] == "[[route]]"
        memory = int(table.get("min_memory", "0").split()[0]) * 2**30
        request = Request(memory_bytes=memory, cores=table.get("min_cores"))
        job = Demand(table.get("step", "any"), table.get("hint"), request)
        smaller = job._replace(request=request._replace(memory_bytes=memory - 1))
        for copy in (rule, on_worker):
            assert copy.matches(job)
            assert copy.matches(smaller) == ("min_memory" not in table)


def rules_or_refusal(content):
    try:
        rules = parse_rules(content, PATH)
    except BadFile as error:
        assert str(error).startswith("routes.toml")
        assert "\x1b" not in str(error)
    else:
        assert all(re.fullmatch(r"[\w*@][\w.@*+:/,-]*", rule.partition) for rule in rules)
        for rule in rules:
            least = (rule.min_memory_bytes, rule.min_cores, rule.min_disk_bytes, rule.min_walltime_s)
            assert all(0 <= value < math.inf for value in least if value is not None)


@given(st.dictionaries(st.sampled_from([*KEYS, "partition"]) | st.text(max_size=6), ANY_VALUE, max_size=2))
def test_any_value_gives_rules_or_a_clear_refusal(table):
    rules_or_refusal(tomlkit.dumps({"route": [{"partition": "p", **table}]}).encode(errors="replace"))


@given(st.integers(0, len(SAMPLE)), st.integers(0, 20), st.binary(max_size=6))
def test_any_damage_gives_rules_or_a_clear_refusal(start, length, noise):
    content = SAMPLE.encode()
    rules_or_refusal(content[:start] + noise + content[start + length :])
