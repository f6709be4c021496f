"""The grid of samples by steps. Samples that fared alike share a row, so thousands fit on one screen."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_wf.analysis.samples import STATUSES, Sample, Samples

_ONE_A_ROW_UP_TO = 30
_MOST_ROWS, _MOST_NAMES, _MOST_STEPS = 300, 5000, 80


@dataclass
class GridRow:
    first: Sample
    count: int = 0
    names: list[str] = field(default_factory=list)


class SampleGrid(NamedTuple):
    steps: list[str]
    rows: list[GridRow]  # Those that need a look come first.
    counts: dict[str, int]  # Of all samples, by status.
    more_steps: int
    more_samples: int


def sample_grid(samples: Samples) -> SampleGrid:
    rows: dict[tuple[object, ...], GridRow] = {}
    counts: Counter[str] = Counter()
    for sample in samples:
        own = sample.sample if samples.count <= _ONE_A_ROW_UP_TO else None
        key = own, sample.status, sample.step, sample.cause, bool(sample.hints), *sample.steps.items()
        row = rows.get(key) or rows.setdefault(key, GridRow(sample))
        row.count += 1
        row.names += [sample.sample] if row.count <= _MOST_NAMES else []
        counts[sample.status] += 1
    ranked = sorted(
        rows.values(), key=lambda r: (STATUSES.index(r.first.status), not r.first.hints, -r.count)
    )
    return SampleGrid(
        steps=samples.steps[:_MOST_STEPS],
        rows=ranked[:_MOST_ROWS],
        counts={status: counts[status] for status in STATUSES if counts[status]},
        more_steps=len(samples.steps[_MOST_STEPS:]),
        more_samples=sum(row.count for row in ranked[_MOST_ROWS:]),
    )
