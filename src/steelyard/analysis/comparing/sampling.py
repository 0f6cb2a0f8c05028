"""How much data a score rests on, and so what could have gone unseen.

An interval measures the spread of the examples at hand. It cannot know of errors that none of them shows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from steelyard.analysis.predictions import sum_by_example
from steelyard.metrics.protocol import Metric
from steelyard.metrics.sample_size import RISK, effective_count, unseen_share
from steelyard.record.rows import UNIT, Rows, entries


@dataclass(frozen=True)
class Sample:
    """What one metric was scored on. Where weights or lengths are unequal, the counts are Kish's effective ones.

    Attributes:
        bounds: the lowest and the highest score that there can be.
        values: how many values were scored. Each token of an example counts.
        units: how many independent things were drawn.
        unit_name: what those are: "clusters" if it is `clustered`, and else "examples" or "windows".
        rare_class_loss: how far the score could be moved by errors that a class has too few examples to show.
        tail: for a quantile, the share of the values beyond it, which is 0 for an extreme.
        continuous: whether the metric reads the outputs themselves, and not labels or texts.
        caution: how many times as much data the confidence level asks for as 95% does, to show a rare error.
    """

    bounds: tuple[float, float]
    values: float
    units: float
    unit_name: str
    clustered: bool
    rare_class_loss: float
    tail: float | None
    continuous: bool
    caution: float

    @property
    def unseen_share(self) -> float:
        """The largest share of the units that an error could affect, and yet not show in this sample."""
        return unseen_share(self.units / self.caution)

    @property
    def bounded(self) -> bool:
        """Whether the score has both a lowest and a highest value."""
        return math.isfinite(self.bounds[1] - self.bounds[0])


def caution_at(level: float) -> float:
    """Return how many times as many examples it takes to show a rare error at this level as at 95%; at least 1."""
    return max(round(math.log(1 - level) / math.log(RISK), 6), 1.0)


def find_sample(metrics: tuple[Metric, Metric], rows: tuple[Rows, Rows], level: float) -> Sample:
    """Return what a metric's scores on two paired sets of rows rest on."""
    metric, baseline, caution = metrics[0], rows[0], caution_at(level)
    scales = [own.scale(side) for own, side in zip(metrics, rows, strict=True)]
    size = metric.sample_size(baseline)
    counts = np.ones(entries(baseline)["count"]) if size.value_counts is None else size.value_counts
    counts = sum_by_example(baseline, counts.astype(np.float64))
    weights = np.ones(len(counts)) if baseline.weight is None else baseline.weight * (counts > 0)
    sizes = counts * weights
    return Sample(
        bounds=(min(scale.bounds[0] for scale in scales), max(scale.bounds[1] for scale in scales)),
        values=effective_count(weights, counts),
        units=effective_count(sizes if baseline.cluster is None else np.bincount(baseline.cluster, sizes)),
        unit_name=f"{baseline.facts.get(UNIT, 'example')}s" if baseline.cluster is None else "clusters",
        clustered=baseline.cluster is not None,
        rare_class_loss=caution * size.rare_class_loss,
        tail=scales[0].tail,
        continuous=metric.statistic.continuous,
        caution=caution,
    )
