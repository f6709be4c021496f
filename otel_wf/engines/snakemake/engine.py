"""Snakemake, as the rest of otel-wf knows it."""

from otel_wf.base.engine import Engine, RequestFormat
from otel_wf.base.units import MIB

_HERE = "otel_wf.engines.snakemake."

ENGINE = Engine(
    name="snakemake",
    title="Snakemake",
    checkup=_HERE + "checkup",
    least_memory_bytes=256 * MIB,
    # The Slurm plugin starts a Snakemake for the job, one for its step, and one for a `run` or `shadow` rule.
    beside_task_bytes=512 * MIB,
    request_formats={
        "snakemake-profile": RequestFormat(_HERE + "requests:profile_lines", True, "mem_mib={}"),
        "snakemake": RequestFormat(_HERE + "requests:rule_lines", True),
    },
    one_task_a_job=True,
    runs_in_jobs=True,
    leader_rules=_HERE + "rules:LEADER_RULES",
    exception_rules=_HERE + "rules:EXCEPTION_RULES",
    place_of=_HERE + "worker_hooks:place_of",
    generated_scripts="snakemake preamble start",
    closing_lines=(
        r"(?m)^(?:\[.*\]\n *(?:message: )?Error in (?:rule|group) |Shutting down, this"
        r"|srun: error: \S+ task \d+: Exited)"
    ),
    worker_program="Snakemake",
    more_memory="That is the rule's mem_mb.",
    more_time="Raise the rule's runtime, or give it a longer slurm_partition.",
    more_disk="Free space there, or work elsewhere with --directory or the rule's tmpdir.",
    retry="With --retries 1 or more, Snakemake rides this out.",
    resume="Run it again, with --rerun-incomplete.",
    other_account="Give an account that allows it, as the resource slurm_account or in the submit command.",
    less_time="Lower the rule's runtime, or give it a longer slurm_partition.",
    other_partition="Name a partition that fits, as the resource slurm_partition or in the submit command.",
    shared_logs="Set --slurm-logdir to a folder that every node shares.",
    install_on_nodes="Install Snakemake and its plugins where every node sees them, at the leader's path.",
    read_worker_log="Read the rule's log, and Snakemake's own in .snakemake/log.",
)
