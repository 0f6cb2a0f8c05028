"""Aggregates of `values`, over all positions of the set."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from steelyard.arrays import Array
from steelyard.metrics.evidence import ExampleErrors, Scale
from steelyard.metrics.means import TOTAL_WEIGHT, MeanOfValues, Values, value_sum
from steelyard.metrics.protocol import Metric, Undefined, check_number, ratio
from steelyard.metrics.quantiles import quantile, quantile_interval
from steelyard.metrics.registry import FAMILIES, Family, register, register_numbered
from steelyard.metrics.resamples import Resamples, weighted_covariances
from steelyard.metrics.sample_size import one_entry_each
from steelyard.record.exact import Exact, root, total
from steelyard.record.rows import Largest, Rows, Totals


def value_squares(rows: Rows) -> Totals:
    """Return the `sum` of the values' squares."""
    return {"sum": total(rows["value"], rows["value"])}


def value_extremes(rows: Rows) -> Totals:
    """Return the largest value, and the largest negated one."""
    values = rows["value"]
    return {"high": Largest(values.max()), "low": Largest(-float(values.min()))} if len(values) else {}


@dataclass(frozen=True, kw_only=True)
class Aggregate(Metric):
    """A summary of `values`. It has no direction until the caller, or the name that it is given, says so.

    Attributes:
        column: the entry to summarise, where `values` is a dict of several.
    """

    greater_is_better: bool | None = None
    column: str | None = None
    target_kind = "values"

    @property
    def statistic(self) -> Values:
        return Values(self.column)

    def example_errors(self, rows: Rows) -> ExampleErrors:
        return ExampleErrors(self.column or "value", rows["value"], are_scores=True)


@dataclass(frozen=True, kw_only=True)
class Mean(Aggregate, MeanOfValues):
    """The mean of the values."""


@dataclass(frozen=True, kw_only=True)
class Sum(Aggregate):
    """The sum of the values."""

    folds = (value_sum,)
    of_nothing = 0.0

    def score(self, rows: Rows) -> Exact:
        return rows.totals(value_sum)["sum"]

    def score_resamples(self, resamples: Resamples) -> Array:
        return resamples.total(resamples.rows["value"])


@dataclass(frozen=True, kw_only=True)
class Std(Aggregate):
    """The standard deviation of the values, with divisor n - 1."""

    folds = (value_sum, value_squares)
    takes_weights = False

    def score(self, rows: Rows) -> float:
        totals, squares = rows.totals(value_sum), rows.totals(value_squares)["sum"]
        if isinstance(squares, float):
            raise Undefined("a value is infinite")
        count = totals[TOTAL_WEIGHT]
        return root(ratio(count * squares - totals["sum"] ** 2, count * (count - 1), "there are fewer than two values"))

    def score_resamples(self, resamples: Resamples) -> Any:
        values, counts = resamples.rows["value"], resamples.weights.sum(axis=1)
        return (weighted_covariances(values, values, resamples.weights) * counts / (counts - 1)) ** 0.5


@dataclass(frozen=True, kw_only=True)
class Max(Aggregate):
    """The largest value."""

    folds = (value_extremes,)
    takes_weights = False

    def scale(self, rows: Rows) -> Scale:
        return Scale(self.bounds, tail=0)

    def score(self, rows: Rows) -> float:
        return float(rows.totals(value_extremes)["high"])


@dataclass(frozen=True, kw_only=True)
class Min(Max):
    """The smallest value."""

    def score(self, rows: Rows) -> float:
        return -float(rows.totals(value_extremes)["low"])


@dataclass(frozen=True)
class Quantile(Aggregate):
    """The `q` quantile of the values, with linear interpolation. The median has a `q` of 0.5."""

    q: float = 0.5
    takes_weights = False

    def __post_init__(self) -> None:
        check_number(self, "q", 0, 1)

    @property
    def default_name(self) -> str:
        return f"quantile_{self.q:g}"

    def scale(self, rows: Rows) -> Scale:
        return Scale(self.bounds, tail=min(self.q, 1 - self.q))

    def score(self, rows: Rows) -> Exact:
        return quantile(rows["value"], self.q)

    def interval(self, rows: Rows, level: float) -> tuple[float, float] | None:
        return quantile_interval(rows["value"], self.q, level) if one_entry_each(rows) else None


register(mean=Mean(), sum=Sum(), std=Std(), min=Min(), max=Max(), median=Quantile())
register_numbered("quantile_{}", Quantile)
FAMILIES["values"] = Family(defaults=("mean", "std", "sum"))
