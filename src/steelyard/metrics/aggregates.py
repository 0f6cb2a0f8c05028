"""Aggregates of `values`, over all positions of the set."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from steelyard.arrays import Array
from steelyard.core.batch import Batch
from steelyard.core.exact import Exact, root, total
from steelyard.core.protocol import Metric, Statistic, Undefined, ratio
from steelyard.core.rows import Largest, Rows, Totals
from steelyard.metrics.registry import check_number, register, register_numbered


@dataclass(frozen=True)
class Values(Statistic):
    """Each `value` as it came: a sum of an example's values would already be rounded."""

    reductions = ()

    def measure(self, batch: Batch) -> Rows:
        positions = batch.positions("values")
        return positions.rows(value=positions.numbers("values"))


def mass_of(entries: int, weight: Array | None) -> Exact:
    """How much this many entries count for."""
    return entries if weight is None else total(weight)


def value_sum(rows: Rows) -> Totals:
    """The values' `sum` and `mass`."""
    return {"sum": total(rows["value"], rows.entry_weight), "mass": mass_of(len(rows["value"]), rows.entry_weight)}


def value_squares(rows: Rows) -> Totals:
    """The `sum` of the values' squares."""
    return {"sum": total(rows["value"], rows["value"])}


def value_extremes(rows: Rows) -> Totals:
    """The largest value, and the largest negated one."""
    values = rows["value"]
    return {"high": Largest(values.max()), "low": Largest(-float(values.min()))} if len(values) else {}


def quantile(values: Array, q: float) -> Exact:
    """The quantile, interpolated exactly between the two nearest values."""
    if not len(values):
        raise Undefined("no example was scored")
    place = Fraction(str(q)) * (len(values) - 1)  # 0.9 means nine tenths, not the float nearest to it
    below, above = math.floor(place), math.ceil(place)
    low, high = np.partition(values, [below, above])[[below, above]].tolist()
    if not (math.isfinite(low) and math.isfinite(high)):
        return low + high
    return Fraction(low) + (Fraction(high) - Fraction(low)) * (place - below)


@dataclass(frozen=True, kw_only=True)
class Aggregate(Metric):
    """A summary of `values`. These are most often losses, so lower counts as better unless you say otherwise."""

    greater_is_better: bool = False
    statistic = Values()


@dataclass(frozen=True, kw_only=True)
class Mean(Aggregate):
    """The mean of the values."""

    folds = (value_sum,)

    def score(self, rows: Rows) -> Exact:
        totals = rows.totals(value_sum)
        return ratio(totals["sum"], totals["mass"])


@dataclass(frozen=True, kw_only=True)
class Sum(Aggregate):
    """The sum of the values."""

    folds = (value_sum,)
    of_nothing = 0.0

    def score(self, rows: Rows) -> Exact:
        return rows.totals(value_sum)["sum"]


@dataclass(frozen=True, kw_only=True)
class Std(Aggregate):
    """The standard deviation of the values, with divisor n - 1."""

    folds = (value_sum, value_squares)
    takes_weights = False

    def score(self, rows: Rows) -> float:
        totals, squares = rows.totals(value_sum), rows.totals(value_squares)["sum"]
        if isinstance(squares, float):
            raise Undefined("a value is infinite")
        count = totals["mass"]
        return root(ratio(count * squares - totals["sum"] ** 2, count * (count - 1), "there are fewer than two values"))


@dataclass(frozen=True, kw_only=True)
class Max(Aggregate):
    """The largest value."""

    folds = (value_extremes,)
    takes_weights = False

    def score(self, rows: Rows) -> float:
        return float(rows.totals(value_extremes)["high"])


@dataclass(frozen=True, kw_only=True)
class Min(Max):
    """The smallest value."""

    def score(self, rows: Rows) -> float:
        return -float(rows.totals(value_extremes)["low"])


@dataclass(frozen=True)
class Quantile(Aggregate):
    """The value below which the share `q` of the values lies, interpolated linearly."""

    q: float = 0.5
    takes_weights = False

    def __post_init__(self) -> None:
        check_number(self, "q", 0, 1)

    @property
    def default_name(self) -> str:
        return f"quantile_{self.q:g}"

    def score(self, rows: Rows) -> Exact:
        return quantile(rows["value"], self.q)


register(mean=Mean(), sum=Sum(), std=Std(), min=Min(), max=Max(), median=Quantile())
register_numbered("quantile_{}", Quantile)
