"""Real crew and targets, from conda-forge."""

import signal
import subprocess
import sys

import pytest

from otel_wf.base.units import MIB
from otel_wf.engines.crew.descriptions import error_facts, step_of
from tests.support.live import SOON, running, status_when
from tests.support.slurm import accounting

# crew's wait() asks the dispatcher, so it may return before a result has reached the controller.
POPPED = "popped <- function(k, ...) { while (is.null(row <- k$pop(...))) k$wait(); invisible(row) }\n"
START = POPPED + "library(crew); k <- crew_controller_local(workers = 1); k$start()\n"
TASKS = """
library(crew)
k <- crew_controller_local(workers = 1)
fit <- function(x) stop("no convergence")
hold <- function(path) { x <- rep(1, file.size(path) * 10); Sys.sleep(0.1); length(x) }
k$push({ x <- rep(1, 6e7); sum(x) }, name = "big", scale = FALSE)  # No worker starts before the next is queued.
k$push(Sys.sleep(0.3), name = "small")
k$push({ t <- sum(proc.time()[1:2]); while (sum(proc.time()[1:2]) - t < 1) NULL }, name = "spin_1")
k$push({ closeAllConnections(); system("head -c 30000000 /dev/zero > /dev/null") }, name = "io")
k$push(fit(2), data = list(fit = fit), name = "NA1")
k$push(1, packages = "nothere", name = "package")
for (n in 1:4) { writeBin(raw(n * 1e6), path <- paste0("in", n, ".bin")); k$push(hold(path), data = list(hold = hold, path = path)) }
k$push(tools::pskill(Sys.getpid(), 11), name = "segv")
while (!k$empty()) { k$wait(); k$collect() }
k$push(1, name = "segv")
popped(k)
k$push(Sys.sleep(60), name = "slow", seconds_timeout = 2)
k$push({ file.create("began"); Sys.sleep(60) }, name = "unwanted", seconds_timeout = 600)
k$push(1, name = "never")
while (!file.exists("began")) { k$scale(); Sys.sleep(0.1) }
k$terminate()
"""
SAME = """
set.seed(1)
k <- crew::crew_controller_local(workers = 1)
k$push(list(runif(1), ls(globalenv(), all.names = TRUE), search(), nrow(showConnections()), Sys.getenv("R_TESTS"), from_profile()), seed = 7)
print(popped(k)$result)
print(unlist(k$map(x + rnorm(1), iterate = list(x = 1:3), seed = 2, verbose = FALSE)$result))
k$terminate()
print(list(runif(1), ls(all.names = TRUE), Sys.getenv("R_TESTS"), from_profile()))
quit(status = 3)
"""
TARGETS = """
library(targets)
tar_option_set(controller = crew::crew_controller_local(workers = 2))
list(
  tar_target(n, 1:3),
  tar_target(drawn, runif(1e5 * n), pattern = map(n), iteration = "list"),
  tar_target(summed, sum(drawn), pattern = map(drawn)),
  tar_target(slow, { summed; Sys.sleep(60) }),
  tar_target(bad, { Sys.sleep(1); (function(x) log(x))(paste(length(drawn), summed)) })
)
"""


@pytest.fixture(scope="module")
def ran(module_workspace, rscript):
    module_workspace.cli("run", "--", rscript, module_workspace.write("pipeline.R", POPPED + TASKS))
    return module_workspace


def test_each_task_of_one_worker_has_its_own_figures(ran):
    rows = {row["name"]: row for row in ran.json("tasks")}
    big, small, spin = rows["big"], rows["small"], rows["spin_1"]
    assert big["worker"] == small["worker"] and big["host"]
    assert small["queue_s"] > big["duration_s"] and big["queue_s"] > 0
    assert (
        big["peak_memory_bytes"] - small["peak_memory_bytes"] > 430 * MIB
        and small["peak_memory_bytes"] < 200 * MIB
    )
    assert spin["step"] == "spin" and 0.95 < spin["cpu_s"] < 1.5 and small["cpu_s"] < 0.2
    assert 30e6 <= rows["io"]["written_bytes"] < 31e6 and small["written_bytes"] < 1e5


