"""Correlations of predicted values with their targets: Pearson's, Spearman's and Kendall's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.metrics.protocol import Undefined, ratio
from steelyard.metrics.registry import register
from steelyard.metrics.regression import statistics
from steelyard.metrics.regression.kernels import rank_correlations
from steelyard.metrics.regression.metrics import RegressionMetric
from steelyard.metrics.resamples import Resamples, weighted_covariances
from steelyard.record.exact import Exact, root
from steelyard.record.rows import Rows, Totals, once_for_rows


def _correlation(moments: Totals) -> float:
    both, targets, preds = (
        statistics.spread(moments, "t", "p"),
        statistics.spread(moments, "t", "t"),
        statistics.spread(moments, "p", "p"),
    )
    size = root(ratio(both**2, targets * preds, f"all {'predictions' if targets else 'targets'} are equal"))
    return -size if both < 0 else size


@dataclass(frozen=True, kw_only=True)
class Pearson(RegressionMetric):
    """Pearson's linear correlation. It is undefined if the targets or the predictions are constant."""

    greater_is_better = True
    _needs_its_own_mean = True
    bounds = (-1, 1)
    folds = (statistics.moments,)

    def _of_output(self, output: Totals) -> Exact:
        return _correlation(output)

    def _of_resampled_output(self, target: Array, pred: Array, weights: Array) -> Any:
        spreads = weighted_covariances(target, target, weights) * weighted_covariances(pred, pred, weights)
        correlations = np.clip(weighted_covariances(target, pred, weights) / np.sqrt(spreads), -1, 1)
        return np.where(spreads > 0, correlations, np.nan)


def _doubled_ranks(values: Array) -> Array:
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks: Array = (2 * np.cumsum(counts) - counts)[place]
    return ranks


def _places(target: Array, pred: Array) -> Array:
    """Return for each entry the place of its target among the distinct targets, and likewise of its prediction."""
    return np.stack([np.unique(side, return_inverse=True)[1] for side in (target, pred)], axis=1, dtype=np.int32)


@once_for_rows
def _places_of_one_output(rows: Rows) -> Array:
    return _places(rows["target"], rows["pred"])


@dataclass(frozen=True, kw_only=True)
class RankCorrelation(RegressionMetric):
    """A correlation that reads only the order of the values."""

    greater_is_better = True
    _needs_its_own_mean = True
    bounds = (-1, 1)
    takes_weights = False


@dataclass(frozen=True, kw_only=True)
class Spearman(RankCorrelation):
    """Spearman's correlation of ranks, with equal values sharing their mean rank."""

    def _of_output(self, output: tuple[Array, Array]) -> Exact:
        return _correlation(statistics.moments_of(_doubled_ranks(output[0]), _doubled_ranks(output[1]), None))

    def score_resamples(self, resamples: Resamples) -> Any:
        """Sort once for all resamples: a value's rank in one follows from how often the smaller values were drawn."""
        if resamples.rows["pred"].ndim > 1:
            return super().score_resamples(resamples)
        return rank_correlations(_places_of_one_output(resamples.rows), resamples.weights)

    def _of_resampled_output(self, target: Array, pred: Array, weights: Array) -> Any:
        return rank_correlations(_places(target, pred), weights)


@dataclass(frozen=True, kw_only=True)
class Kendall(RankCorrelation):
    """Kendall's tau-b: the share of concordant pairs minus that of discordant pairs, corrected for ties."""

    def _of_output(self, output: tuple[Array, Array]) -> Exact:
        from scipy.stats import kendalltau

        for name, values in zip(("targets", "predictions"), output, strict=True):
            if values.min() == values.max():
                raise Undefined(f"all {name} are equal")
        ranks = [_doubled_ranks(values) for values in output]
        return float(kendalltau(*ranks, method="asymptotic" if len(ranks[0]) > 2 else "auto").statistic)


register(pearson=Pearson(), spearman=Spearman(), kendall=Kendall())
