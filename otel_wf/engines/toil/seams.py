"""Every place where Toil, cwltool and miniwdl are patched, and what each is for."""

from otel_wf.base.hooks import Patches, Seam

_RUN = "otel_wf.engines.toil.run_hooks:"
_LEADER = "otel_wf.engines.toil.leader_hooks:"
_LOG = "otel_wf.engines.toil.failed_logs:"
_INVOCATION = "otel_wf.engines.toil.invocation_hooks:"
_WORKER = "otel_wf.engines.toil.worker_hooks:"
_FILES = "otel_wf.engines.toil.file_hooks:"
_SCATTERS = "otel_wf.engines.toil.scatter_chains:"
_CWL = "otel_wf.engines.toil.cwl_hooks:"
_WDL = "otel_wf.engines.toil.wdl_hooks:"
_CLUSTER = "otel_wf.engines.toil.cluster_hooks:"
_REQUESTS = "otel_wf.engines.toil.request_hooks:"
_ANSWERS = "otel_wf.engines.toil.scheduler_hooks:"
_PODS = "toil.batchSystems.kubernetes"
_HINTS = "otel_wf.engines.toil.hints:"
_LABELS = "otel_wf.engines.toil.labels:"
_SECRETS = "otel_wf.engines.toil.secret_hooks:"
_JOBS_WITH_INPUTS = (
    ("toil.cwl.cwltoil", "CWLNamedJob"),
    ("toil.cwl.cwltoil", "CWLScatter"),
    ("toil.cwl.cwltoil", "CWLLoop"),
    ("toil.wdl.wdltoil", "WDLBaseJob"),
)
_CHAINS = "otel_wf.engines.toil.chaining:"
_SUBMIT_THREADS = (
    ("toil.batchSystems.slurm", "SlurmBatchSystem.GridEngineThread"),
    ("toil.batchSystems.gridengine", "GridEngineBatchSystem.GridEngineThread"),
    ("toil.batchSystems.lsf", "LSFBatchSystem.GridEngineThread"),
    ("toil.batchSystems.torque", "TorqueBatchSystem.GridEngineThread"),
    ("toil.batchSystems.htcondor", "HTCondorBatchSystem.GridEngineThread"),
)
_PROMISED = ("PromisedRequirementFunctionWrappingJob", "PromisedRequirementJobFunctionWrappingJob")
ISSUE_BATCH_JOB = ("toil.batchSystems.abstractBatchSystem", "AbstractBatchSystem.issueBatchJob")
ROUTE_JOB = Seam(*ISSUE_BATCH_JOB, _CLUSTER + "issue", "routing", per_object=True)
SIZE_JOB = Seam(*ISSUE_BATCH_JOB, _REQUESTS + "issue", "a file of requests", per_object=True)
_PADDING = (_WORKER + "note_padding", "plain commands")
_FILE_STORES = (
    ("toil.fileStores.nonCachingFileStore", "NonCachingFileStore"),
    ("toil.fileStores.cachingFileStore", "CachingFileStore"),
)
_TRANSFERS = {
    "readGlobalFile": "read_file",
    "readGlobalFileStream": "read_stream",
    "writeGlobalFile": "write_file",
    "writeGlobalFileStream": "write_stream",
}

CHARGE_FAILURE = Seam(
    "toil.job",
    "JobDescription.setupJobAfterFailure",
    _LEADER + "count_failure",
    "exit 0 failures, and sizing",
)
ISSUE_JOB = Seam(*ISSUE_BATCH_JOB, _LEADER + "issue_job", "job spans", per_object=True)
# cwltool sets this one on each job, so no class has it.
_OUTPUTS = ("cwltool.job", "JobBase.collect_outputs")
COLLECT_OUTPUTS = Seam(*_OUTPUTS, _CWL + "collect_outputs", "missing outputs", optional=True, per_object=True)
_MOUNTS = ("WDL.runtime.backend.docker_swarm", "SwarmContainer.prepare_mounts")
PREPARE_MOUNTS = Seam(*_MOUNTS, _WDL + "start_service", "WDL commands under Docker", per_object=True)

