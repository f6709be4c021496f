import random

from otel_wf.base.units import NS_PER_S
from otel_wf.conventions import attributes as attr, spans as kinds
from otel_wf.recording.leader_state import read_leader_states, write_leader_state
from otel_wf.recording.selection import Selection
from otel_wf.recording.stored import spans_in
from otel_wf.recording.writer import spans_frame

FLOW = """
def align(job, sample):
    reads = job.fileStore.getLocalTempFile()
    subprocess.check_call(f"{os.environ['TOOL']} -t {os.environ['THREADS']} --sample {sample} {reads} | sort", shell=True)
def index(job):
    subprocess.check_call(["sleep", "0.3"])
def root(job):
    job.addChildJobFn(index, cores=0.1)
    for sample in os.environ["SAMPLES"]:
        job.addChildJobFn(align, sample, cores=0.1, memory=os.environ["MEMORY"])
"""


def remove_stalls(folder, tool_s):
    """Cut each task that took longer than on a quiet machine, which a comparison would rightly flag."""
    most_s = {"root": 0.1, "index": 0.4, "align": tool_s + 0.1}

    def cut(span):
        if span.type != kinds.TASK:
            return span
        latest_ns = span.start_ns + round(most_s[span.text(attr.STEP)] * NS_PER_S)
        return span._replace(end_ns=min(span.end_ns, latest_ns))

    for path in folder.records("spans"):
        path.write_bytes(spans_frame([cut(span) for span in spans_in(path, Selection())]))
    for writer, state in read_leader_states(folder).items():  # Or the smaller files would count as a loss.
        write_leader_state(folder, writer, state._replace(recorded_bytes=0))


def test_real_runs_alike_then_slower_then_failing(workspace):
    def run(tool_s, then="", status=0, **changed):
        tool = workspace.write("aligner", f"#!/bin/sh\nsleep {tool_s}\n{then}\n")
        tool.chmod(0o755)
        env = {"TOOL": tool, "THREADS": 8, "SAMPLES": "abc", "MEMORY": "200M", **changed}
        workspace.toil(FLOW, env=env, status=status)
        remove_stalls(workspace.recording().folder, tool_s)
        return workspace.recording().info.id

    first, same = run(0.5), run(0.5, SAMPLES="xyzw")
    assert not [row for row in workspace.json("compare", first, same) if row["flags"] or row["differences"]]
    slower = run(2, THREADS=2, MEMORY="300M")
    top = workspace.json("compare", first, slower)[0]
    assert (top["step"], top["flags"]) == ("align", ["duration"]) and top["duration_ratio"] > 3
    assert top["differences"] == [
        "command aligner | sort: -t 8 → -t 2",
        "requested memory: 191 MiB → 286 MiB",
        "binary aligner has changed",
    ]
    workspace.cli("report", "-o", "slower.html")
    assert "-t 8 → -t 2" in (workspace.path / "slower.html").read_text()
    broken = run(0, "kill -SEGV $$", status=None, THREADS=0, MEMORY="300M")
    (group,) = workspace.json("why")
    assert group["passed_in"] == slower and "command aligner | sort: -t 2 → -t 0" in group["changes"]
    assert "-t 8 → -t 0" in workspace.cli("why", broken, "--since", first).stdout


def imported(workspace, seed, slower=1.0, failed=0):
    """Samples that differ tenfold, in runs that differ by a tenth."""
    sizes, noise = random.Random(0), random.Random(seed)
    rows = [
        f"step{step},s{n},{'failed' if n < failed and not step else 'succeeded'},"
        f"{100 * sizes.lognormvariate(0, 1) * noise.lognormvariate(0, 0.1) * (slower if step == 7 else 1):.2f}\n"
        for step in range(60)
        for n in range(1 + step % 12 if step else 10)
    ]
    return workspace.json("import", "-", input="step,name,status,duration_s\n" + "".join(rows))[0]["id"]


def test_only_what_stands_out_from_a_steps_spread_is_flagged_and_comes_first(workspace):
    first = imported(workspace, 1)
    assert not [
        row["step"] for row in workspace.json("compare", first, imported(workspace, 2)) if row["flagged"]
    ]
    rows = workspace.json("compare", first, imported(workspace, 3, slower=1.6, failed=2))
    assert [(row["step"], row["flags"]) for row in rows[:3]][:2] == [
        ("step0", ["failures"]),
        ("step7", ["duration"]),
    ]
    assert not rows[2]["flagged"] and rows[0]["memory_ratio"] is None