def test_errors_and_a_dead_worker_are_failures_and_what_was_cancelled_is_not(ran):
    groups = {group["tasks"][0]: group for group in ran.json("why")}
    assert set(groups) == {"NA1", "package", "segv", "slow"} and ran.json("runs")[0]["status"] == "succeeded"
    assert groups["NA1"]["evidence"] == ["R error: no convergence", "Raised at fit(2)."]
    assert "nothere" in groups["package"]["evidence"][0]
    assert (groups["segv"]["cause"], groups["segv"]["signal"], groups["segv"]["recovered"]) == (
        "crash",
        "SIGSEGV",
        1,
    )
    assert {row["name"] for row in ran.json("tasks", "--where", "cause=cancelled")} == {"unwanted", "never"}


def test_advice_projects_from_the_files_that_a_task_is_given(ran, rscript):
    (advice,) = ran.json("advise", "--step", "hold", "--input-size", "40M")
    assert 3200e6 < advice["memory_bytes"] < 5500e6
    snippet = ran.write("controller.R", ran.cli("advise", "--format", "crew").stdout)
    assert "memory_gigabytes_required" in ran.run(rscript, "-e", f"parse('{snippet}')[[1]]").stdout


def test_results_seeds_the_profile_and_the_exit_status_are_as_without_us(workspace, rscript):
    workspace.write(".Rprofile", "from_profile <- function() 'mine'\n")
    script = workspace.write("same.R", POPPED + SAME)
    plain = workspace.run(rscript, script, status=3)
    assert (
        workspace.cli("run", "--", rscript, script, status=3).stdout == plain.stdout
        and "mine" in plain.stdout
    )
    assert len(workspace.json("tasks")) == 4 and not list((workspace.path / "tmp").glob("otel-wf*"))


def test_targets_branches_are_one_step_and_its_first_error_is_the_only_cause(workspace, rscript, inbox):
    workspace.write("_targets.R", TARGETS)
    workspace.cli(
        "run", "--", rscript, "-e", "targets::tar_make()", status=1, env={"OTEL_WF_NOTIFY": inbox.url}
    )
    summed = workspace.json("tasks", "--step", "summed", "--sort", "label")
    assert [row["label"] for row in summed] == ["1", "2", "3"]
    assert [round(row["input_bytes"] / summed[0]["input_bytes"]) for row in summed] == [1, 2, 3]
    assert workspace.json("tasks", "--step", "bad")[0]["input_bytes"] > 5 * summed[0]["input_bytes"]
    (group,) = workspace.json("why")
    assert (
        group["step"] == "bad"
        and "non-numeric argument" in group["evidence"][0]
        and "log(x)" in group["evidence"][1]
    )


def test_a_live_run_shows_an_idle_task_and_a_queued_one(workspace, rscript):
    script = "k <- crew::crew_controller_local(); for (n in 1:2) k$push(while (!file.exists('release')) Sys.sleep(1)); k$wait()"
    with running(workspace, "otel-wf", "run", "--", rscript, "-e", script, env=SOON):
        status_when(
            workspace,
            lambda now: (
                [row["activity"] for row in now["running"]] == ["idle"] and now["counts"]["queued"] == 1
            ),
            "one idle task and one queued",
        )


def test_an_unknown_version_costs_one_warning(workspace, rscript):
    fake = workspace.path / "crew"
    workspace.write("crew/DESCRIPTION", "Package: crew\nVersion: 9.0.0\n")
    workspace.write("crew/NAMESPACE", "")
    workspace.write("crew/R/a.R", "x <- 1\n")
    (library := workspace.path / "library").mkdir()
    workspace.run(rscript.with_name("R"), "CMD", "INSTALL", "-l", library, fake)
    done = workspace.cli("run", "--", rscript, "-e", "library(crew); cat('ran')", env={"R_LIBS": library})
    assert done.stdout == "ran" and len(done.stderr.splitlines()) == 1 and "crew 9.0.0" in done.stderr


