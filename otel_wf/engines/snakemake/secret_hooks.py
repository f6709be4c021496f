"""Reports the secrets in a workflow's config and ``envvars``. Each process of a run reads them for itself."""

import os

from otel_wf.base.hooks import Call, Steps
from otel_wf.redaction.workflow_secrets import report_inputs, report_variable

_NAMES_VARIABLE = "OTEL_WF_ENVVARS"


def read_config(call: Call) -> Steps:
    """Report the config once the main Snakefile has been read, or has failed to be."""
    workflow = call.instance
    if not workflow.included_stack:
        yield
        report_inputs(workflow.config)
        for name in os.environ.get(_NAMES_VARIABLE, "").split(","):
            report_variable(name)


def read_module_config(call: Call) -> None:
    report_inputs(call.argument("config"))


def read_envvars(call: Call) -> None:
    for name in call.args:
        report_variable(name)


def pass_envvars(call: Call) -> Steps:
    """Name the variables of --envvars to a job's process, to which Snakemake gives only their values."""
    yield
    if call.error is None and (names := call.instance.workflow.remote_execution_settings.envvars):
        start = f"{call.instance.get_python_executable()} -m snakemake "
        call.result = call.result.replace(start, f"env {_NAMES_VARIABLE}={','.join(names)} {start}", 1)
