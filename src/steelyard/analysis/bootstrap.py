"""The bootstrap, with the same draws for the same examples in any order and from any number of ranks.

Examples are put in the order of their hashes, so no id is needed. Equal examples are drawn as one, with their number
as its odds: a million rows of ten classes make at most a hundred kinds.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steelyard.analysis.resample_scores import ResampleScorer, without_rounding_errors
from steelyard.arrays import Array
from steelyard.metrics.protocol import Metric
from steelyard.metrics.resamples import weighted_sums
from steelyard.metrics.sample_size import effective_count
from steelyard.record.columns import to_column
from steelyard.record.hashing import hash_column, hash_rows
from steelyard.record.rows import Rows
from steelyard.render.counting import counting

RESAMPLES = 1000
_SEED = 20_011
_BLOCK = 1 << 15  # the draws, or the entries of all resamples, that are worked on at once
_MOST_COUNTS = 1 << 20  # in a block; many runs together have far more kinds than one of them has entries
_LEAST_DEFINED = 0.9  # with fewer of the resamples defined than this, the rest say little


def example_hashes(*sides: Rows) -> Array:
    """Return a hash of each example's entries and weight, over one or more sets of rows of the same examples."""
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
        """Group examples, or clusters, by their hashes. Examples with nothing scored, whose hash is 0, take no part."""
        scored = np.flatnonzero(hashes)
        if cluster is None:
            _, first, copies = np.unique(hashes[scored], return_index=True, return_counts=True)
            return cls(scored[first], np.arange(len(first)), copies)
        scored = scored[np.argsort(hashes[scored])]
        names, member = np.unique(cluster[scored], return_inverse=True)
        content = np.zeros(len(names), np.uint64)
        # Hashed again, because rows' hashes add column by column: clusters that swap two targets would look alike.
        np.add.at(content, member, hash_column(to_column(hashes[scored])))
        _, first, kind, copies = np.unique(content, return_index=True, return_inverse=True, return_counts=True)
        stands = first[kind[member]] == member
        order = np.argsort(kind[member][stands], kind="stable")
        return cls(scored[stands][order], kind[member][stands][order], copies)

    def effective_size(self, rows: Rows, power: int = 1) -> float:
        """Return Kish's effective number of examples or clusters, by their weights and their numbers of entries.

        A `power` of 2 gives the effective number for estimating a variance, which heavy weights lower further.
        """
        sizes = np.ones(len(self.examples)) if rows.offsets is None else np.diff(rows.offsets)[self.examples]
        if rows.weight is not None:
            weight = rows.weight[self.examples].astype(np.float64)
            sizes = sizes * (weight / (weight.max(initial=0) or 1))
        return effective_count(np.bincount(self.kinds, sizes, len(self.copies)) ** power, self.copies)

    def counts(self, resamples: int, entries: int) -> Iterator[Array]:
        """Yield blocks of resamples, each a row of how often each kind was drawn, in float64.

        A block has as many as can be scored within the cache, if each has these `entries`. The draws stay the same.
        """
        random, size, kinds = np.random.default_rng(_SEED), int(self.copies.sum()), len(self.copies)
        few = 16 * kinds < size
        step = max(min(_BLOCK // max(entries, 1), _MOST_COUNTS // max(kinds, 1)), 1)
        kind_of = None if few or kinds == size else np.repeat(np.arange(kinds), self.copies)
        blocks = max(resamples // step, 1)  # the rest is shared out, since even a short block costs many calls
        for block in range(blocks):
            count = (resamples + block) // blocks
            if few:
                yield random.multinomial(size, self.copies / size, count).astype(np.float64)
                continue
            counts, together = np.empty((count, kinds)), max(_BLOCK // size, 1)
            for start in range(0, count, together):
                part = counts[start : start + together]
                drawn = random.integers(0, size, (len(part), size))
                drawn = drawn if kind_of is None else kind_of.take(drawn)
                drawn[1:] += kinds * np.arange(1, len(part))[:, None]
                part[...] = np.bincount(drawn.reshape(-1), minlength=part.size).reshape(part.shape)
            yield counts

    def times(self, counts: Array) -> Array:
        """Return how often each of the `examples` was drawn in each resample, given the counts of their kinds."""
        return counts if len(self.kinds) == len(self.copies) else counts.take(self.kinds, axis=1)


def percentiles(values: Array, level: float) -> tuple[float, float]:
    """Return the middle `level` of the resamples' values; NaN if too many of them are undefined."""
    defined = np.sort(values[~np.isnan(values)])
    if len(defined) < _LEAST_DEFINED * len(values):
        return math.nan, math.nan
    outside = max(int((len(defined) + 1) * (1 - level) / 2 + 1e-9) - 1, 0)
    return float(defined[outside]), float(defined[-1 - outside])


@dataclass(frozen=True, eq=False)
class Draws:
    """One score on every resample.

    Attributes:
        values: the score on each resample; NaN where it is not finite.
        covariance: for each kind of example or cluster, between how often it was drawn and the score. It is 0 if the
            influences were not asked for.
        copies: how many there are of each kind.
        mean_excess: how much more often than that each kind was drawn on average, by chance.
    """

    estimate: float
    values: Array
    covariance: Array
    copies: Array
    mean_excess: Array

    def centred(self, widening: float) -> Draws:
        """Return the draws moved so that their mean is the estimate, and spread `widening` times as far around it."""
        values = self.estimate + widening * (self.values - self.estimate - self.bias)
        covariance = widening * (self.covariance - self.bias * self.mean_excess)
        return dataclasses.replace(self, values=values, covariance=covariance)

    @cached_property
    def defined(self) -> Array:
        """The values that are not NaN, in rising order."""
        return np.sort(self.values[~np.isnan(self.values)])

    @cached_property
    def bias(self) -> float:
        """How far the mean of the resamples lies above the estimate."""
        return float(((self.defined - self.estimate) / len(self.defined)).sum())

    @cached_property
    def error(self) -> float:
        """The standard error."""
        moves = self.defined - self.estimate - self.bias
        scale = float(np.abs(moves).max()) or 1.0  # so that no square overflows
        return scale * math.sqrt(((moves / scale) ** 2).mean())

    @cached_property
    def influence(self) -> Array:
        """How far one more of each kind moves the score, in standard errors: the infinitesimal jackknife.

        It is estimated from the resamples, so values within their noise (Donoho's universal threshold) are set to 0.
        """
        influence = self.covariance / self.error / self.copies
        noise = math.hypot(1, self.bias / self.error) / np.sqrt(len(self.defined) * self.copies)
        return np.where(np.abs(influence) > noise * math.sqrt(2 * math.log(len(self.copies))), influence, 0.0)

    def moment(self, power: int) -> float:
        """Return the sum of a power of the influences. The third is the skewness of the score's distribution."""
        return float((self.copies * self.influence**power).sum())


def draw_scores(
    metrics: Mapping[str, Metric],
    rows: Rows,
    resampler: Resampler,
    estimates: Mapping[str, float],
    resamples: int,
    *,
    influences: bool,
) -> dict[str, Draws]:
    """Score so many resamples of the rows, for each of the `estimates` that these metrics made of them."""
    scorer, copies = ResampleScorer(metrics, rows, resampler.examples), resampler.copies
    values = []
    covariances, mean_excess = np.zeros((len(estimates), len(copies))), np.zeros(len(copies))
    centres = np.array(list(estimates.values()))[:, None]
    with counting(resamples, "resamples") as advance:
        for counts in resampler.counts(resamples, scorer.entries):
            scores = without_rounding_errors(scorer.scores(resampler.times(counts), estimates), centres)
            with np.errstate(over="ignore", invalid="ignore"):
                moves = scores - centres
            undefined = ~np.isfinite(moves)
            scores[undefined], moves[undefined] = math.nan, 0
            if influences:
                excess = counts - copies
                mean_excess += excess.sum(axis=0)
                covariances += weighted_sums(excess, moves / resamples)
            values.append(scores)
            advance(len(counts))
    return {
        key: Draws(estimate, own, covariance, copies, mean_excess / resamples)
        for (key, estimate), own, covariance in zip(estimates.items(), np.hstack(values), covariances, strict=True)
    }
