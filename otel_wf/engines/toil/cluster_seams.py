"""The part of the seam table that concerns schedulers and routing."""

from otel_wf.hooks import Seam

_CLUSTER = "otel_wf.engines.toil.cluster_hooks:"
_HINTS = "otel_wf.engines.toil.hints:"
_CHAINS = "otel_wf.engines.toil.chaining:"
_SUBMIT_THREADS = (
    ("toil.batchSystems.slurm", "SlurmBatchSystem.GridEngineThread"),
    ("toil.batchSystems.gridengine", "GridEngineBatchSystem.GridEngineThread"),
    ("toil.batchSystems.lsf", "LSFBatchSystem.GridEngineThread"),
    ("toil.batchSystems.torque", "TorqueBatchSystem.GridEngineThread"),
)
_PROMISED = ("PromisedRequirementFunctionWrappingJob", "PromisedRequirementJobFunctionWrappingJob")
ISSUE_BATCH_JOB = ("toil.batchSystems.abstractBatchSystem", "AbstractBatchSystem.issueBatchJob")
ROUTE_JOB = Seam(*ISSUE_BATCH_JOB, _CLUSTER + "issue", "routing", per_object=True)

SEAMS: tuple[Seam, ...] = (
    ROUTE_JOB,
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
