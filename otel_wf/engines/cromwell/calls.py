"""Lists the attempts at tasks in Cromwell's metadata, through sub-workflows, and labels their shards."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from otel_wf.engines.cromwell.metadata import Call, Workflow
from otel_wf.worker.shard_labels import fields_of, telling_apart

_ADDED_FOR_A_SCATTER = r"ScatterAt\d+_\d+"  # Cromwell runs a scatter inside a scatter as a sub-workflow.


class Attempt(NamedTuple):
    call: Call
    step: str  # The workflow's name, and that of each call down to this one.
    label: str | None
    job_id: str  # The same for all attempts at one shard.
    tail: str  # How its folder's path ends.


def attempts_in(
    workflow: Workflow, step: str, outer: str | None = None, job_id: str = ""
) -> Iterator[Attempt]:
    named = {key.rpartition(".")[2]: calls for key, calls in workflow.calls.items()}
    labels = _labels(named)
    for name, calls in named.items():
        own_step = step if re.fullmatch(_ADDED_FOR_A_SCATTER, name) else f"{step}.{name}"
        for call in sorted(calls, key=lambda call: (call.shard_index, call.attempt)):
            label = ",".join(filter(None, (outer, labels[name].get(call.shard_index)))) or None
            shard = f"call-{name}" + (f"/shard-{call.shard_index}" if call.shard_index >= 0 else "")
            if call.sub_workflow_metadata is not None:
                yield from attempts_in(call.sub_workflow_metadata, own_step, label, f"{job_id}{shard}/")
            else:
                tail = f"{workflow.id}/{shard}" + (f"/attempt-{call.attempt}" if call.attempt > 1 else "")
                yield Attempt(call, own_step, label, job_id + shard, tail)


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from strings_in(each)


def _labels(named: Mapping[str, list[Call]]) -> dict[str, dict[int, str]]:
    """Label each call's shards. One that reads from the same shard of another call has that one's label."""
    found: dict[str, dict[int, str]] = {}
    for name in sorted(named, key=lambda name: min((str(call.start) for call in named[name]), default="")):
        shards = {call.shard_index: call for call in named[name] if call.shard_index >= 0}
        sources = [_read_from(call) for call in shards.values() if call.inputs]
        earlier = [each for each in found if sources and all(each in names for names in sources)]
        own = _own_labels(list(shards.values()))
        found[name] = {**dict(zip(shards, own, strict=True)), **(found[earlier[0]] if earlier else {})}
    return found


def _read_from(call: Call) -> set[str]:
    pattern = rf"/call-([^/]+)/shard-{call.shard_index}/"
    return {name for text in strings_in(call.inputs) for name in re.findall(pattern, text)}


def _own_labels(shards: Sequence[Call]) -> list[str]:
    names = dict.fromkeys(name for call in shards for name in call.inputs)
    given = [call.inputs for call in shards if call.inputs]
    # A lone shard has nothing to differ from, so only a sample's name can label it.
    telling = [name for name in names if any(each.get(name) != given[0].get(name) for each in given)]
    telling = telling or [name for name in names if re.fullmatch(r"(?i)sample_?(?:name|id)?", name)]
    labels = telling_apart([fields_of({name: call.inputs.get(name) for name in telling}) for call in shards])
    uses = Counter(labels)
    return [
        label if label and uses[label] == 1 else (f"{label}#" if label else "shard-") + str(call.shard_index)
        for call, label in zip(shards, labels, strict=True)
    ]
