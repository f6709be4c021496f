"""Reports the secrets in a workflow's config and ``envvars``. Each process of a run reads them for itself."""

import os

from otel_wf.base.hooks import Call, Steps
from otel_wf.engines.snakemake.handover import SECRETS_VARIABLE
from otel_wf.redaction.workflow_secrets import report_inputs, report_variable


def read_config(call: Call) -> Steps:
    """Report the config once the main Snakefile has been read, or has failed to be."""
    workflow = call.instance
    if not workflow.included_stack:
        yield
        report_inputs(workflow.config)
        for name in os.environ.get(SECRETS_VARIABLE, "").split(","):
            report_variable(name)


def read_module_config(call: Call) -> None:
    report_inputs(call.argument("config"))


def read_envvars(call: Call) -> None:
    for name in call.args:
        report_variable(name)
