"""Every place where Snakemake is patched, and what each is for."""

import os
from importlib import import_module
from importlib.util import find_spec

from otel_wf.base.hooks import Call, Patches, Seam
from otel_wf.base.versions import Supported

VERSIONS = Supported("Snakemake", "8.0", "9")


def _has(name: str) -> bool:
    """True if the installed Snakemake has this file or folder. Nothing of it is imported."""
    spec = find_spec("snakemake")
    return bool(spec and spec.origin and os.path.exists(os.path.join(os.path.dirname(spec.origin), name)))


_LEADER = "otel_wf.engines.snakemake.leader_hooks:"
_WORKER = "otel_wf.engines.snakemake.worker_hooks:"
_SECRETS = "otel_wf.engines.snakemake.secret_hooks:"
_SHIPPING = "otel_wf.engines.snakemake.shipping:load_bundle_first"
_SCHEDULER = (
    "snakemake.scheduling.job_scheduler" if _has("scheduling") else "snakemake.scheduler"
)  # Before 9.10.
_EXECUTORS = "snakemake_interface_executor_plugins.executors."
PRINTS = Seam("sys", "stderr.write", _WORKER + "keep_printed", "what a run: block prints", per_object=True)

SEAMS = (
    Seam("snakemake.cli", "main", _LEADER + "run_runner", "a failure after the workflow"),
    Seam("snakemake.cli", "args_to_api", _LEADER + "read_options", "leaving out dry runs that fail"),
    Seam("snakemake.api", "SnakemakeApi.__init__", _LEADER + "start", "the starting folder"),
    Seam("snakemake.api", "SnakemakeApi.workflow", _LEADER + "load", "runs that fail before their first job"),
    Seam(
        "snakemake.api",
        "SnakemakeApi.print_exception",
        _LEADER + "report",
        "runs that fail before their first job",
    ),
    Seam(_SCHEDULER, "JobScheduler.schedule", _LEADER + "lead", "the run's span"),
    Seam("snakemake.workflow", "Workflow.execute", _LEADER + "execute", "a failure after the last job"),
    Seam(_SCHEDULER, "JobScheduler.exit_gracefully", _LEADER + "stop", "ending a copy at SIGTERM"),
    Seam("snakemake.executors.local", "Executor.cancel", _LEADER + "stop", "ending a copy at Ctrl-C"),
    Seam(_SCHEDULER, "JobScheduler.run", _LEADER + "issue_jobs", "job spans"),
    Seam(_SCHEDULER, "JobScheduler._handle_error", _LEADER + "fail_job", "the end of failed jobs"),
    Seam("snakemake.dag", "DAG.finish", _LEADER + "finish_job", "the end of job spans"),
    Seam(
        _EXECUTORS + "base",
        "AbstractExecutor.report_job_submission",
        _LEADER + "note_submission",
        "the scheduler's job IDs",
    ),
    Seam(
        _EXECUTORS + "base",
        "AbstractExecutor.report_job_error",
        _LEADER + "note_refusal",
        "sbatch's refusals",
    ),
    Seam(
        _EXECUTORS + "real",
        "RealExecutor.format_job_exec",
        _LEADER + "pass_assignments",
        "the tasks of run: rules and cluster jobs",
    ),
    Seam("snakemake.executors.local", "Executor.cached_or_run", _WORKER + "wrap_rule", "task spans"),
    Seam("snakemake.workflow", "Workflow.include", _SECRETS + "read_config", "secrets in the config"),
    Seam("snakemake.workflow", "Workflow.module", _SECRETS + "read_module_config", "secrets in the config"),
    Seam("snakemake.workflow", "Workflow.register_envvars", _SECRETS + "read_envvars", "secrets in envvars"),
    Seam(
        _EXECUTORS + "real", "RealExecutor.format_job_exec", _SECRETS + "pass_envvars", "secrets in envvars"
    ),
    Seam("snakemake.jobs", "Job.postprocess", _WORKER + "check_outputs", "incidents for missing outputs"),
    PRINTS,
    # The last on its function, since the others look for "-m snakemake".
    Seam(_EXECUTORS + "real", "RealExecutor.format_job_exec", _SHIPPING, "nodes without otel-wf"),
)
# Before 8, Snakemake's modules have the same names and work otherwise, so they are left alone.
_TOO_OLD = Seam("snakemake", "snakemake", __name__ + ":say_too_old", "the warning of an old version")
PATCHES = Patches(SEAMS if _has("api.py") else (_TOO_OLD,))


def say_too_old(call: Call) -> None:
    if not call.argument("mode"):  # Otherwise this process was started for one job.
        VERSIONS.warn_unless_fitting(installed_version())


def installed_version() -> str:
    return str(import_module("snakemake").__version__)
