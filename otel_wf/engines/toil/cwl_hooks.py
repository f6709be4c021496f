"""Names CWL jobs after their steps, and gives a tool's command the standard's idea of success."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any

from otel_wf.base.hooks import Call, Steps, patch_object
from otel_wf.conventions import attributes as attr, journal_only
from otel_wf.engines.toil.descriptions import FACTS_STAMP, NAME_STAMP, cwl_name
from otel_wf.engines.toil.seams import COLLECT_OUTPUTS
from otel_wf.engines.toil.worker_hooks import unpadded
from otel_wf.recording.span import known
from otel_wf.redaction.workflow_secrets import reported, variable_for
from otel_wf.worker.task import current_task
from otel_wf.worker.tool import Tool

# Plain strings on a tool, which travel with it through pickles.
_STEP_PATH, _STEP_URI = "otel_wf_step", "otel_wf_step_uri"


def name_tools(call: Call) -> Steps:
    """Toil's name for a scattered job leaves out its step. Inner steps are made first, so prefix theirs."""
    yield
    if call.error is None:
        step = call.instance
        setattr(step.embedded_tool, _STEP_URI, step.id)
        name = cwl_name(step.id)
        for tool in _tools_within(step.embedded_tool):
            setattr(tool, _STEP_PATH, ".".join(filter(None, (name, getattr(tool, _STEP_PATH, None)))))


def name_job(call: Call) -> Steps:
    yield
    if call.error is None:
        tool, description = call.instance.cwltool, call.instance.description
        shards = re.findall(r"\.((?:iteration)?\d+)(?=\.|$)", call.argument("parent_name") or "")
        lone_name = cwl_name(tool.tool["id"]).removesuffix(".cwl")
        setattr(description, NAME_STAMP, ".".join((getattr(tool, _STEP_PATH, lone_name), *shards)))
        files = [cwl_name(entry["id"]) for entry in tool.tool["inputs"] if entry["type"] == "File"]
        uris = {attr.CWL_STEP: getattr(tool, _STEP_URI, None), attr.CWL_TOOL: tool.tool["id"]}
        setattr(description, FACTS_STAMP, known({**uris, attr.CWL_INPUTS: files}))


def execute(call: Call) -> Steps:
    task, job = current_task(), call.instance
    if task is None:
        return
    store = call.argument("runtimeContext").secret_store
    reported.update(dict.fromkeys(store.secrets.values() if store else (), variable_for("CWL")))
    for mapper in filter(None, (job.pathmapper, job.generatemapper)):
        for _, entry in mapper.items():
            is_given = entry.type.endswith(("File", "Directory")) and "Create" not in entry.type
            if is_given and os.path.isabs(entry.resolved):
                task.files.note_staged(entry.resolved)

    def succeeded(code: int) -> bool:
        failing = (*job.temporaryFailCodes, *job.permanentFailCodes)
        return code in job.successCodes or (code == 0 and 0 not in failing)

    task.tool = Tool(succeeded, job.timelimit or None, originals=unpadded)
    patch_object(job, COLLECT_OUTPUTS)
    yield
    task.tool = None


def collect(call: Call) -> Steps:
    """The links to the inputs are gone by the time the job raises, so a missing output is saved here."""
    yield
    task = current_task()
    if task and call.error is not None and (command := task.last_command) and command.tool is task.tool:
        from otel_wf.worker.made_files import files_made, missing_output_facts

        made = files_made(call.args[0], command.start.stamp_ns, lambda path: not os.path.islink(path))
        task.fail_after_all(command, missing_output_facts(str(call.error), made, task.worker.redactor))


def evaluate(call: Call) -> Steps:
    yield
    if isinstance(call.error, Exception) and (task := current_task()) is not None:
        text, inputs = call.argument("ex"), call.argument("jobinput")
        names = re.findall(r"""\binputs(?:\.|\[['"])(\w+)""", text)
        given = {f"inputs.{name}": inputs.get(name) for name in names}
        given.update({"self": call.argument("context")} if re.search(r"\bself\b", text) else {})
        shown = ", ".join(f"{name} = {json.dumps(_brief(given[name]), default=str)}" for name in given)
        facts = {journal_only.EXPRESSION: text, journal_only.EXPRESSION_INPUTS: shown}
        task.annotate({name: task.worker.redactor.text(each) for name, each in facts.items() if each})


def _brief(value: Any) -> Any:
    if isinstance(value, dict) and "class" in value:
        return f"{value['class']} {value.get('basename')}"
    if isinstance(value, dict):
        return {key: _brief(each) for key, each in value.items()}
    return list(map(_brief, value[:10])) if isinstance(value, list) else value


def _tools_within(tool: Any) -> Iterator[Any]:
    yield tool
    for step in getattr(tool, "steps", ()):
        yield from _tools_within(step.embedded_tool)
