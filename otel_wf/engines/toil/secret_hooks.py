"""Reports the secrets among a CWL or WDL workflow's inputs, and hands them from each job to those it makes.

A tool may get a secret under a harmless name, so its worker cannot tell by itself. The secrets travel in the
job's description, which lies in the job store beside the job's inputs and is deleted with them.
"""

from otel_wf.base.hooks import Call, Steps
from otel_wf.redaction.workflow_secrets import report_inputs, reported

_STAMP = "otel_wf_secrets"


def pass_on(call: Call) -> Steps:
    """Give a new job all the secrets that this process knows."""
    yield
    if call.error is None and reported:
        setattr(call.instance.description, _STAMP, dict(reported))


def take_in_worker(call: Call) -> None:
    """Learn a job's secrets before it runs."""
    reported.update(getattr(call.instance.description, _STAMP, {}))


def take_in_leader(call: Call) -> None:
    """Learn a job's secrets as it is issued, since a restarted leader has not read the inputs."""
    reported.update(getattr(call.argument("jobNode"), _STAMP, {}))


def read_cwl_defaults(call: Call) -> None:
    """Report the defaults in a tool, a step or a workflow as it is loaded."""
    for entry in call.argument("toolpath_object").get("inputs", ()):
        report_inputs(entry.get("default"), entry["id"].rpartition("#")[2].rpartition("/")[2])


def read_cwl_step_inputs(call: Call) -> Steps:
    """Report a step's inputs, which an earlier step may have made."""
    yield
    report_inputs(call.result)


def read_wdl_default(call: Call) -> None:
    """Report a declaration's literal text as its document is parsed."""
    expression = call.argument("expr")
    if type(expression).__name__ == "String" and (literal := expression.literal) is not None:
        report_inputs(literal.value, call.argument("name"))


def read_wdl_value(call: Call) -> Steps:
    """Report the text of a declaration or of a call's input, which an earlier task may have made."""
    yield
    if call.error is None and isinstance(call.result.value, str):
        report_inputs(call.result.value, call.argument("name"))
