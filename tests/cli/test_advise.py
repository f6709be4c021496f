import runpy
import sys

import pytest
import tomlkit

from otel_wf.base.units import GIB, MIB
from otel_wf.conventions import attributes as attr
from otel_wf.recording.usage import Request, Usage
from tests.support.synthetic import handmade_run, task_span

G = 10**9
HEADER = "step,input_bytes,peak_memory_bytes,peak_disk_bytes,duration_s,cpu_s,requested_memory_bytes\n"


def imported(workspace, rows):
    table = HEADER + "".join(",".join(map(str, row)) + "\n" for row in rows)
    return workspace.json("import", "-", input=table)[0]["id"]


def aligns(sizes):
    return [("align", n * G, G + n * G // 2, 2 * n * G, 600 * n, 1150 * n, 16 * G) for n in sizes]


@pytest.fixture(scope="module")
def pilot(module_workspace):
    imported(module_workspace, [*aligns(range(1, 13)), *[("count", "", G // 10, "", 5, 4, G)] * 3])
    return module_workspace


def test_json_gives_each_steps_line_and_what_it_rests_on(pilot):
    align, count = pilot.json("advise")
    assert (align["step"], align["tasks"], align["cores"]) == ("align", 12, 2)
    assert (align["smallest_input_bytes"], align["largest_input_bytes"]) == (G, 12 * G)
    assert 0.5 < align["memory_per_input_byte"] < 0.6
    assert align["saved_gb_hours"] > 0 and align["saved_core_hours"] is None
    assert (count["memory_per_input_byte"], count["disk_base_bytes"], count["input_bytes"]) == (0, None, None)


def test_a_size_or_a_scale_projects_the_request(pilot):
    align, _ = pilot.json("advise", "--input-size", "120G")
    assert pilot.json("advise", "--scale", "10")[0] == align
    assert 61 * G < align["memory_bytes"] < 72 * G
    assert align["disk_bytes"] > 240 * G and align["walltime_s"] > 72_000
    text = pilot.cli("advise", "--scale", "10").stdout
    assert "align: 112 GiB is far outside the input sizes seen" in text
    assert "count: Too few tasks" in text and "sized from peak_memory_bytes" in text


def test_runs_are_pooled_and_each_counts_once(workspace):
    small, large = imported(workspace, aligns([1, 2])), imported(workspace, aligns([8, 9]))
    (alone,), (both,) = workspace.json("advise"), workspace.json("advise", small, large, small)
    assert (alone["tasks"], alone["smallest_input_bytes"]) == (2, 8 * G)
    assert (both["tasks"], both["smallest_input_bytes"]) == (4, G)
    assert workspace.json("advise", small, large, "--scale", "2")[0]["memory_per_input_byte"] > 0.4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--scale", "nan"], "above 0"),
        (["--scale", "2", "--input-size", "1G"], "choose one"),
        (["--input-size", "big"], "not a size"),
        (["--max-memory", "64"], "Give it a unit"),
        (["--step", "nothing*"], "no step matches"),
    ],
)
def test_bad_options_are_refused(pilot, options, message):
    assert message in pilot.cli("advise", *options, status=1).stderr


def toil_requests(workspace, *options):
    script = workspace.write("requests_.py", workspace.cli("advise", "--format", "toil", *options).stdout)
    return runpy.run_path(str(script))["REQUESTS"]


def test_toil_takes_the_python_arguments(pilot):
    job = pytest.importorskip("toil.job").Job(**toil_requests(pilot)["align"])
    advice = pilot.json("advise", "--no-retries")[0]
    assert job.cores == 2
    assert 0 <= job.memory - advice["memory_bytes"] < MIB and 0 <= job.disk - advice["disk_bytes"] < MIB


def test_a_snippet_that_cannot_retry_covers_the_rare_large_task(workspace):
    imported(workspace, [("a", "", size * G, "", 60, 60, "") for size in [1] * 40 + [5]])
    assert int(toil_requests(workspace)["a"]["memory"].removesuffix("Mi")) * MIB > 5 * G
    assert int(toil_requests(workspace, "--retries")["a"]["memory"].removesuffix("Mi")) * MIB < 2 * G


def test_miniwdl_takes_the_runtime_section(pilot):
    wdl = pytest.importorskip("WDL")
    section = pilot.cli("advise", "--format", "wdl", "--step", "align").stdout
    (task,) = wdl.parse_document(f"version 1.0\ntask align {{\ncommand {{ true }}\n{section}}}").tasks
    values = {name: value.literal.value for name, value in task.runtime.items()}
    assert values["cpu"] == 2
    assert 7 * G < wdl._util.parse_byte_size(values["memory"]) < 9 * G


def test_snakemake_works_out_each_jobs_request_from_its_input(pilot):
    pytest.importorskip("snakemake")
    block = pilot.cli("advise", "--format", "snakemake", "--step", "align").stdout
    start, end = (
        'rule align:\n    input: "reads"\n    output: "out"',
        'shell: "echo {resources.mem_mb} > out"',
    )
    pilot.write("Snakefile", f"{start}\n{block}    {end}\n")
    with (pilot.path / "reads").open("wb") as sparse:
        sparse.truncate(4 * G)
    pilot.run(
        sys.executable,
        "-m",
        "snakemake",
        "--cores",
        "2",
        env={"TOIL_OTEL_ENDPOINT": None, "HOME": pilot.path},
    )
    assert 3000 < int((pilot.path / "out").read_text()) < 3600


def test_nextflow_configuration_doubles_on_a_retry(pilot):
    config = pilot.cli("advise", "--format", "nextflow", "--step", "align").stdout
    assert "withName: 'align' {\n        cpus = 2\n" in config
    assert "def mib = [task.ext.otel_wf_input_mib, " in config
    level = pilot.cli("advise", "--format", "nextflow", "--input-size", "1G").stdout
    memory_mib = -(-pilot.json("advise", "--input-size", "1G")[0]["memory_bytes"] // MIB)
    assert f"memory = {{ {memory_mib}.MB * (2 ** (task.attempt - 1)) }}" in level


def test_a_steps_name_stays_text_in_every_snippet(workspace):
    name = "a'b\"\n}: $(x) \\ \u2028 #"
    imported(workspace, [('"' + name.replace('"', '""') + '"', "", G, "", 1, 1, "")])
    assert list(toil_requests(workspace)) == [name]
    (entry,) = tomlkit.parse(workspace.cli("advise", "--format", "requests").stdout)["request"]
    assert entry["step"] == name
    for language, mark in (("cwl", "#"), ("wdl", "#"), ("snakemake", "#"), ("nextflow", "//")):
        lines = workspace.cli("advise", "--format", language).stdout.splitlines()
        assert all(line.strip().startswith(mark) for line in lines if "$(x)" in line or "a'b" in line)


def test_a_profile_follows_inputs_and_covers_a_groups_rule_whose_input_is_not_there_yet(pilot):
    pytest.importorskip("snakemake_executor_plugin_cluster_generic")
    rule = 'rule {}:\n    input: {}\n    output: "{}"\n    group: "g"\n    resources: mem="1M"\n    shell: "{}"\n'
    pilot.write(
        "Snakefile",
        rule.format("align", '"made"', "aligned", "echo {resources.mem_mb} > aligned")
        + rule.format("make", "[]", "made", "truncate -s 4GB made"),
    )
    pilot.write("sized/config.yaml", pilot.cli("advise", "--format", "snakemake-profile").stdout)
    command, env = (
        ("snakemake", "-F", "--workflow-profile=sized"),
        {"TOIL_OTEL_ENDPOINT": None, "HOME": pilot.path},
    )
    submit = "--cluster-generic-submit-cmd=echo {resources.mem_mb} > asked; false"
    pilot.run(*command, "-j1", "--retries=0", "--executor=cluster-generic", submit, env=env, status="fail")
    assert int((pilot.path / "asked").read_text()) == pytest.approx(1.1 * 7000, abs=10)
    pilot.run(*command, "-c2", env=env)
    assert 3000 < int((pilot.path / "aligned").read_text()) < 3600


@pytest.mark.parametrize("options", [(), ("--scale", "100")])
def test_no_request_and_no_retry_passes_the_largest_node(pilot, options):
    def printed(language):
        limit = ("--max-memory", "8000MiB", "--step", "align")
        return pilot.cli("advise", "--format", language, *limit, *options).stdout

    expression = printed("snakemake").partition("mem_mb=")[2].partition(",\n")[0]
    huge = type("Input", (list,), {"size_mb": 10**6})()
    assert [eval(expression)(None, huge, attempt) for attempt in (1, 2, 3)] == [8000] * 3
    assert int(tomlkit.parse(printed("requests"))["request"][0]["memory"].split()[0]) <= 8000
    assert float(printed("crew").partition("required = ")[2].partition(",")[0]) * 1024 <= 8000


def attempts(workspace, run, *rows):
    """Record a run. Each row is a peak and a request in GiB, and whether Slurm killed it for memory."""
    spans = (
        task_span(
            "a",
            usage=Usage(peak_memory_bytes=int(peak * GIB)),
            request=Request(1, int(asked * GIB)),
            error="out_of_memory" if was_killed else None,
            more={
                attr.JOB_ID: "j",
                attr.BATCH_JOB_ID: str(n),
                **({attr.CAUSE: "out_of_memory"} if was_killed else {}),
            },
        )
        for n, (peak, asked, was_killed) in enumerate(rows)
    )
    handmade_run(workspace.path / ".otel-wf", *spans, run_id=run)


def test_a_size_that_was_killed_is_not_advised_again_though_later_peaks_are_lower(workspace):
    def advised(*words):
        (advice,) = workspace.json("advise", *words)
        return advice["memory_bytes"] and advice["memory_bytes"] / GIB, " ".join(advice["notes"])

    attempts(workspace, "first", (1.5, 2, True), (1.8, 3, False))
    assert advised()[0] == 3
    attempts(workspace, "second", (1.8, 16, False))
    size, notes = advised()
    assert size == 4 and "killed at 2.0 GiB in run first" in notes
    size, notes = advised("--max-memory", "2GiB")
    assert size is None and "no request is enough" in notes
    attempts(workspace, "rewritten", (0.5, 16, False))
    assert advised()[0] == pytest.approx(0.55)


def test_a_rare_task_that_was_killed_is_no_longer_left_to_a_retry(workspace):
    attempts(workspace, "run", *[(1, 1.1, False)] * 60, (1.1, 1.1, True), (3, 4.4, False))
    assert workspace.json("advise", "--retries")[0]["memory_bytes"] == pytest.approx(3.3 * GIB)
