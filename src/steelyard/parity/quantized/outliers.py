"""Finding a few wrong values in a result whose other values follow a sound convention.

The policy's limits must leave room for every convention, so a value that was never written can hide in the noise of a
coarse format. A result that matches one convention nearly everywhere needs no such room. It may still round a tie the
other way, but that only turns the sign of one term's error, and so leaves each error at its usual size.
"""

from __future__ import annotations

import numpy as np

from steelyard.arrays import Array

_FEWEST_COLUMNS = 16
_MATCHING_SHARE = 0.9
_MATCHING_ERROR = 1 / 8  # of the convention's own error in that value
_OVER_USUAL = 5


def find_outliers(candidate: Array, sound: Array, golden: Array, roundoff: float) -> str | None:
    """Return the reason to fail a candidate that matches the `sound` result, but for values that are far off."""
    if golden.ndim == 0 or golden.shape[-1] < _FEWEST_COLUMNS:
        return None
    judged = np.isfinite(candidate) & np.isfinite(sound) & np.isfinite(golden)
    ours, theirs, exact = (np.where(judged, each, 0).reshape(-1, each.shape[-1]) for each in (candidate, sound, golden))
    error, rounding = np.abs(theirs - exact), roundoff * (np.abs(exact) + _rms(exact, axis=1))
    matches = np.abs(ours - theirs) <= rounding + _MATCHING_ERROR * error
    # Values that quantising leaves alone, such as those of a token of zeros, match under every convention.
    if matches[error > 0].sum() <= _MATCHING_SHARE * np.count_nonzero(error):
        return None
    of_row = _rms(error, axis=1)
    of_column = of_row * _rms(error / np.where(of_row > 0, of_row, 1), axis=0)
    usual = np.maximum(np.maximum(error, rounding), np.maximum(of_row, of_column))
    wrong = np.flatnonzero((np.abs(ours - exact) > _OVER_USUAL * usual) & (of_row > 0))
    if not len(wrong):
        return None
    place = [int(index) for index in np.unravel_index(wrong[0], golden.shape)]
    return (
        f"the result follows the scheme, but {len(wrong):,} of its values are further off than quantising explains, "
        f"first at {place}: candidate {ours.flat[wrong[0]]:.6g}, scheme {theirs.flat[wrong[0]]:.6g}"
    )


def _rms(values: Array, axis: int) -> Array:
    return np.asarray(np.sqrt(np.square(values).mean(axis, keepdims=True)))
