"""Puts a rule into a scheduler's submit options. Each value stays one argument: no shell is involved."""

from collections.abc import Sequence

from otel_wf.routing.rules import GPU, Accelerator, Rule

SLURM, GRID_ENGINE, LSF, TORQUE = SYSTEMS = ("slurm", "grid_engine", "lsf", "torque")


def partition_options(system: str) -> tuple[str, ...]:
    return ("--partition", "-p") if system == SLURM else ("-q",)


def partition_in(system: str, options: Sequence[str]) -> str | None:
    named = take(options, partition_options(system))[1]
    return named[-1] if named else None


def routed(
    system: str, options: Sequence[str], rule: Rule, accelerators: Sequence[Accelerator] = ()
) -> list[str]:
    """``options`` end before the job's command. The rule's come last, and so win."""
    kept = take(options, partition_options(system))[0]
    if system != SLURM:
        # An earlier -soft would make the queue a mere wish.
        return [*kept, *(["-hard"] if system == GRID_ENGINE else []), "-q", rule.partition, *rule.args]
    # sbatch heeds only the last --gres, so all go into one.
    kept, earlier = take(kept, ("--gres",))
    args, own = take(rule.args, ("--gres",))
    amounts: dict[str, int] = {}
    for one in accelerators:
        if one.kind != GPU:
            amounts[one.kind] = amounts.get(one.kind, 0) + one.amount
    # A rule that names a device itself knows what the cluster calls it.
    derived = [f"{kind}:{amount}" for kind, amount in amounts.items() if not (own and rule.accelerators)]
    by_name: dict[str, list[str]] = {}
    for entries in (text.split(",") for text in (*earlier, *derived, *own)):
        for name in (entry.partition(":")[0] for entry in entries):
            by_name[name] = [entry for entry in entries if entry.partition(":")[0] == name]
    gres = ",".join(entry for entries in by_name.values() for entry in entries)
    return [*kept, f"--partition={rule.partition}", *([f"--gres={gres}"] if gres else []), *args]


def take(options: Sequence[str], names: Sequence[str]) -> tuple[list[str], list[str]]:
    """The other options, and the values of those with these names."""
    kept, found = [], []
    words = iter(options)
    for word in words:
        name, equals, value = word.partition("=")
        if word in names:
            found.append(next(words, ""))
        elif equals and name.startswith("--") and name in names:
            found.append(value)
        elif "-p" in names and word.startswith("-p"):  # Only sbatch joins a value to its letter.
            found.append(word[2:])
        else:
            kept.append(word)
    return kept, found
