"""The file that OTEL_WF_SIZING names. tests/cluster/test_sizing.py applies one on Slurm."""

import pytest

from otel_wf.base.units import GIB
from otel_wf.engines.toil.request_file import Limit, load_requests
from otel_wf.schedulers.toml_tables import BadFile

FLOW = """
def small(job):
    job.addChildJobFn(large, memory="200M")
def large(job):
    return job.memory
def root(job):
    job.addChildJobFn(small)
    return job.addFollowOnJobFn(large, memory="9000G").rv()
"""


def loaded(tmp_path, text):
    (tmp_path / "r.toml").write_text(text)
    return load_requests(tmp_path / "r.toml", {"memory": Limit(64 * GIB, "the largest node has")})


def test_amounts_are_read_as_people_type_them(tmp_path):
    text = '[[request]]\nstep = ["a", "b*"]\nmemory = "1.5 GiB"\ncores = "2"\ndisk = "3g"\ntime = 01:30:00'
    amounts = {"memory": 1.5 * GIB, "cores": 2, "disk": 3 * 10**9, "walltime": 5400}
    assert loaded(tmp_path, text) == {"a": amounts, "b*": amounts}


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ('step = "b"\ncpu = 2', 'line 5: request 2: unknown key "cpu". Did you mean "cores"?'),
        ('step = "b"\nruntime = 2', 'unknown key "runtime". Did you mean "time"?'),
        ('step = "b"\nmemory = 4096', 'line 5: request 2: memory: 4096 has no unit; write it like "4096G"'),
        ('step = "b"\nmemory = "0G"', "line 5: request 2: memory: '0G' asks for nothing"),
        ('step = "b"\nmemory = "69G"', "line 5: request 2: memory: '69G' is more than the largest node has"),
        ('step = "b"\ntime = 90', "line 5: request 2: time: '90' is not a duration"),
        ('step = "b"\ndisk = 9G', "line 5: this is not TOML"),
        ("cores = 2", "line 3: request 2 has no step"),
        ('step = "a"', 'line 3: request 2: "a" has a request already'),
    ],
)
def test_a_wrong_request_names_its_line_and_the_fix(tmp_path, lines, complaint):
    with pytest.raises(BadFile) as caught:
        loaded(tmp_path, f'[[request]]\nstep = "a"\n[[request]]\n{lines}')
    assert complaint in str(caught.value)


def test_a_file_with_no_request_is_refused(tmp_path):
    with pytest.raises(BadFile, match="--format requests"):
        loaded(tmp_path, "# Nothing.")


@pytest.mark.core
def test_a_wrong_file_stops_an_unrecorded_run_and_the_mended_one_applies(workspace):
    env = {"TOIL_OTEL_ENDPOINT": None, "OTEL_WF_SIZING": "r.toml"}
    workspace.write("r.toml", '[[request]]\nstep = "large"\nmemory = "lots"')
    said = workspace.toil(FLOW, env=env, status=1).stderr
    assert "r.toml, line 3" in said and "Traceback" not in said and not (workspace.path / "store").exists()
    workspace.write("r.toml", '[[request]]\nstep = ["l*", "rot"]\nmemory = "300M"')
    done = workspace.toil(FLOW, env=env)
    assert done.stdout == f"{9000 * 10**9}\n" and not (workspace.path / ".otel-wf").exists()
    assert done.stderr.count("Issued job 'large'") == 2  # It was not chained onto 200M.
    assert 'no job was submitted with: "rot". Did you mean "root"?' in done.stderr


def test_a_restart_asks_for_what_the_file_says_now(workspace):
    flow, env = "def root(job): assert os.path.exists(os.environ['MENDED'])", {"OTEL_WF_SIZING": "r.toml"}
    env["MENDED"] = workspace.path / "mended"
    workspace.write("r.toml", '[[request]]\nstep = "root"\nmemory = "900M"\ncores = 1')
    workspace.toil(flow, env=env, status="fail")
    workspace.write("r.toml", '[[request]]\nstep = "root"\nmemory = "300M"\ncores = 0.5')
    workspace.write("mended", "")
    workspace.toil(flow, "--restart", env=env)
    asked = [(row["requested_memory_bytes"], row["requested_cores"]) for row in workspace.json("tasks")]
    assert sorted(asked) == [(300 * 10**6, 0.5), (900 * 10**6, 1)]
