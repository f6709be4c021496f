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


def _seam(module: str, target: str, hook: str, purpose: str, **how: bool) -> Seam:
    return Seam(module, target, f"otel_wf.engines.snakemake.{hook}", purpose, **how)


# It moved in 9.10.
_SCHEDULER = "snakemake.scheduling.job_scheduler" if _has("scheduling") else "snakemake.scheduler"
_API, _WORKFLOW, _LOCAL = "snakemake.api", "snakemake.workflow", "snakemake.executors.local"
_BASE, _REAL = (f"snakemake_interface_executor_plugins.executors.{name}" for name in ("base", "real"))
PRINTS = _seam("sys", "stderr.write", "worker_hooks:keep_printed", "a run: block's prints", per_object=True)

SEAMS = (
    _seam("snakemake.cli", "main", "leader_hooks:run_runner", "a failure after the workflow"),
    _seam("snakemake.cli", "args_to_api", "leader_hooks:read_options", "leaving out dry runs that fail"),
    _seam(_API, "SnakemakeApi.__init__", "leader_hooks:start", "the starting folder"),
    _seam(_API, "SnakemakeApi.workflow", "leader_hooks:load", "runs that fail before any job"),
    _seam(_API, "SnakemakeApi.print_exception", "leader_hooks:report", "runs that fail before any job"),
    _seam(_SCHEDULER, "JobScheduler.schedule", "leader_hooks:lead", "the run's span"),
    _seam(_WORKFLOW, "Workflow.execute", "leader_hooks:execute", "a failure after the last job"),
    _seam(_SCHEDULER, "JobScheduler.exit_gracefully", "leader_hooks:stop", "ending a copy at SIGTERM"),
    _seam(_LOCAL, "Executor.cancel", "leader_hooks:stop", "ending a copy at Ctrl-C"),
    _seam(_SCHEDULER, "JobScheduler.run", "leader_hooks:issue_jobs", "job spans"),
    _seam(_SCHEDULER, "JobScheduler._handle_error", "leader_hooks:fail_job", "the end of failed jobs"),
    _seam("snakemake.dag", "DAG.finish", "leader_hooks:finish_job", "the end of job spans"),
    _seam(_BASE, "AbstractExecutor.report_job_submission", "leader_hooks:note_submission", "batch IDs"),
    _seam(_BASE, "AbstractExecutor.report_job_error", "leader_hooks:note_refusal", "sbatch's refusals"),
    _seam(_REAL, "RealExecutor.format_job_exec", "leader_hooks:start_job", "run: rules and cluster jobs"),
    _seam(_LOCAL, "Executor.cached_or_run", "worker_hooks:wrap_rule", "task spans"),
    _seam("snakemake.jobs", "Job.postprocess", "worker_hooks:check_outputs", "incidents for missing outputs"),
    _seam(_WORKFLOW, "Workflow.include", "secret_hooks:read_config", "secrets in the config"),
    _seam(_WORKFLOW, "Workflow.module", "secret_hooks:read_module_config", "secrets in the config"),
    _seam(_WORKFLOW, "Workflow.register_envvars", "secret_hooks:read_envvars", "secrets in envvars"),
    PRINTS,
)
# Before 8, Snakemake's modules have the same names and work otherwise, so they are left alone.
_TOO_OLD = _seam("snakemake", "snakemake", "seams:say_too_old", "the warning of an old version")
PATCHES = Patches(SEAMS if _has("api.py") else (_TOO_OLD,))


def say_too_old(call: Call) -> None:
    if not call.argument("mode"):  # Otherwise this process was started for one job.
        VERSIONS.warn_unless_fitting(installed_version())


def installed_version() -> str:
    return str(import_module("snakemake").__version__)
