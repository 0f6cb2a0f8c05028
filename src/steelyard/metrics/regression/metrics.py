"""Errors of predicted values, and the share of the targets' variance that they leave."""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError
from steelyard.metrics.evidence import ExampleErrors, Plot, Predictions, Scale, XYPlot
from steelyard.metrics.means import TOTAL_WEIGHT
from steelyard.metrics.protocol import Metric, Statistic, Undefined, check_choice, check_number, ratio
from steelyard.metrics.quantiles import quantile
from steelyard.metrics.registry import FAMILIES, Family, register, register_numbered
from steelyard.metrics.regression import statistics
from steelyard.metrics.resamples import Resamples, weighted_covariances, weighted_means, weighted_sums
from steelyard.record.exact import Exact, quotient, root
from steelyard.record.rows import Rows, Totals, add_totals


@dataclass(frozen=True, kw_only=True)
class RegressionMetric(Metric):
    """A metric of `preds` against `target`.

    `outputs` says what to make of a 2-D target. With `"mean"` and `"each"` a column is an output, and a mask leaves out
    missing targets; the score is the mean of the outputs' scores, or a dict of them. `"pooled"` is one score of all
    positions. Without `outputs`, a plain 2-D target is read as `"mean"`, and lists of unequal length are pooled. A
    target with a mask of positions or further axes is pooled for errors, and refused for R2 and correlations.
    """

    outputs: str | None = None
    _needs_its_own_mean: ClassVar[bool] = False  # whether pooling outputs of different levels would inflate the score
    greater_is_better = False
    bounds: ClassVar[tuple[float, float]] = (0, math.inf)
    target_kind = "numbers"

    def __post_init__(self) -> None:
        check_choice(self, "outputs", (None, "mean", "each", "pooled"))

    @property
    def statistic(self) -> Statistic:
        return statistics.Pairs(columns=self.outputs != "pooled", stated=self.outputs in ("mean", "each"))

    @abstractmethod
    def _of_output(self, output: Any) -> Exact:
        """Return one output's score, from its totals of the metric's fold or else from its (targets, predictions)."""

    def condense(self, rows: Rows) -> Rows:
        if self.outputs is None and self._needs_its_own_mean and statistics.UNCLEAR_AXES in rows.facts:
            name = type(self).__name__
            raise InputError(
                f'the target has a mask of positions or more than two axes; pass {name}(outputs="pooled") for one '
                f'score of all positions, or {name}(outputs="mean") if each column of a 2-D target is an output'
            )
        pooled = statistics.POOLED in rows.facts or (rows["target"].ndim == 1 and len(rows["target"]) > len(rows))
        if self.outputs in ("mean", "each") and pooled:
            raise InputError("the record does not keep the outputs apart; evaluate again with this metric")
        return rows

    def _each_output(self, rows: Rows) -> list[Any]:
        """Return what `_of_output` takes for each output, or None for one whose every target is missing."""
        pool = (
            self.outputs is None and statistics.UNCLEAR_AXES in rows.facts
        )  # another metric had the columns kept apart
        if self.folds:
            totals = list(rows.totals(self.folds[0]).values())
            if pool:
                totals = [functools.reduce(add_totals, totals, {})]
            return [None if own.get("count") == 0 else own for own in totals]
        sides = [output[:2] for output in statistics.each_output(rows)]
        if pool:
            sides = [(np.concatenate([own[0] for own in sides]), np.concatenate([own[1] for own in sides]))]
        return [own if len(own[0]) else None for own in sides]

    def score(self, rows: Rows) -> Any:
        outputs = self._each_output(rows)
        if self.outputs == "each":
            return {at: math.nan if output is None else self._or_nan(output) for at, output in enumerate(outputs)}
        if None in outputs:
            raise Undefined(f"output {outputs.index(None)} has no target")
        values = [quotient(self._of_output(output), 1) for output in outputs]
        return quotient(sum(values), len(values))

    def _of_resampled_output(self, target: Array, pred: Array, weights: Array) -> Any:
        """Return one output's score for each row of weights, or None if each resample must be scored apart."""
        return None

    def score_resamples(self, resamples: Resamples) -> Any:
        rows, weights = resamples.rows, resamples.weights
        target, pred = rows["target"], rows["pred"]
        if self.outputs == "each":
            return None
        if target.ndim == 1:
            return self._of_resampled_output(target, pred, weights)
        if self.outputs is None and statistics.UNCLEAR_AXES in rows.facts:
            target, pred, weights = target.reshape(-1, 1), pred.reshape(-1, 1), weights.repeat(pred.shape[1], axis=1)
        scores = []
        for own_target, own_pred in zip(target.T, pred.T, strict=True):
            known = np.flatnonzero(~np.isnan(own_target))
            own = own_target[known], own_pred[known], weights.take(known, axis=1)
            if not len(known) or (own_scores := self._of_resampled_output(*own)) is None:
                return None
            scores.append(own_scores)
        return sum(scores) / len(scores)

    def _or_nan(self, output: Any) -> Exact:
        try:
            return self._of_output(output)
        except Undefined:
            return math.nan

    def predictions(self, rows: Rows) -> Predictions:
        return Predictions(rows["pred"], rows["target"], discrete=False)

    def example_errors(self, rows: Rows) -> ExampleErrors:
        sizes = np.abs(statistics.errors(rows["target"], rows["pred"]))
        return ExampleErrors("absolute error", sizes if sizes.ndim == 1 else np.nansum(sizes, axis=1))

    def plots(self, rows: Rows) -> list[Plot]:
        if rows.folded:
            return []
        known = ~np.isnan(rows["target"])
        points = {"": (rows["target"][known], rows["pred"][known])}
        return [XYPlot("Predictions against targets", "target", "prediction", points, joined=False, diagonal=True)]


