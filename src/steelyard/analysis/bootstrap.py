"""The bootstrap, with the same draws for the same examples in any order and from any number of ranks.

Examples are put in the order of their hashes, so no id is needed. Equal examples are drawn as one, with their number
as its odds: a million rows of ten classes make at most a hundred kinds.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from steelyard.analysis.values import anything_scored, values_of_part
from steelyard.arrays import Array
from steelyard.core.columns import to_column
from steelyard.core.exact import HEAVY
from steelyard.core.hashing import hash_rows
from steelyard.core.protocol import Metric
from steelyard.core.rows import Rows

RESAMPLES = 1000
_SEED = 20_011
_LEAST_DEFINED = 0.9  # with fewer of the resamples defined than this, the rest say little


def example_hashes(*sides: Rows) -> Array:
    """A hash of each example's entries and weight, over one or more sets of rows of the same examples."""
    measured = [to_column(rows[name], rows.offsets) for rows in sides for name in sorted(rows.columns)]
    return hash_rows(measured, [to_column(rows.weight) for rows in sides if rows.weight is not None])


@dataclass(frozen=True, eq=False)
class Resampler:
    """Draws examples, or whole clusters, with replacement.

    Attributes:
        examples: the indices of the examples that stand for all.
        kinds: for each of those, the kind of example or cluster that it belongs to.
        copies: how many there are of each kind.
    """

    examples: Array
    kinds: Array
    copies: Array

    @classmethod
    def of(cls, hashes: Array, cluster: Array | None) -> Resampler:
        """Examples with nothing scored, whose hash is 0, take no part."""
        scored = np.flatnonzero(hashes)
        if cluster is None:
            _, first, copies = np.unique(hashes[scored], return_index=True, return_counts=True)
            return cls(scored[first], np.arange(len(first)), copies)
        scored = scored[np.argsort(hashes[scored])]
        names, member = np.unique(cluster[scored], return_inverse=True)
        content = np.zeros(len(names), np.uint64)
        np.add.at(content, member, hashes[scored])
        _, first, kind, copies = np.unique(content, return_index=True, return_inverse=True, return_counts=True)
        stands = first[kind[member]] == member
        order = np.argsort(kind[member][stands], kind="stable")
        return cls(scored[stands][order], kind[member][stands][order], copies)

    def draws(self, resamples: int = RESAMPLES) -> Iterator[tuple[Array, Array]]:
        """For each resample, the indices of the examples drawn, and how often each was."""
        random, size = np.random.default_rng(_SEED), int(self.copies.sum())
        few = 16 * len(self.copies) < size
        kind_of = None if few else np.repeat(np.arange(len(self.copies)), self.copies)
        for _ in range(resamples):
            if kind_of is None:
                times = random.multinomial(size, self.copies / size)[self.kinds]
            else:
                times = np.bincount(kind_of[random.integers(0, size, size)], minlength=len(self.copies))[self.kinds]
            drawn = np.flatnonzero(times)
            yield self.examples[drawn], times[drawn]


def resample(rows: Rows, examples: Array, times: Array, *, as_weights: bool) -> Rows:
    """The rows of one draw: with weights for a metric that takes them, else with each example repeated."""
    if as_weights and (rows.weight is None or rows.weight.max() <= HEAVY):
        return rows.take(examples, times)
    return rows.take(np.repeat(examples, times))


def percentiles(values: list[float], level: float, resamples: int = RESAMPLES) -> tuple[float, float]:
    """The middle `level` of the resamples' values; NaN if too many of them are undefined."""
    defined = sorted(value for value in values if not math.isnan(value))
    if len(defined) < _LEAST_DEFINED * resamples:
        return math.nan, math.nan
    outside = max(int((len(defined) + 1) * (1 - level) / 2 + 1e-9) - 1, 0)
    return defined[outside], defined[-1 - outside]


def bootstrap(metrics: Mapping[str, Metric], rows: Rows, level: float) -> dict[str, tuple[float, float]]:
    """Percentile intervals for the numbers that these metrics make of the same rows."""
    resampler = Resampler.of(example_hashes(rows), rows.cluster)
    found: dict[str, list[float]] = {}
    ways = {metric.takes_weights for metric in metrics.values()}
    for examples, times in resampler.draws() if resampler.copies.sum() > 1 else ():
        drawn = {way: resample(rows, examples, times, as_weights=way) for way in ways}
        for name, metric in metrics.items():
            own = drawn[metric.takes_weights]
            for key, value in values_of_part(name, metric, own if anything_scored(own) else None)[0].items():
                if isinstance(value, float):
                    found.setdefault(key, []).append(value)
    return {key: percentiles(values, level) for key, values in found.items()}
