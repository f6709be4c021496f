"""Facts that a journal holds for ``resolve``, which takes them off. They are in no recorded or sent span."""

LAUNCH_ARGS = "wf.process.launch_args"  # A container's whole command line.
LAUNCHER = "otel_wf.launcher"  # The program that was started: for a container, its runtime.
RELAYS_SIGNALS = "otel_wf.relays_signals"  # It runs other programs, and may report their signal as 128+N.
PROGRAMS_SEEN = "otel_wf.programs_seen"  # Inside a command, each as "PID program".
WORKER_RSS = "otel_wf.worker_rss"  # What the worker held beside its command.
WORKER_LOG = "otel_wf.worker_log"  # The end of a failed worker's log.
RAISED_FOR = "otel_wf.raised_for"  # The span of the command that a task's exception is about.
IS_INFERRED = "otel_wf.is_inferred"  # The exception does not itself name that command.
SAVES_NOTHING = "otel_wf.saves_nothing"  # The task ran with OTEL_WF_EXPORT=off.
PID_NAMESPACE = "otel_wf.pid_namespace"  # Of a worker. Its PID means nothing in another.

ALL = frozenset(value for name, value in list(globals().items()) if name.isupper())
