"""How much data a score rests on, and so what could have gone unseen.

An interval measures the spread of the examples at hand. It cannot know of errors that none of them shows.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from steelyard.analysis.comparing.changes import by_example
from steelyard.arrays import Array
from steelyard.metrics.protocol import Metric
from steelyard.record.rows import Rows


@dataclass(frozen=True)
class Support:
    """What one metric was scored on. Where weights or lengths are unequal, the counts are Kish's effective ones.

    Attributes:
        bounds: the lowest and the highest score that there can be.
        values: how many values were scored. Each token of an example counts.
        units: how many independent things were drawn: clusters if it is `clustered`, and else examples.
        rare_class_loss: how far the score could be moved by errors that a class has too few examples to show.
        tail: for a quantile, the share of the values beyond it, which is 0 for an extreme.
        continuous: whether the metric reads the outputs themselves, and not labels or texts.
    """

    bounds: tuple[float, float]
    values: float
    units: float
    clustered: bool
    rare_class_loss: float
    tail: float | None
    continuous: bool

    @property
    def bounded(self) -> bool:
        """Whether the score has both a lowest and a highest value."""
        return math.isfinite(self.bounds[1] - self.bounds[0])

    @property
    def unit_name(self) -> str:
        """What the `units` are."""
        return "clusters" if self.clustered else "examples"


def _effective_count(masses: Array, copies: Array | int = 1) -> float:
    """Kish's effective sample size: how many equal parts would be as informative as these."""
    if not masses.any():
        return 0.0
    shares = masses / masses.max()
    return round(float((copies * shares).sum() ** 2 / (copies * shares**2).sum()), 6)


def _unweighted(rows: Rows) -> Rows:
    """The examples that count for anything, each once."""
    return rows if rows.weight is None else dataclasses.replace(rows.take(np.flatnonzero(rows.weight)), weight=None)


def find_support(metrics: tuple[Metric, Metric], rows: tuple[Rows, Rows]) -> Support:
    """The support of a metric on two paired sets of rows."""
    metric, baseline = metrics[0], rows[0]
    lows, highs = zip(*(own._bounds_on(side) for own, side in zip(metrics, rows, strict=True)), strict=True)
    counts = by_example(baseline, metric._value_counts(baseline).astype(np.float64))
    weights = np.ones(len(counts)) if baseline.weight is None else baseline.weight * (counts > 0)
    masses = counts * weights
    return Support(
        bounds=(min(lows), max(highs)),
        values=_effective_count(weights, counts),
        units=_effective_count(masses if baseline.cluster is None else np.bincount(baseline.cluster, masses)),
        clustered=baseline.cluster is not None,
        rare_class_loss=metric._unseen_in_rare_classes(_unweighted(baseline)),
        tail=metric._tail,
        continuous=metric.statistic.continuous,
    )
