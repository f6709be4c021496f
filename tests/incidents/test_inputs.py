from otel_wf.base.settings import SavePolicy
from otel_wf.worker.saver import MOST_COPIES_ALIKE
from tests.incidents.saved import save


def states(incident):
    return {entry.path.rpartition("/")[2]: entry.state for entry in incident.inputs}


def stored_bytes(workspace):
    return sum(path.stat().st_size for path in workspace.path.glob(".otel-wf/run1/blobs/*"))


def test_index_files_patterns_and_lists_are_inputs(workspace):
    for name in ("x.bam", "x.bam.bai", "a.fq", "b.fq", "listed.vcf", "unrelated.txt"):
        workspace.write(f"data/{name}", name)
    data = workspace.path / "data"
    workspace.write("job/list", f"{data}/listed.vcf\n")
    incident = save(workspace, "sh", "-c", f"tool --bam={data}/x.bam {data}/*.fq list")
    assert states(incident) == dict.fromkeys(
        ["x.bam", "x.bam.bai", "a.fq", "b.fq", "listed.vcf", "list"], "copied"
    )


def test_what_the_command_changed_is_flagged_and_what_it_made_is_no_input(workspace):
    changed, deleted, log = (workspace.write(f"job/{n}", t) for n, t in (("a", "1"), ("b", "2"), ("log", "")))

    def command():
        changed.write_text("other")
        deleted.unlink()
        log.write_text("started")
        workspace.write("job/out", "made")

    incident = save(workspace, "tool", "a", "b", "log", "out", meanwhile=command)
    assert states(incident) == {"a": "changed", "b": "missing", "log": "copied"}
    assert incident.outputs == (f"{workspace.path}/job/out",)
    assert (workspace.path / f".otel-wf/run1/incidents/{incident.id}/inputs/log").read_text() == ""


def test_a_file_over_the_limit_is_listed_with_its_size_and_place(workspace):
    big = workspace.write("data/big", "A" * 100)
    workspace.write("job/small", "A")
    incident = save(workspace, "tool", big, "small", policy=SavePolicy(limit_bytes=99))
    assert states(incident) == {"big": "over_limit", "small": "copied"}
    assert (incident.inputs[0].size_bytes, incident.inputs[0].source) == (100, str(big))


def test_the_runs_limit_holds_and_a_file_that_is_there_already_is_free(workspace):
    seen = []
    for letter in "ACGA":
        workspace.write("job/reads", letter * 100)
        seen += states(save(workspace, "tool", "reads", policy=SavePolicy(run_limit_bytes=250))).values()
    assert seen == ["copied", "copied", "over_limit", "copied"]
    assert stored_bytes(workspace) == 200


def test_list_mode_copies_nothing(workspace):
    workspace.write("job/reads", "ACGT")
    assert states(save(workspace, "tool", "reads", policy=SavePolicy("list"))) == {"reads": "listed"}
    assert stored_bytes(workspace) == 0


def test_shards_that_fail_alike_stop_being_copied(workspace):
    seen = []
    for shard in range(MOST_COPIES_ALIKE + 5):
        workspace.write("job/reads", f"{shard:0100}")
        seen += states(save(workspace, "tool", "reads")).values()
    assert seen == ["copied"] * MOST_COPIES_ALIKE + ["listed"] * 5
    assert stored_bytes(workspace) == 100 * MOST_COPIES_ALIKE
    workspace.write("job/reads", "new")
    assert states(save(workspace, "tool", "reads", step="another")) == {"reads": "copied"}