@dataclass(frozen=True, kw_only=True)
class MSE(RegressionMetric):
    """The mean squared error."""

    outputs: str | None = "pooled"
    folds = (statistics.squared_errors,)

    def _of_output(self, output: Totals) -> Exact:
        return ratio(output["sum"], output[TOTAL_WEIGHT])

    def _of_resampled_output(self, target: Array, pred: Array, weights: Array) -> Any:
        return weighted_means(statistics.errors(target, pred) ** 2, weights)


@dataclass(frozen=True, kw_only=True)
class RMSE(MSE):
    """The square root of the mean squared error."""

    outputs: str | None = None

    def _of_output(self, output: Totals) -> Exact:
        return root(super()._of_output(output))

    def _of_resampled_output(self, target: Array, pred: Array, weights: Array) -> Any:
        return np.sqrt(super()._of_resampled_output(target, pred, weights))


@dataclass(frozen=True, kw_only=True)
class MAE(RegressionMetric):
    """The mean absolute error."""

    outputs: str | None = "pooled"
    folds = (statistics.signed_errors,)

    def _of_output(self, output: Totals) -> Exact:
        return ratio(output["over"] + output["under"], output[TOTAL_WEIGHT])

    def _of_resampled_output(self, target: Array, pred: Array, weights: Array) -> Any:
        return weighted_means(np.abs(statistics.errors(target, pred)), weights)


@dataclass(frozen=True, kw_only=True)
class Pinball(MAE):
    """The loss of a predicted quantile `q`. An error counts `q` times when too low, and 1 - `q` times when too high."""

    q: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number(self, "q", 0, 1)

    def _of_output(self, output: Totals) -> Exact:
        return ratio((1 - Fraction(self.q)) * output["over"] + Fraction(self.q) * output["under"], output[TOTAL_WEIGHT])

    def _of_resampled_output(self, target: Array, pred: Array, weights: Array) -> Any:
        error = statistics.errors(target, pred)
        return weighted_means(np.maximum((1 - self.q) * error, -self.q * error), weights)


@dataclass(frozen=True, kw_only=True)
class MAPE(RegressionMetric):
    """The mean absolute percentage error, as a fraction. It is undefined if a target is zero."""

    outputs: str | None = "pooled"
    folds = (statistics.relative_errors,)

    def _of_output(self, output: Totals) -> Exact:
        if output["zero"]:
            raise Undefined("a target is zero")
        return ratio(output["sum"], output[TOTAL_WEIGHT])

    def _of_resampled_output(self, target: Array, pred: Array, weights: Array) -> Any:
        relative = np.abs(statistics.errors(target, pred) / np.where(target == 0, 1, target))
        return np.where(weighted_sums(target == 0, weights) > 0, np.nan, weighted_means(relative, weights))


@dataclass(frozen=True, kw_only=True)
class MaxError(RegressionMetric):
    """The largest absolute error."""

    outputs: str | None = "pooled"
    folds = (statistics.largest_error,)
    takes_weights = False

    def scale(self, rows: Rows) -> Scale:
        return Scale(self.bounds, tail=0)

    def _of_output(self, output: Totals) -> Exact:
        return float(output["size"])


@dataclass(frozen=True, kw_only=True)
class MedianError(RegressionMetric):
    """The median absolute error."""

    takes_weights = False

    def _of_output(self, output: tuple[Array, Array]) -> Exact:
        return quantile(np.abs(statistics.errors(*output)), 0.5)


@dataclass(frozen=True, kw_only=True)
class R2(RegressionMetric):
    """R², which is 1 - mean squared error / variance of the targets. It is undefined if all targets are equal."""

    greater_is_better = True
    _needs_its_own_mean = True
    bounds = (-math.inf, 1)
    folds = (statistics.moments,)

    def _unexplained(self, moments: Totals) -> Exact:
        """Return the mean squared error, times the squared total weight."""
        return moments[TOTAL_WEIGHT] * (moments["tt"] - 2 * moments["tp"] + moments["pp"])

    def _of_output(self, output: Totals) -> Exact:
        return 1 - ratio(self._unexplained(output), statistics.spread(output, "t", "t"), "all targets are equal")

    def _of_resampled_output(self, target: Array, pred: Array, weights: Array) -> Any:
        squared_error = weighted_means(statistics.errors(target, pred) ** 2, weights)
        return 1 - squared_error / weighted_covariances(target, target, weights)


@dataclass(frozen=True, kw_only=True)
class ExplainedVariance(R2):
    """The explained variance, 1 - variance of the errors / variance of the targets. It ignores a constant offset."""

    def _unexplained(self, moments: Totals) -> Exact:
        return super()._unexplained(moments) - (moments["p"] - moments["t"]) ** 2

    def _of_resampled_output(self, target: Array, pred: Array, weights: Array) -> Any:
        error = statistics.errors(target, pred)
        return 1 - weighted_covariances(error, error, weights) / weighted_covariances(target, target, weights)


register(mse=MSE(), rmse=RMSE(), mae=MAE(), mape=MAPE(), median_error=MedianError(), max_error=MaxError())
register(pinball=Pinball(), r2=R2(), explained_variance=ExplainedVariance())
register_numbered("pinball_{}", lambda q: Pinball(q=q))
FAMILIES["numbers"] = Family(
    defaults=("mse", "rmse", "mae", "r2", "pearson", "spearman"),
    sources=(statistics.Pairs(columns=True), statistics.Pairs()),
)
