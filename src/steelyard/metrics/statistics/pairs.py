"""Predicted values beside their targets, and the exact sums that they fold into."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from steelyard.arrays import Array
from steelyard.core.batch import Batch
from steelyard.core.exact import is_wide, total
from steelyard.core.protocol import Statistic
from steelyard.core.rows import Fold, Largest, Rows, Totals
from steelyard.metrics.statistics.means import mass_of


@dataclass(frozen=True)
class Pairs(Statistic):
    """The `target` and the `pred` at each position.

    With `columns`, a 2-D target that has no mask of positions holds one output a column, and those are kept apart.
    """

    columns: bool = False
    reductions = ()
    continuous = True

    def measure(self, batch: Batch) -> Rows:
        positions = batch.positions("target", "preds")
        values = {"target": positions.numbers("target", finite=True), "pred": positions.numbers("preds", finite=True)}
        if not self.columns:
            return positions.rows(**values)
        shape = positions.shape
        apart = len(shape) == 2 and shape[1] > 1 and batch.mask is None and "target" not in batch.present
        batch.note('the number of outputs (for sequences pass a mask, or outputs="pooled")', shape[1] if apart else 1)
        return Rows({name: flat.reshape(shape) for name, flat in values.items()}) if apart else positions.rows(**values)


def each_output(rows: Rows) -> Iterator[tuple[Array, Array]]:
    """The targets and predictions of each output."""
    if rows["target"].ndim == 1:
        return iter([(rows["target"], rows["pred"])])
    return zip(rows["target"].T.copy(), rows["pred"].T.copy(), strict=True)


def _by_output(function: Callable[[Array, Array, Array | None], Totals]) -> Fold:
    @functools.wraps(function)
    def fold(rows: Rows) -> Totals:
        return {at: function(target, pred, rows.entry_weight) for at, (target, pred) in enumerate(each_output(rows))}

    return fold


def errors(target: Array, pred: Array) -> Array:
    """Prediction less target, rounded once."""
    if is_wide(target) or is_wide(pred):
        whole = (np.array([int(v) if v == int(v) else v for v in side.tolist()], object) for side in (pred, target))
        return np.asarray(np.subtract(*whole), np.float64)
    with np.errstate(over="ignore"):
        return np.subtract(pred, target, dtype=np.float64)


@_by_output
def squared_errors(target: Array, pred: Array, weight: Array | None) -> Totals:
    """The `sum` of squared errors, and the `mass`."""
    error = errors(target, pred)
    return {"sum": total(error, error, weight), "mass": mass_of(len(error), weight)}


@_by_output
def signed_errors(target: Array, pred: Array, weight: Array | None) -> Totals:
    """How far the predictions are `over` and `under` the targets in all, and the `mass`."""
    error = errors(target, pred)
    over, under = total(np.maximum(error, 0), weight), -total(np.minimum(error, 0), weight)
    return {"over": over, "under": under, "mass": mass_of(len(error), weight)}


@_by_output
def relative_errors(target: Array, pred: Array, weight: Array | None) -> Totals:
    """The `sum` of errors relative to the target, the mass of targets that are `zero`, and the whole `mass`."""
    zero = target == 0
    with np.errstate(over="ignore"):
        relative = np.abs(errors(target, pred) / np.where(zero, 1, target))
    return {"sum": total(relative, weight), "zero": total(zero, weight), "mass": mass_of(len(zero), weight)}


@_by_output
def largest_error(target: Array, pred: Array, weight: Array | None) -> Totals:
    """The largest `size` of an error."""
    return {"size": Largest(np.abs(errors(target, pred)).max(initial=0))}


def moments_of(target: Array, pred: Array, weight: Array | None) -> Totals:
    """The exact sums of 1, t, p, t * t, p * p and t * p, from which no variance can lose a digit."""
    factors = {"t": target, "p": pred}
    sums = {name: total(*map(factors.get, name), weight) for name in ("t", "p", "tt", "pp", "tp")}
    return {"mass": mass_of(len(target), weight), **sums}


moments = _by_output(moments_of)
