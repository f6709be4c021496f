"""Labels the jobs of a CWL or WDL scatter with what tells them apart. Their own jobs inherit the label."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from otel_wf.base.hooks import Call, Steps
from otel_wf.base.text import one_line
from otel_wf.conventions import attributes as attr
from otel_wf.engines.toil.descriptions import LABEL_STAMP, cwl_name
from otel_wf.worker.shard_labels import LONGEST_LABEL, fields_of, telling_apart
from otel_wf.worker.task import current_task


class _Shard(NamedTuple):
    fields: dict[str, str]
    descriptions: list[Any]


_shards: list[_Shard] | None = None  # Of the scatter that is running.
_cwl_keys: list[str] = []
_making: _Shard | None = None


def label_job(call: Call) -> Steps:
    yield
    if call.error is None and (task := current_task()) is not None:
        setattr(call.instance.description, LABEL_STAMP, task.span.text(attr.LABEL))
        if _making is not None:
            _making.descriptions.append(call.instance.description)


def scatter(call: Call) -> Steps:
    global _shards
    if (task := current_task()) is None:
        return
    keys = call.instance.step.tool["scatter"] if hasattr(call.instance, "step") else []
    _cwl_keys[:] = [cwl_name(key) for key in ([keys] if isinstance(keys, str) else keys)]
    shards: list[_Shard] = []
    _shards = shards
    yield
    _shards, outer = None, task.span.text(attr.LABEL)
    labels = telling_apart([shard.fields for shard in shards])
    uses = Counter(labels)  # An earlier step may have given every sample's file the same name.
    for number, (shard, own) in enumerate(zip(shards, labels, strict=True)):
        own = f"{own}#{number}" if own and uses[own] > 1 else own
        label = one_line(task.worker.redactor.text(",".join(filter(None, (outer, own)))), LONGEST_LABEL)
        for description in shard.descriptions:
            setattr(description, LABEL_STAMP, label or None)


def make_cwl_shard(call: Call) -> Steps:
    if _shards is not None:
        yield from _make({key: call.argument("jobobj").get(key) for key in _cwl_keys})


def make_wdl_shard(call: Call) -> Steps:
    if _shards is not None and (index := call.argument("subscript")) is not None:
        node, known = call.instance._scatter, call.argument("environment")
        value = call.argument("local_environment").get(node.variable)
        counted = re.fullmatch(r"range\(length\(([\w.]+)\)\)", str(node.expr))
        if counted and (array := known.get(counted[1])) is not None:  # The index stands for that element.
            value = array.value[index]
        yield from _make({node.variable: None if value is None else value.json})


def _make(values: Mapping[str, Any]) -> Steps:
    global _making
    _making = _Shard(fields_of(values), [])
    if _shards is not None:
        _shards.append(_making)
    yield
    _making = None
