"""Causes that are fitted to a candidate's result: a wrong factor, a wrong zero point, and overflow in the sum."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from steelyard.arrays import Array
from steelyard.parity.tensors import rms

_FEWEST_TO_FIT = 8  # values for each number that is fitted
_STORED_SCALES = 0.006  # how far the rounding of two 16-bit scales and their product commonly moves a result


@dataclass(frozen=True)
class Explanation:
    """A cause, and the RMS distance from the candidate that is left once it is allowed for."""

    cause: str
    distance: float


def wrong_factors(error: Array, product: Array) -> Iterator[Explanation]:
    """Explain the error as a factor on the product: one for all, for each column, or for each row."""
    for where, shares, distance in _fits(error, product):
        # A factor of zero is a result that was never written.
        if rms(shares) > _STORED_SCALES and np.abs(1 + shares).min() > 1e-4:
            yield Explanation(
                f"a wrong scale: the product is {_span(1 + shares, '.4g')} times the right one{where}", distance
            )


def wrong_zero_points(error: Array, one_step: Array, operand: str) -> Iterator[Explanation]:
    """Explain the error as a shift of an operand's codes. `one_step` is what a shift by one does to the result."""
    for where, steps, distance in _fits(error, one_step):
        # Half a step is what rounding down costs, and what a zero point that is not whole may differ by.
        if rms(steps) > 0.7:
            yield Explanation(
                f"a wrong zero point: the codes of the {operand} are off by {_span(steps, '+.1f')}{where}", distance
            )


def _fits(error: Array, direction: Array) -> Iterator[tuple[str, Array, float]]:
    """Yield the least-squares multiples of a direction, with the leave-one-out distance that is left."""
    error, direction = (
        np.nan_to_num(each, posinf=0, neginf=0).reshape(-1, each.shape[-1]) for each in np.atleast_1d(error, direction)
    )
    for where, axis in (("", None), (", by column", 0), (", by row", 1)):
        count = error.size if axis is None else error.shape[axis]
        if count >= _FEWEST_TO_FIT:
            norms = np.square(direction).sum(axis, keepdims=True)
            multiples = (error * direction).sum(axis, keepdims=True) / np.where(norms > 0, norms, 1)
            # More fitted numbers always come closer, so they must come clearly closer to be preferred.
            handicap = 1 if axis is None else 1.1
            # Each value is predicted from the others, or one token of huge activations would be fitted exactly.
            others = norms - np.square(direction)
            predicted = (multiples * norms - error * direction) / np.where(others > 0, others, np.inf) * direction
            yield where, multiples, handicap * rms(error - predicted)


def _span(values: Array, spec: str) -> str:
    return " to ".join(dict.fromkeys(format(value, spec) for value in (values.min(), values.max())))


def overflow_in_sums(candidate: Array, sound: Array, noise: float) -> str | None:
    """Return the cause if values are lost, or if small results are right while large ones come out too small."""
    if (np.isfinite(sound) & ~np.isfinite(candidate)).any():
        return "overflow, of a code or of a sum before it is scaled, or else a scale of zero"
    size, error = np.abs(sound), candidate - sound
    wrong = np.abs(error) > 8 * noise
    flipped = wrong & (candidate * sound < 0)
    if wrong.all() or (wrong.sum() < 3 and not flipped.any()):
        return None
    smallest = size <= np.nanquantile(size, 0.1)
    too_small = np.mean(error[wrong] * sound[wrong] < 0) > 0.98
    if too_small and rms(error[smallest]) < 3 * noise and np.mean(size[wrong] > np.nanmedian(size[~wrong])) > 0.9:
        return "overflow: small results are right, and large ones wrap around or saturate; widen the accumulator"
    return None
