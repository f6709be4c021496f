"""Every place where Toil, cwltool and miniwdl are patched, and what each is for.

Of several hooks on one function, the last in this table is the outermost.
"""

from otel_wf.base.hooks import Patches, Seam


def _seam(module: str, target: str, hook: str, purpose: str, **how: bool) -> Seam:
    return Seam(module, target, f"otel_wf.engines.toil.{hook}", purpose, **how)


_CWL, _WDL, _LEADER, _COMMON = "toil.cwl.cwltoil", "toil.wdl.wdltoil", "toil.leader", "toil.common"
_STORE, _SERVICES = "toil.jobStores.abstractJobStore", "toil.serviceManager"
_PODS = "toil.batchSystems.kubernetes"
_JOBS_WITH_INPUTS = ((_CWL, "CWLNamedJob"), (_CWL, "CWLScatter"), (_CWL, "CWLLoop"), (_WDL, "WDLBaseJob"))
_SUBMITS_LINES = ("Slurm", "GridEngine", "LSF", "Torque", "HTCondor")
_FILE_STORES = (("nonCachingFileStore", "NonCachingFileStore"), ("cachingFileStore", "CachingFileStore"))
_TRANSFERS = {
    "readGlobalFile": "file_hooks:read_file",
    "readGlobalFileStream": "file_hooks:read_stream",
    "writeGlobalFile": "file_hooks:write_file",
    "writeGlobalFileStream": "file_hooks:write_stream",
}
_FAILURE = ("toil.job", "JobDescription.setupJobAfterFailure")
_ISSUE = ("toil.batchSystems.abstractBatchSystem", "AbstractBatchSystem.issueBatchJob")
_LOCAL_ISSUE = ("toil.batchSystems.singleMachine", "SingleMachineBatchSystem.issueBatchJob")
_ASKING = ("toil.batchSystems.abstractGridEngineBatchSystem", "AbstractGridEngineBatchSystem.with_retries")
_OUTPUTS = ("cwltool.job", "JobBase.collect_outputs")  # cwltool sets it on each job, so no class has it.
_MOUNTS = ("WDL.runtime.backend.docker_swarm", "SwarmContainer.prepare_mounts")

CHARGE_FAILURE = _seam(*_FAILURE, "leader_hooks:count_failure", "exit 0 failures, and sizing")
ISSUE_JOB = _seam(*_ISSUE, "leader_hooks:issue_job", "job spans", per_object=True)
SUBMIT_JOB = _seam(*_ISSUE, "cluster_hooks:issue", "routes and requests", per_object=True)
COLLECT_OUTPUTS = _seam(*_OUTPUTS, "cwl_hooks:collect", "missing outputs", optional=True, per_object=True)
PREPARE_MOUNTS = _seam(*_MOUNTS, "wdl_hooks:start_service", "WDL commands under Docker", per_object=True)

