"""Values to aggregate, and the totals that they fold into."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from steelyard.arrays import Array
from steelyard.inputs.batch import Batch
from steelyard.inputs.keywords import entry_name
from steelyard.metrics.means import mass_of
from steelyard.metrics.protocol import Statistic, Undefined
from steelyard.record.exact import Exact, total
from steelyard.record.rows import Largest, Rows, Totals


@dataclass(frozen=True)
class Values(Statistic):
    """Each `value` as it came: a sum of an example's values would already be rounded."""

    column: str | None = None
    reductions = ()
    continuous = True

    def measure(self, batch: Batch) -> Rows:
        name = "values" if self.column is None else entry_name("values", self.column)
        positions = batch.positions(name)
        return positions.rows(value=positions.numbers(name))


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
