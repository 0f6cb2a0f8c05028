"""Predicted values beside their targets, and the exact sums that they fold into."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import InputError
from steelyard.inputs.batch import Batch, Positions
from steelyard.inputs.keywords import Inputs
from steelyard.metrics.means import TOTAL_WEIGHT, total_weight
from steelyard.metrics.protocol import Statistic
from steelyard.metrics.replay import inputs_from
from steelyard.record.exact import Exact, is_wide, total
from steelyard.record.rows import Fold, Largest, Rows, Totals, offsets_of

OUTPUT_COUNT = 'the number of outputs (for sequences pass outputs="pooled")'
UNCLEAR_AXES = "the target has several values an example, which need not be outputs"
POOLED = "the values of each example were pooled"


@dataclass(frozen=True)
class Pairs(Statistic):
    """The `target` and the `pred` at each position.

    With `columns`, a 2-D target that has no mask of positions holds one output a column, and those are kept apart.
    With `stated` too, the caller has said that the columns are outputs, so they stay apart under a mask, and hold NaN
    where it is False. That changes nothing for other batches, so it is no part of the statistic's name.
    """

    columns: bool = False
    stated: bool = field(default=False, repr=False, compare=False)
    reductions = ()
    continuous = True

    def measure(self, batch: Batch) -> Rows:
        positions = batch.positions("target", "preds")
        values = {"target": positions.numbers("target", finite=True), "pred": positions.numbers("preds", finite=True)}
        if not self.columns:
            return positions.rows(**values)
        batch, axes = positions.batch, [length for length in positions.shape[1:] if length != 1]
        ragged = "target" in batch.present
        if self.stated and (ragged or len(axes) > 1):
            found = "rows of unequal length" if ragged else f"shape {positions.shape}"
            raise InputError(
                f"outputs= takes a target of shape (examples, outputs), and this one has {found}; reshape it, "
                'with mask= for missing targets, or pass outputs="pooled"'
            )
        if axes and not ragged and not self.stated:
            batch.assume_columns()
        if axes and not ragged and (len(axes) > 1 or batch.mask is not None):
            batch.note(UNCLEAR_AXES, True)
        apart = len(axes) == 1 and not ragged and (self.stated or batch.mask is None)
        batch.note(OUTPUT_COUNT, axes[0] if apart else 1)
        if apart:
            return _as_columns(positions, values)
        if axes:
            batch.note(POOLED, True)
        return positions.rows(**values)

    def replay(self, rows: Rows) -> Inputs | None:
        if not self.columns and rows.offsets is not None:  # pooled, so outputs and positions cannot be told apart
            return None
        known = ~np.isnan(rows["target"]) if rows["target"].ndim == 2 else None
        return inputs_from(rows, {"target": rows["target"], "preds": rows["pred"]}, known)

    def covers(self, other: Statistic) -> bool:
        return self.stated


def _as_columns(positions: Positions, values: dict[str, Array]) -> Rows:
    """Return one row of outputs an example, with NaN for those that are missing. An example without any has no row."""
    size = positions.shape[0]
    if positions.keep is None:
        return Rows({name: flat.reshape(size, -1) for name, flat in values.items()})
    keep = positions.keep.reshape(size, -1)
    some = np.asarray(keep.any(axis=1))
    keep, columns = keep[some], {}
    for name, flat in values.items():
        if is_wide(flat):
            raise InputError("whole numbers past 2 ** 53 cannot stand beside missing targets; subtract an offset")
        columns[name] = np.full(keep.shape, np.nan, np.float32 if flat.dtype == np.float32 else np.float64)
        columns[name][keep] = flat
    return Rows(columns, None if some.all() else offsets_of(some))


def each_output(rows: Rows) -> Iterator[tuple[Array, Array, Array | None]]:
    """Yield the targets, predictions and weights of each output, less those whose target is missing."""
    weight = rows.entry_weight
    if rows["target"].ndim == 1:
        yield rows["target"], rows["pred"], weight
        return
    for target, pred in zip(rows["target"].T.copy(), rows["pred"].T.copy(), strict=True):
        if np.isnan(target.max(initial=0)):
            known = ~np.isnan(target)
            yield target[known], pred[known], None if weight is None else weight[known]
        else:
            yield target, pred, weight


def _by_output(function: Callable[[Array, Array, Array | None], Totals]) -> Fold:
    @functools.wraps(function)
    def fold(rows: Rows) -> Totals:
        return {at: {**function(*output), "count": len(output[0])} for at, output in enumerate(each_output(rows))}

    return fold


def errors(target: Array, pred: Array) -> Array:
    """Return the prediction less the target, rounded once."""
    if is_wide(target) or is_wide(pred):
        whole = (np.array([int(v) if v == int(v) else v for v in side.tolist()], object) for side in (pred, target))
        return np.asarray(np.subtract(*whole), np.float64)
    with np.errstate(over="ignore"):
        return np.subtract(pred, target, dtype=np.float64)


@_by_output
def squared_errors(target: Array, pred: Array, weight: Array | None) -> Totals:
    """Return the `sum` of squared errors, and the total weight."""
    error = errors(target, pred)
    return {"sum": total(error, error, weight), TOTAL_WEIGHT: total_weight(len(error), weight)}


@_by_output
def signed_errors(target: Array, pred: Array, weight: Array | None) -> Totals:
    """Return how far the predictions are `over` and `under` the targets in all, and the total weight."""
    error = errors(target, pred)
    over, under = total(np.maximum(error, 0), weight), -total(np.minimum(error, 0), weight)
    return {"over": over, "under": under, TOTAL_WEIGHT: total_weight(len(error), weight)}


@_by_output
def relative_errors(target: Array, pred: Array, weight: Array | None) -> Totals:
    """Return the `sum` of errors relative to the target, the weight of the `zero` targets, and the total."""
    zero = target == 0
    with np.errstate(over="ignore"):
        relative = np.abs(errors(target, pred) / np.where(zero, 1, target))
    return {"sum": total(relative, weight), "zero": total(zero, weight), TOTAL_WEIGHT: total_weight(len(zero), weight)}


@_by_output
def largest_error(target: Array, pred: Array, weight: Array | None) -> Totals:
    """Return the largest `size` of an error."""
    return {"size": Largest(np.abs(errors(target, pred)).max(initial=0))}


def moments_of(target: Array, pred: Array, weight: Array | None) -> Totals:
    """Return the exact sums of 1, t, p, t * t, p * p and t * p, from which no variance can lose a digit."""
    factors = {"t": target, "p": pred}
    sums = {name: total(*map(factors.get, name), weight) for name in ("t", "p", "tt", "pp", "tp")}
    return {TOTAL_WEIGHT: total_weight(len(target), weight), **sums}


moments = _by_output(moments_of)


def spread(totals: Totals, a: str, b: str) -> Exact:
    """Return the covariance of `a` and `b` from the totals of `moments`, times the squared total weight."""
    return totals[TOTAL_WEIGHT] * totals[a + b] - totals[a] * totals[b]
