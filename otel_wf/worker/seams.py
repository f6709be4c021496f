"""Where the standard library, the Docker SDK and the OpenTelemetry API are patched while a task runs."""

from otel_wf.base.hooks import Patches, Seam

_COMMANDS = "otel_wf.worker.subprocess_hooks:"
_CHILDREN = "otel_wf.worker.child_processes:pass_task_on"
_DOCKER = "otel_wf.worker.docker_hooks:"
_LIMITS = "otel_wf.worker.limit_hooks:"
_USER = "otel_wf.worker.user_spans:"

SEAMS = (
    Seam("subprocess", "Popen.__init__", _COMMANDS + "spawn", "subprocess spans"),
    Seam("subprocess", "Popen.wait", _COMMANDS + "wait", "the end of subprocess spans"),
    Seam("subprocess", "Popen.poll", _COMMANDS + "poll", "the usage of polled commands"),
    Seam("subprocess", "Popen.communicate", _COMMANDS + "communicate", "piped stdin and stderr"),
    Seam("os", "waitpid", _COMMANDS + "waitpid", "each command's usage, and asyncio's commands"),
    Seam("os", "wait", _COMMANDS + "waitpid", "commands reaped by a bare wait"),
    Seam("os", "system", _COMMANDS + "system", "spans for os.system"),
    Seam("os", "remove", _COMMANDS + "remove", "removed inputs, and disk peaks between samples"),
    Seam("os", "unlink", _COMMANDS + "remove", "removed inputs, and disk peaks between samples"),
    Seam("os", "closerange", _COMMANDS + "close_range", "safe closing of descriptors"),
    Seam("os", "kill", _COMMANDS + "kill", "knowing what the job itself stopped"),
    Seam("os", "killpg", _COMMANDS + "kill", "knowing what the job itself stopped"),
    Seam("multiprocessing.spawn", "get_preparation_data", _CHILDREN, "the commands of spawned pools"),
    Seam("joblib.externals.loky.backend.spawn", "get_preparation_data", _CHILDREN, "joblib's", optional=True),
    # A workflow may have a resource.py of its own.
    Seam("resource", "setrlimit", _LIMITS + "set_limit", "room under RLIMIT_AS", optional=True),
    Seam("resource", "getrlimit", _LIMITS + "get_limit", "room under RLIMIT_AS", optional=True),
    Seam("docker.models.containers", "ContainerCollection.run", _DOCKER + "run", "Docker SDK spans"),
    Seam("docker.models.containers", "Container.wait", _DOCKER + "wait", "the end of detached containers"),
    Seam("opentelemetry.trace", "get_current_span", _USER + "current_span", "nesting a job's spans"),
    Seam("opentelemetry.trace", "ProxyTracer.start_span", _USER + "start_span", "a job's spans"),
    Seam("opentelemetry.trace", "ProxyTracer.start_as_current_span", _USER + "start_span", "a job's spans"),
)
PATCHES = Patches(SEAMS)
