"""Finds the steps of a CWL or WDL workflow that are scattered over the same items, one after another.

Toil makes a scatter's jobs only when all of the scatter before has passed. So after one sample has failed,
only the document shows that the others still lack a step.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from otel_wf.base.hooks import Call
from otel_wf.engines.toil.descriptions import cwl_name

chains: list[str] = []  # Each has the names of its steps, in order, with tabs between them.


def note_cwl(call: Call) -> None:
    chains[:] = _of_cwl(call.argument("tool"), "")


def note_wdl(call: Call) -> None:
    from WDL.Tree import Call as TaskCall, Decl, Scatter

    steps: dict[str, list[str]] = defaultdict(list)  # By the array that they go through.
    array_of: dict[str, str] = {}  # By each name that a scatter has made.
    for scatter in (each for each in getattr(call.argument("target"), "body", ()) if type(each) is Scatter):
        array = re.sub(r"^range\(length\((.*)\)\)$", r"\1", str(scatter.expr))
        array = array_of.get(array.removeprefix("zip(").partition(",")[0].partition(".")[0], array)
        array_of.update((each.name, array) for each in scatter.body if isinstance(each, TaskCall | Decl))
        steps[array] += [each.name for each in scatter.body if isinstance(each, TaskCall)]
    chains[:] = ("\t".join(names) for names in steps.values() if names[1:])


def _of_cwl(workflow: Any, prefix: str) -> Iterator[str]:
    sources: dict[str, str] = {}  # What each scattered step goes through, by the step's ID.
    for step in getattr(workflow, "steps", ()):
        if "scatter" not in step.tool:
            yield from _of_cwl(step.embedded_tool, f"{prefix}{cwl_name(step.id)}.")
        elif "when" not in step.tool and step.tool.get("scatterMethod") != "flat_crossproduct":
            keys = step.tool["scatter"]
            given = next(
                e for e in step.tool["in"] if e["id"] == (keys if isinstance(keys, str) else keys[0])
            )
            if isinstance(given.get("source"), str) and not given.keys() & {"pickValue", "linkMerge"}:
                sources[step.id] = given["source"]
    steps: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for step_id, source in sources.items():
        depth = 0
        while (maker := source.rpartition("/")[0]) in sources and depth < len(sources):
            source, depth = sources[maker], depth + 1
        steps[source].append((depth, prefix + cwl_name(step_id)))
    yield from ("\t".join(name for _, name in sorted(names)) for names in steps.values() if names[1:])