def test_a_signal_reaches_r(workspace, rscript):
    with workspace.start("otel-wf", "run", "--", rscript, "-e", "cat('up\\n'); Sys.sleep(60)") as process:
        assert process.stdout.readline() == "up\n"
        process.terminate()
    assert process.returncode == -signal.SIGTERM


def test_a_worker_that_slurm_kills_for_memory(slurm, rscript):
    """A launcher of a few lines stands in for crew.cluster, which conda-forge lacks.

    Slurm may see the growth before our sample does. Here only Slurm can, since it is beside the worker.
    """
    workspace = slurm.workspace()
    grow = f"{sys.executable} -c 'import time; held = bytes([1]) * 400_000_000; time.sleep(600)'"
    workspace.write(
        "job.sh", f'#!/bin/sh\n(until [ -e grow ]; do sleep 0.1; done; {grow}) &\n{rscript} -e "$1"'
    )
    script = """
    launcher <- R6::R6Class(inherit = crew::crew_class_launcher, public = list(launch_worker = function(call) {
      system2("sbatch", c("--mem=400M", "-o/dev/null", "job.sh", shQuote(call)), stdout = FALSE)
    }))
    usual <- crew::crew_controller_local(workers = 1)
    k <- crew::crew_controller(client = usual$client, launcher = do.call(launcher$new, lapply(
      setNames(nm = setdiff(names(formals(crew::crew_class_launcher$public_methods$initialize)), "processes")), function(name) usual$launcher[[name]])))
    k$push(Sys.sleep(0.1), name = "fits")
    k$push({ file.create("grow"); Sys.sleep(60) }, name = "grows")
    while (!file.exists("grow")) { k$scale(); Sys.sleep(0.1) }
    # The script goes on, so the worker's own journal ends the task before crew tells of it.
    while (length(Sys.glob(".otel-wf/*/journals/[!l]*.journal"))) Sys.sleep(0.1)
    while (!k$empty()) { k$wait(); k$collect() }
    """
    workspace.cli("run", "--", rscript, workspace.write("cluster.R", script))
    fits, grows = workspace.json("tasks")
    assert fits["batch_id"] == grows["batch_id"] in accounting(workspace) and fits["partition"] == "short"
    assert (fits["status"], grows["cause"], grows["requested_memory_bytes"]) == (
        "succeeded",
        "out_of_memory",
        400 * MIB,
    )


@pytest.mark.parametrize(
    ("name", "code", "step"),
    [("NA12878", "pkg::align(x)", "align"), ("fit_12", "{ a(); b() }", "fit"), ("7", "x + 1", "task")],
)
def test_steps(name, code, step):
    assert step_of(name, code) == step


def test_the_call_of_an_rlang_error_is_the_function_that_aborted():
    trace = 'eval(expr = command, envir = envir)\ncheck(x)\nrlang::abort("no")\nsignal_abort(cnd, .file)\nsignalCondition(cnd)'
    assert error_facts("no", trace, None)["otel_wf.place"] == "check(x)"


@pytest.mark.parametrize(
    ("ending", "causes", "said"),
    [
        (
            'popped(k); write.csv(1, "/no/such/folder/out.csv")',
            ["workflow_error", "exception"],
            "cannot open file '/no/such/folder/out.csv'",
        ),
        ('popped(k, error = "stop")', ["exception"], "optional input absent"),
    ],
)
def test_a_tasks_error_is_the_cause_only_if_the_script_stops_for_it(workspace, rscript, ending, causes, said):
    script = workspace.write("flow.R", START + 'k$push(stop("optional input absent")); ' + ending)
    workspace.cli("run", "--", rscript, script, status=1, stderr=subprocess.DEVNULL)
    failures = workspace.json("why")
    assert [each["cause"] for each in failures] == causes and said in " ".join(failures[0]["evidence"])


def test_a_task_past_its_timeout_reached_a_time_limit_and_one_within_it_was_cancelled(ran):
    causes = {row["name"]: row["cause"] for row in ran.json("tasks")}
    assert (causes["slow"], causes["unwanted"]) == ("time_limit", "cancelled")
