"""The grid of samples by steps. Samples that fared alike share a row, so thousands fit on one screen."""

from dataclasses import dataclass, field

from otel_wf.analysis.samples import STATUSES, Sample, Samples

_ONE_A_ROW_UP_TO = 30
_MOST_ROWS, _MOST_NAMES, _MOST_STEPS = 300, 5000, 80


@dataclass
class GridRow:
    first: Sample
    count: int = 0
    names: list[str] = field(default_factory=list)


class SampleGrid:
    def __init__(self, samples: Samples) -> None:
        alike: dict[tuple[object, ...], GridRow] = {}
        self.counts = dict.fromkeys(STATUSES, 0)
        for sample in samples:
            own = sample.sample if samples.count <= _ONE_A_ROW_UP_TO else None
            key = own, sample.status, sample.step, sample.cause, bool(sample.hints), *sample.steps.items()
            row = alike.get(key) or alike.setdefault(key, GridRow(sample))
            row.count += 1
            row.names += [sample.sample] if row.count <= _MOST_NAMES else []
            self.counts[sample.status] += 1
        # Those that need a look come first.
        rows = sorted(
            alike.values(), key=lambda r: (STATUSES.index(r.first.status), not r.first.hints, -r.count)
        )
        self.rows, self.more_samples = rows[:_MOST_ROWS], sum(row.count for row in rows[_MOST_ROWS:])
        self.steps, self.more_steps = samples.steps[:_MOST_STEPS], len(samples.steps[_MOST_STEPS:])
        self.hints = samples.hints
