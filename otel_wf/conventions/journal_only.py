"""Facts that a journal holds for ``resolve``, which takes them off. They are in no recorded or sent span."""

LAUNCH_ARGS = "wf.process.launch_args"  # A container's whole command line.
LAUNCHER = "otel_wf.launcher"  # The program that was started: for a container, its runtime.
RELAYS_SIGNALS = "otel_wf.relays_signals"  # It runs other programs, and may report their signal as 128+N.
PROGRAMS_SEEN = "otel_wf.programs_seen"  # Inside a command, each as "PID program".
STAGE_ENDS = "otel_wf.stage_ends"  # Those of them whose end was seen, each as "status program".
LOST_STAGES = "otel_wf.lost_stages"  # Those that died of a signal that the job neither sent nor expected.
STAGE_LOGS = "otel_wf.stage_logs"  # Each log that one program had to itself, after a line with its name.
STDERR_SEEN = "otel_wf.stderr_seen"  # All of its stderr could be read, so an empty tail means silence.
STDERR_SHARED = "otel_wf.stderr_shared"  # Other tasks wrote to the same stream meanwhile.
FAULTY_PROGRAM = "otel_wf.faulty_program"  # A file that the system cannot start.
PROGRAM_FAULT = "otel_wf.program_fault"  # Why not.
HEAP_OPTIONS = "otel_wf.heap_options"  # The heap flags in its environment.
FROM_CHILD = "otel_wf.from_child"  # What a task needs to save a command that failed in a child process.
STATUS_MEANS = "otel_wf.status_means"  # For a failed command, one of the three values below.
UNSEEN_FAILURE = "otel_wf.unseen_failure"  # As JSON, what failed inside a command that passed.
RAISED = "otel_wf.raised"  # Its task's exception is about this command.
STOPPED_BY_JOB = "otel_wf.stopped_by_job"  # The job has signalled it, or has run kill or timeout beside it.
INTERRUPTED = "otel_wf.interrupted"  # A signal to its worker ended the wait for it.
EARLIER_FAILURE = "otel_wf.earlier_failure"  # As JSON, the facts of a command that an exception is not about.
LET_PASS = "otel_wf.let_pass"  # The same in words. Workers of formats 1 and 2 wrote it, and now resolve does.
PLACE = "otel_wf.place"  # Where in the workflow's document an exception arose.
EXPRESSION = "otel_wf.expression"  # A CWL expression that failed.
EXPRESSION_INPUTS = "otel_wf.expression_inputs"  # The values that it names.
WORKER_RSS = "otel_wf.worker_rss"  # What the worker held beside its command.
WORKER_LOG = "otel_wf.worker_log"  # The end of a failed worker's log.
RAISED_FOR = "otel_wf.raised_for"  # The span of the command that a task's exception is about.
IS_INFERRED = "otel_wf.is_inferred"  # The exception does not itself name that command.
SAVES_NOTHING = "otel_wf.saves_nothing"  # The task ran with OTEL_WF_EXPORT=off.
PID_NAMESPACE = "otel_wf.pid_namespace"  # Of a worker. Its PID means nothing in another.
ON_OTHER_HOST = "otel_wf.on_other_host"  # A job's journal is written on another host, so it may arrive late.
END_IS_KNOWN = "otel_wf.end_is_known"  # The leader has asked the scheduler and read the store about this job.
ENGINES_LOG = "otel_wf.engines_log"  # The end of the log that the engine has of a failed job.
STILL_RUNNING = "otel_wf.still_running"  # The names of a command's processes at its last sample.
USER_PATHS = "otel_wf.user_paths"  # Each path that its stderr names, a tab, and the user's own for it.
ABSENT_TMPDIR = "otel_wf.absent_tmpdir"  # Its TMPDIR, if that is no folder.
LOCK_HOLDER = "otel_wf.lock_holder"  # The run whose lock kept this one from starting.
LOCK_IS_STALE = "otel_wf.lock_is_stale"  # That run's leader is dead.

ALL = frozenset(value for name, value in list(globals().items()) if name.isupper())

TASK_FAILS = "task_fails"  # The engine ran it, and fails the task for its status.
JOB_DECIDES = "job_decides"  # The job's own code ran it, and may deal with its status.
SUCCESS = "success"  # Its status counts as a success, though a program inside it failed.

# What kept a program's status from failing its script.
IN_A_PIPE, NOT_LAST, IN_A_WORD, IN_BACKGROUND = "in_a_pipe", "not_last", "in_a_word", "in_background"
IN_A_SUBSTITUTION = "in_a_substitution"  # Before another command in ``$(...)``, where bash drops ``set -e``.