SEAMS: tuple[Seam, ...] = (
    *(CHARGE_FAILURE, ISSUE_JOB, SUBMIT_JOB, COLLECT_OUTPUTS, PREPARE_MOUNTS),
    _seam(_COMMON, "Toil.start", "run_hooks:start", "the end of the run"),
    _seam(_COMMON, "Toil.restart", "run_hooks:start", "the end of a restarted run"),
    _seam(_COMMON, "Toil.__exit__", "run_hooks:leave", "the end of a run in a user's program"),
    _seam(_COMMON, "Config.setOptions", "run_hooks:set_options", "keeping credentials out of --setEnv"),
    _seam(_LEADER, "Leader.run", "run_hooks:lead", "the run's span"),
    _seam(_CWL, "main", "run_hooks:run_runner", "runs that fail before their first job"),
    _seam(_WDL, "main", "run_hooks:run_runner", "runs that fail before their first job"),
    _seam(_LEADER, "Leader.process_finished_job", "leader_hooks:finish_job", "the end of job spans"),
    _seam(_LEADER, "Leader.process_finished_job_description", "leader_hooks:keep_log", "failed jobs' logs"),
    _seam(_LEADER, "Leader._makeJobSuccessorReadyToRun", "leader_hooks:add_edge", "links to earlier jobs"),
    _seam(_LEADER, "Leader._updatePredecessorStatus", "leader_hooks:end_subtree", "follow-ons' links"),
    _seam(_SERVICES, "ServiceManager.get_ready_client", "leader_hooks:services_ready", "readiness"),
    _seam(_SERVICES, "ServiceManager.kill_services", "leader_hooks:stop_services", "stop events"),
    _seam(*_LOCAL_ISSUE, "leader_hooks:hide_context", "a short line for a failed local job"),
    _seam(_STORE, "AbstractJobStore.import_file", "invocation_hooks:note_import", "the run's inputs"),
    _seam(_STORE, "AbstractJobStore.export_file", "invocation_hooks:note_export", "the run's outputs"),
    _seam("cwltool.main", "init_job_order", "invocation_hooks:note_cwl_inputs", "parameters and secrets"),
    _seam("WDL", "values_from_json", "invocation_hooks:note_wdl_inputs", "parameters and secrets"),
    _seam(_CWL, "makeRootJob", "invocation_hooks:note_cwl_chains", "the steps that a sample lacks"),
    _seam(_WDL, "make_root_job", "invocation_hooks:note_wdl_chains", "the steps that a sample lacks"),
    _seam("toil.job", "Job._saveJobGraph", "descriptions:hand_down_labels", "labels of later jobs"),
    _seam("toil.worker", "workerScript", "worker_hooks:work", "all that workers record"),
    _seam("toil.worker", "nextChainable", "worker_hooks:limit_chain", "routes and requests of chained jobs"),
    _seam("toil.job", "Job._runner", "worker_hooks:run_body", "task spans"),
    _seam("toil.job", "ServiceHostJob._fulfillPromises", "worker_hooks:service_started", "service readiness"),
    # Toil pads Docker commands with a monitor: 9.6 in the first place, earlier versions in the second.
    _seam("toil.lib.interpreter", "add_injections", "worker_hooks:unpad", "plain commands", optional=True),
    _seam(_WDL, "WDLTaskJob.add_injections", "worker_hooks:unpad", "plain commands", optional=True),
    *(
        _seam(f"toil.fileStores.{module}", f"{store}.{method}", hook, "transfers and input sizes")
        for module, store in _FILE_STORES
        for method, hook in _TRANSFERS.items()
    ),
    _seam("cwltool.workflow", "WorkflowStep.__init__", "cwl_hooks:name_tools", "CWL step names"),
    _seam(_CWL, "CWLJob.__init__", "cwl_hooks:name_job", "CWL step names"),
    _seam("cwl_utils.expression", "do_eval", "cwl_hooks:evaluate", "the text of a failed CWL expression"),
    _seam("cwltool.job", "JobBase._execute", "cwl_hooks:execute", "CWL tools' inputs and outcomes"),
    _seam("WDL.runtime.task_container", "TaskContainer.run", "wdl_hooks:run_container", "WDL commands"),
    _seam(_WDL, "WDLTaskJob.run", "wdl_hooks:run_task", "missing outputs"),
    _seam(_CWL, "CWLScatter.run", "labels:scatter", "labels"),
    _seam(_CWL, "makeJob", "labels:make_cwl_shard", "labels"),
    _seam(_WDL, "WDLScatterJob.run", "labels:scatter", "labels"),
    _seam(_WDL, "WDLSectionJob.create_subgraph", "labels:make_wdl_shard", "labels"),
    *(
        _seam(module, f"{job}.{method}", hook, purpose, optional=job == "CWLLoop")
        for module, job in _JOBS_WITH_INPUTS
        for method, hook, purpose in (
            ("__init__", "labels:label_job", "labels"),
            ("__init__", "secret_hooks:pass_on", "secret inputs"),
            ("_runner", "secret_hooks:take_in_worker", "secret inputs"),
        )
    ),
    _seam("cwltool.process", "Process.__init__", "secret_hooks:read_cwl_defaults", "secret inputs"),
    _seam(_CWL, "resolve_dict_w_promises", "secret_hooks:read_cwl_step_inputs", "secret inputs"),
    _seam("WDL.Tree", "Decl.__init__", "secret_hooks:read_wdl_default", "secret inputs"),
    _seam(_WDL, "evaluate_named_expression", "secret_hooks:read_wdl_value", "secret inputs"),
    _seam(_LEADER, "Leader.issueJob", "secret_hooks:take_in_leader", "secret inputs after a restart"),
    _seam(_COMMON, "Toil.__enter__", "cluster_hooks:enter", "routes and requests"),
    _seam(_COMMON, "Config.setOptions", "cluster_hooks:read_files", "routes and requests"),
    # This follows the hook that begins the run, so that SUBMIT_JOB comes to lie inside ISSUE_JOB.
    _seam(_LEADER, "Leader.run", "cluster_hooks:attach", "routes, requests and the scheduler's facts"),
    _seam(*_FAILURE, "cluster_hooks:raise_for_retry", "a file's requests on a retry"),
    *(
        _seam(f"toil.batchSystems.{name.lower()}", f"{name}BatchSystem.GridEngineThread.{method}", *rest)
        for name in _SUBMITS_LINES
        for method, *rest in (
            ("prepareSubmission", "cluster_hooks:prepare", "routes, time limits and the scheduler's facts"),
            ("submitJob", "cluster_hooks:submit", "the scheduler's job IDs and refusals"),
        )
    ),
    _seam(_PODS, "KubernetesBatchSystem._create_pod_spec", "cluster_hooks:route_pod", "routing"),
    _seam(_PODS, "KubernetesBatchSystem._getPodForJob", "scheduler_hooks:read_pod", "how a pod ended"),
    _seam(_PODS, "KubernetesBatchSystem._getLogForPod", "scheduler_hooks:read_pod_log", "a failed pod's log"),
    _seam(_PODS, "KubernetesBatchSystem._isPodStuckOOM", "scheduler_hooks:note_stuck", "how a pod ended"),
    _seam(_PODS, "KubernetesBatchSystem._isPodStuckWaiting", "scheduler_hooks:note_stuck", "how a pod ended"),
    _seam("toil.batchSystems.gridengine", "call_command", "scheduler_hooks:read_qacct", "how a job ended"),
    _seam(*_ASKING, "scheduler_hooks:note_crash", "the job on which the leader crashed"),
    _seam("toil.job", "PromisedRequirementFunctionWrappingJob.run", "marks:pass_on", "route hints"),
    _seam("toil.job", "PromisedRequirementJobFunctionWrappingJob.run", "marks:pass_on", "route hints"),
    _seam("cwltool.process", "Process.__init__", "marks:read_override", "hints in CWL overrides"),
    _seam("cwltool.workflow", "WorkflowStep.__init__", "marks:read_override", "hints in CWL overrides"),
    _seam(_CWL, "CWLJob.__init__", "marks:stamp_cwl", "CWL route hints"),
    _seam(_WDL, "WDLTaskJob.__init__", "marks:stamp_wdl", "WDL route hints"),
)
PATCHES = Patches(SEAMS)