SEAMS: tuple[Seam, ...] = (
    Seam("toil.common", "Toil.start", _RUN + "start", "the end of the run"),
    Seam("toil.common", "Toil.restart", _RUN + "start", "the end of a restarted run"),
    Seam("toil.common", "Toil.__exit__", _RUN + "leave", "the end of a run in a user's program"),
    Seam("toil.common", "Config.setOptions", _RUN + "set_options", "keeping credentials out of --setEnv"),
    Seam("toil.leader", "Leader.run", _RUN + "lead", "the run's span"),
    Seam("toil.leader", "Leader.process_finished_job", _LEADER + "finish_job", "the end of job spans"),
    CHARGE_FAILURE,
    Seam("toil.leader", "Leader.process_finished_job_description", _LOG + "keep_log", "failed jobs' logs"),
    Seam("toil.leader", "Leader._makeJobSuccessorReadyToRun", _LEADER + "add_edge", "links to earlier jobs"),
    Seam("toil.leader", "Leader._updatePredecessorStatus", _LEADER + "end_subtree", "follow-ons' links"),
    Seam("toil.serviceManager", "ServiceManager.get_ready_client", _LEADER + "services_ready", "readiness"),
    Seam("toil.serviceManager", "ServiceManager.kill_services", _LEADER + "stop_services", "stop events"),
    Seam(
        "toil.jobStores.abstractJobStore",
        "AbstractJobStore.import_file",
        _INVOCATION + "note_import",
        "the run's inputs",
    ),
    Seam(
        "toil.jobStores.abstractJobStore",
        "AbstractJobStore.export_file",
        _INVOCATION + "note_export",
        "the run's outputs",
    ),
    Seam("cwltool.main", "init_job_order", _INVOCATION + "note_cwl_inputs", "the run's parameters"),
    Seam("toil.cwl.cwltoil", "makeRootJob", _SCATTERS + "note_cwl", "the steps that a sample lacks"),
    Seam("toil.wdl.wdltoil", "make_root_job", _SCATTERS + "note_wdl", "the steps that a sample lacks"),
    Seam("WDL", "values_from_json", _INVOCATION + "note_wdl_inputs", "the run's parameters"),
    Seam(
        "toil.job", "Job._saveJobGraph", "otel_wf.engines.toil.job_labels:hand_down", "labels of later jobs"
    ),
    Seam("toil.worker", "workerScript", _WORKER + "work", "all that workers record"),
    Seam("toil.job", "Job._runner", _WORKER + "run_body", "task spans"),
    Seam("toil.job", "ServiceHostJob._fulfillPromises", _WORKER + "service_started", "service readiness"),
    *(
        Seam(module, f"{store}.{method}", _FILES + hook, "transfers and input sizes")
        for module, store in _FILE_STORES
        for method, hook in _TRANSFERS.items()
    ),
    Seam("cwltool.workflow", "WorkflowStep.__init__", _CWL + "name_tools", "CWL step names"),
    Seam("toil.cwl.cwltoil", "CWLJob.__init__", _CWL + "name_job", "CWL step names"),
    Seam("toil.cwl.cwltoil", "main", _RUN + "run_runner", "runs that fail before their first job"),
    Seam("toil.wdl.wdltoil", "main", _RUN + "run_runner", "runs that fail before their first job"),
    Seam("toil.cwl.cwltoil", "CWLScatter.run", _LABELS + "scatter", "labels"),
    Seam("toil.cwl.cwltoil", "makeJob", _LABELS + "make_cwl_shard", "labels"),
    Seam("toil.cwl.cwltoil", "CWLNamedJob.__init__", _LABELS + "label_job", "labels"),
    Seam("toil.cwl.cwltoil", "CWLScatter.__init__", _LABELS + "label_job", "labels"),
    Seam("toil.cwl.cwltoil", "CWLLoop.__init__", _LABELS + "label_job", "labels", optional=True),
    Seam("toil.wdl.wdltoil", "WDLScatterJob.run", _LABELS + "scatter", "labels"),
    Seam("toil.wdl.wdltoil", "WDLSectionJob.create_subgraph", _LABELS + "make_wdl_shard", "labels"),
    Seam("toil.wdl.wdltoil", "WDLBaseJob.__init__", _LABELS + "label_job", "labels"),
    Seam("cwltool.main", "init_job_order", _SECRETS + "read_cwl_inputs", "secret inputs"),
    Seam("cwltool.process", "Process.__init__", _SECRETS + "read_cwl_defaults", "secret inputs"),
    Seam("toil.cwl.cwltoil", "resolve_dict_w_promises", _SECRETS + "read_cwl_step_inputs", "secret inputs"),
    Seam("WDL", "values_from_json", _SECRETS + "read_wdl_inputs", "secret inputs"),
    Seam("WDL.Tree", "Decl.__init__", _SECRETS + "read_wdl_default", "secret inputs"),
    Seam("toil.wdl.wdltoil", "evaluate_named_expression", _SECRETS + "read_wdl_value", "secret inputs"),
    Seam("toil.leader", "Leader.issueJob", _SECRETS + "take_in_leader", "secret inputs after a restart"),
    *(
        Seam(module, f"{job}.{method}", _SECRETS + hook, "secret inputs", optional=job == "CWLLoop")
        for module, job in _JOBS_WITH_INPUTS
        for method, hook in (("__init__", "pass_on"), ("_runner", "take_in_worker"))
    ),
    Seam("cwl_utils.expression", "do_eval", _CWL + "evaluate", "the text of a failed CWL expression"),
    Seam("cwltool.job", "JobBase._execute", _CWL + "execute", "CWL tools' inputs and outcomes"),
    Seam("WDL.runtime.task_container", "TaskContainer.run", _WDL + "run_container", "WDL commands"),
    Seam("toil.wdl.wdltoil", "WDLTaskJob.run", _WDL + "run_task", "missing outputs"),
    # Toil pads Docker commands with a monitor: 9.6 in the first place, earlier versions in the second.
    Seam("toil.lib.interpreter", "add_injections", *_PADDING, optional=True),
    Seam("toil.wdl.wdltoil", "WDLTaskJob.add_injections", *_PADDING, optional=True),
    *(ISSUE_JOB, ROUTE_JOB, SIZE_JOB, COLLECT_OUTPUTS, PREPARE_MOUNTS),
    # These come before routing's, so that SIZE_JOB is innermost and sees the command as it is submitted.
    Seam("toil.common", "Toil.__enter__", _REQUESTS + "enter", SIZE_JOB.purpose),
    Seam("toil.common", "Config.setOptions", _REQUESTS + "load", SIZE_JOB.purpose),
    Seam("toil.common", "Toil.createBatchSystem", _REQUESTS + "attach", SIZE_JOB.purpose),
    Seam("toil.leader", "Leader.run", _REQUESTS + "name_unused", "the warning of a mistyped step"),
    Seam("toil.job", CHARGE_FAILURE.target, _REQUESTS + "raise_for_retry", "a file's requests on a retry"),
    Seam("toil.worker", "nextChainable", _CHAINS + "keep_to_request", "a file's requests for chained jobs"),
    Seam(
        "toil.batchSystems.slurm",
        "SlurmBatchSystem.GridEngineThread.prepareSubmission",
        _REQUESTS + "set_time",
        "a file's time limits",
    ),
    Seam("toil.common", "Toil.__enter__", _CLUSTER + "enter", "routing"),
    Seam("toil.common", "Config.setOptions", _CLUSTER + "load_routes", "routing"),
    Seam("toil.common", "Toil.createBatchSystem", _CLUSTER + "attach", "routing and the scheduler's facts"),
    *(
        Seam(module, f"{thread}.{method}", _CLUSTER + hook, purpose)
        for module, thread in _SUBMIT_THREADS
        for method, hook, purpose in (
            ("prepareSubmission", "prepare", "routing and the scheduler's facts"),
            ("submitJob", "submit", "the scheduler's job IDs and refusals"),
        )
    ),
    Seam(_PODS, "KubernetesBatchSystem._create_pod_spec", _CLUSTER + "route_pod", "routing"),
    Seam(_PODS, "KubernetesBatchSystem._getPodForJob", _ANSWERS + "read_pod", "how a pod ended"),
    Seam(_PODS, "KubernetesBatchSystem._getLogForPod", _ANSWERS + "read_pod_log", "a failed pod's log"),
    Seam(_PODS, "KubernetesBatchSystem._isPodStuckOOM", _ANSWERS + "note_stuck_pod", "how a pod ended"),
    Seam(_PODS, "KubernetesBatchSystem._isPodStuckWaiting", _ANSWERS + "note_stuck_pod", "how a pod ended"),
    Seam("toil.batchSystems.gridengine", "call_command", _ANSWERS + "read_qacct", "how a job ended"),
    Seam(
        "toil.batchSystems.abstractGridEngineBatchSystem",
        "AbstractGridEngineBatchSystem.with_retries",
        _ANSWERS + "note_crash",
        "the job on which the leader crashed",
    ),
    Seam("toil.worker", "nextChainable", _WORKER + "keep_within_reservation", "sizing of chained jobs"),
    Seam("toil.worker", "nextChainable", _CHAINS + "keep_to_route", "routes for chained jobs"),
    *(
        Seam("toil.job", f"{job}.run", _HINTS + "pass_on", "hints with promised requests")
        for job in _PROMISED
    ),
    Seam("cwltool.process", "Process.__init__", _HINTS + "read_override", "hints in CWL overrides"),
    Seam("cwltool.workflow", "WorkflowStep.__init__", _HINTS + "read_override", "hints in CWL overrides"),
    Seam("toil.cwl.cwltoil", "CWLJob.__init__", _HINTS + "stamp_cwl", "CWL route hints"),
    Seam("toil.wdl.wdltoil", "WDLTaskJob.__init__", _HINTS + "stamp_wdl", "WDL route hints"),
)
PATCHES = Patches(SEAMS)
