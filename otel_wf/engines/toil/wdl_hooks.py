"""Makes a subprocess span of a WDL task's command, and fails it if an output is missing."""

import os
from typing import Any

from otel_wf.base.hooks import Call, Steps, patch_object
from otel_wf.engines.toil.seams import PREPARE_MOUNTS
from otel_wf.engines.toil.worker_hooks import unpadded
from otel_wf.shell.launch import Mount
from otel_wf.worker.docker_hooks import begin_container
from otel_wf.worker.task import current_task
from otel_wf.worker.tool import Tool


def run_task(call: Call) -> Steps:
    """Toil looks for the outputs after the command, and its complaint names neither the command nor them."""
    if task := current_task():
        task.is_engines_line = lambda line: True  # The command has a stderr of its own.
    yield
    if call.error is None or task is None or not (command := task.last_command) or not command.tool:
        return
    from otel_wf.worker.exceptions import chain_of
    from otel_wf.worker.made_files import files_made, missing_output_facts

    work = os.path.join(os.path.dirname(command.tool.stderr_path or ""), "work")
    if complaint := next(filter(None, (_missing(each, work) for each in chain_of(call.error))), None):
        made = files_made(work, command.start.stamp_ns, lambda path: "/_miniwdl_inputs/" not in path)
        task.fail_after_all(command, missing_output_facts(complaint, made, task.worker.redactor))


def _missing(error: BaseException, work: str) -> str | None:
    if isinstance(error, FileNotFoundError):
        path = os.path.join(work, str(error.filename or str(error).rpartition(" ")[2]))
        return f"{os.path.relpath(path, work)} is missing" if path.startswith(work + "/") else None
    is_no_match = type(error).__name__ == "OutOfBounds" and "glob(" in (text := str(vars(error).get("node")))
    return f"{text} found too few files" if is_no_match else None


def run_container(call: Call) -> Steps:
    task, container, script = current_task(), call.instance, call.argument("command")
    if task is None or not script.strip():
        return
    for path in container.input_path_map:
        task.files.note_staged(path.rstrip("/"))
    script = unpadded.get(script, script).strip()
    task.tool = Tool(container.success_exit_code, stderr_path=container.host_stderr_txt(), script=script)
    is_swarm = type(container).__name__ == "SwarmContainer"  # The others start their runtime with Popen.
    if is_swarm:
        patch_object(container, PREPARE_MOUNTS)
    yield
    for command in list(task.commands.values()) if is_swarm else ():
        status = 0 if call.error is None else getattr(call.error, "exit_status", None)
        command.spawn_error = call.error if status is None else None
        command.exited(getattr(container, "last_exit_code", None) or status)
        task.finish(command)
    task.tool = None


def start_service(call: Call) -> Steps:
    """The mounts are the last thing that miniwdl prepares before it asks Docker Swarm for a service."""
    yield
    task, container = current_task(), call.instance
    if task is not None and call.error is None:
        shell = container.cfg.get("task_runtime", "command_shell")
        words = ["/bin/sh", "-c", f"{shell} ../command >> ../stdout.txt 2>> ../stderr.txt"]
        options = {
            "working_dir": os.path.join(container.container_dir, "work"),
            "environment": container.runtime_values.get("env"),
        }
        image = container.runtime_values.get("docker", "ubuntu:20.04")
        begin_container(task, image, words, map(_mount, call.result), options)


def _mount(mount: Any) -> Mount:
    source, target = (mount[key].replace('{{"{{"}}', "{{") for key in ("Source", "Target"))
    return Mount(source, target, bool(mount.get("ReadOnly")))
