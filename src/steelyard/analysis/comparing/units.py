"""How far two models are apart on each example or window, and the interval of a mean over those."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steelyard.analysis.bootstrap import RESAMPLES
from steelyard.analysis.comparing.estimates import LEVEL, estimate_from, estimate_of_share
from steelyard.arrays import Array
from steelyard.metrics.confidence import no_estimate
from steelyard.metrics.evidence import Estimate, Interval

_METHOD = "bootstrap"
_SEED = 20_011
_MOST_DRAWN = 1000


@dataclass(frozen=True, eq=False)
class Units:
    """Sums over the positions of each example, or of each window for a language model.

    Attributes:
        name: "example" or "window".
        ids: the index of each among its set's examples or windows, in rising order.
        distance: the summed KL divergence, or the summed squared difference of outputs that are no distribution.
        largest: the largest such value at one position.
        agreeing: how many positions have the same highest class on both sides.
        cluster: a number that those share which are resampled together, or None if each is drawn alone.
        level: the confidence level of their intervals.
    """

    name: str
    ids: Array
    positions: Array
    distance: Array
    largest: Array
    agreeing: Array
    cluster: Array | None = None
    level: float = LEVEL

    @property
    def mean(self) -> float:
        """The mean distance at a position."""
        return float(self.distance.sum() / self.positions.sum())

    def take(self, ids: Array) -> Units:
        """Return those with these ids, as for pairing them with a sample's."""
        kept = np.isin(self.ids, ids)
        arrays: dict[str, Any] = {name: own[kept] for name, own in vars(self).items() if isinstance(own, np.ndarray)}
        return replace(self, **arrays)

    def estimate(self, level: float) -> Estimate:
        """Estimate the mean distance. It cannot be negative, so its interval reaches down on a logarithmic scale."""
        estimate, mean = estimate_ratio(self.distance, self.positions, self.cluster, level), self.mean

        def grown(times: float) -> Interval:
            low, high = estimate.grown(times)
            return mean * math.exp(low / mean - 1) if mean > max(low, 0) else low, high

        return replace(estimate, interval=grown(1), grown=grown)

    def interval(self, sums: Array, low: float = -math.inf, high: float = math.inf) -> Interval | None:
        """Return the interval of the mean over positions, within its bounds, given a sum for each unit."""
        ends = estimate_ratio(sums, self.positions, self.cluster, self.level).interval
        return None if math.isnan(ends[0]) else (max(ends[0], low), min(ends[1], high))

    def share_interval(self, counts: Array) -> Interval | None:
        """Return the interval of a share of the positions. It holds Wilson's, which allows for what no unit shows."""
        if (ends := self.interval(counts, 0.0, 1.0)) is None:
            return None
        low, high = estimate_of_share(int(counts.sum()), int(self.positions.sum()), self.level).interval
        return min(ends[0], low), max(ends[1], high)


def join_units(parts: Sequence[Units]) -> Units:
    """Return the units of several parts together, in the order of their ids. The parts' clusters do not carry over."""
    order = np.argsort(np.concatenate([part.ids for part in parts]))
    names = ("ids", "positions", "distance", "largest", "agreeing")
    joined: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts])[order] for name in names}
    return replace(parts[0], **joined, cluster=None)


def estimate_ratio(above: Array, below: Array, cluster: Array | None = None, level: float = LEVEL) -> Estimate:
    """Estimate the sum of `above` over the sum of `below`, by resampling their pairs, or whole clusters of them.

    Very many are first divided into groups, whose sums have the same spread and are quicker to draw.
    """
    unit = np.arange(len(above)) if cluster is None else np.unique(cluster, return_inverse=True)[1]
    above, below = (np.bincount(unit % _MOST_DRAWN, values) for values in (above, below))
    count = len(above)
    if count < 2 or not np.isfinite(above).all() or not below.any():
        return no_estimate(_METHOD, count)
    drawn = np.random.default_rng(_SEED).integers(0, count, (RESAMPLES, count))
    with np.errstate(divide="ignore", invalid="ignore"):
        draws = above[drawn].sum(axis=1) / below[drawn].sum(axis=1)
    ratio = float(above.sum() / below.sum())
    return estimate_from(_METHOD, ratio, abs(ratio), draws.tolist(), count, None, long_tail=True, level=level)
