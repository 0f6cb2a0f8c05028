"""Many resamples of the same rows at once, so that a metric can score them all with a few array operations.

Sums here are float64 sums, and not exact ones. They still have the same bits for the same examples in any order,
because the examples stand in the order of their hashes, and because no sum goes through BLAS, whose order of additions
depends on its number of threads.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from steelyard.arrays import Array
from steelyard.record.exact import is_wide
from steelyard.record.rows import Rows

Result = TypeVar("Result")

_LARGEST = 1e30  # a product of eight such numbers is within the range of float64
_WEIGHT_RATIO = 1e9  # beside a weight that is this many times larger, another keeps seven digits
_NO_SPREAD = 1e-12


@dataclass(frozen=True, eq=False)
class Resamples:
    """Some resamples of one set. Every result has a value, or a row of values, for each of them.

    Attributes:
        whole: the rows of the set.
        examples: the indices of the examples that are drawn. One stands for all that are equal to it.
        rows: the rows of those examples. It is one object for all resamples of the set, as `once_for_rows` needs.
        times: how often each of those examples was drawn, in float64, with a row for each resample.
    """

    whole: Rows
    examples: Array
    rows: Rows
    times: Array

    @cached_property
    def entry_times(self) -> Array:
        """How often each entry was drawn."""
        return self.times if self.rows.offsets is None else np.repeat(self.times, np.diff(self.rows.offsets), axis=1)

    @cached_property
    def weights(self) -> Array:
        """The weight of each entry, times how often it was drawn."""
        weight = self.rows.entry_weight
        return self.entry_times if weight is None else self.entry_times * weight

    @cached_property
    def _shared(self) -> dict[Callable[[Resamples], Any], Any]:
        return {}

    def shared(self, function: Callable[[Resamples], Result]) -> Result:
        """Return the function's result for these resamples. Metrics that share a function pay for it once."""
        if function not in self._shared:
            self._shared[function] = function(self)
        result: Result = self._shared[function]
        return result

    def total(self, values: Array) -> Array:
        """Return the weighted sum of these values, of which each entry has one, or one row."""
        return weighted_sums(values, self.weights)

    def mean(self, values: Array) -> Array:
        """Return the weighted mean of these values, of which each entry has one."""
        return weighted_means(values, self.weights)


def row_sums(values: Array) -> Array:
    """Return the sum of each row. For short rows, this is several times as fast as `sum`."""
    sums: Array = np.einsum("re->r", values, dtype=np.float64)
    return sums


def weighted_sums(values: Array, weights: Array) -> Array:
    """Return the sum of the values, over their first axis, for each row of weights."""
    sums: Array = np.einsum("re,e...->r...", weights, np.asarray(values, np.float64))
    return sums


def weighted_means(values: Array, weights: Array) -> Array:
    """Return the mean of the values for each row of weights."""
    means: Array = weighted_sums(values, weights) / row_sums(weights)
    return means


def _near_zero(values: Array) -> Array:
    """Return the values less a typical one, so that an offset that they share costs a variance no digits."""
    some = np.sort(values[:9])
    moved: Array = np.subtract(values, some[len(some) // 2], dtype=np.float64)
    return moved


def weighted_covariances(a: Array, b: Array, weights: Array) -> Array:
    """Return the covariance of two arrays for each row of weights. It is 0 where it is no more than rounding."""
    a, b, total = _near_zero(a), _near_zero(b), row_sums(weights)
    of_product, of_a, of_b = (weighted_sums(values, weights) / total for values in (a * b, a, b))
    covariances = of_product - of_a * of_b
    return np.where(np.abs(covariances) > _NO_SPREAD * np.abs(of_product), covariances, 0.0)


def sums_by_key(keys: Array, size: int, weights: Array) -> Array:
    """Return for each row of weights their sum under each key below `size`."""
    cells = keys + size * np.arange(len(weights))[:, None]
    return np.bincount(cells.reshape(-1), weights.reshape(-1), size * len(weights)).reshape(len(weights), size)


def _is_moderate(values: Array) -> bool:
    if values.dtype.kind != "f":
        return not is_wide(values)
    largest = float(np.abs(values).max(initial=0, where=np.isfinite(values)))
    return not largest or 1 / _LARGEST < largest < _LARGEST


def suit_floats(rows: Rows) -> bool:
    """Return whether float64 sums of the rows' values and their products keep their range, and enough digits."""
    if rows.weight is not None:
        lightest = rows.weight.min(initial=np.inf, where=rows.weight > 0)
        if not _is_moderate(rows.weight) or rows.weight.max(initial=0) / _WEIGHT_RATIO > lightest:
            return False
        measured = (column for column in rows.columns.values() if column.dtype.kind == "f")
        if not rows.weight.all() and any(np.isinf(column).any() for column in measured):
            return False  # A weight of 0 leaves an infinite value out, but in floats their product is NaN.
    return all(map(_is_moderate, rows.columns.values()))
