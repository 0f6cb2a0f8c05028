"""Telling when a candidate fails only because it rounds after each step, against a baseline that rounds once."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from steelyard.parity.formats import format_of
from steelyard.parity.results import TensorResult

_ONE_ROUNDING = 1.3  # the most that a fused baseline's RMS error is, over that expected of one rounding
_MOST_ROUNDINGS = 8.0  # the most that a short chain's RMS error is, over the same
_UNBIASED = 0.3  # bias over RMS error
_LOST_VALUE = 0.25  # an error of this share of a value's scale is no rounding
_VANISHES = 1 / 16
_ADVICE = "If that is acceptable, take the same chain of operators as the baseline; if not, compute in float32"


def explain_stepwise(tensor: TensorResult, error_in_float64: Callable[[], float | None] = lambda: None) -> TensorResult:
    """Return the result, with one more reason if the evidence shows that cause.

    `error_in_float64` gives the candidate's RMS error on float64 inputs, or None if it cannot be run on them. If the
    error vanishes there, the formula is right and only rounding is left. Without that run, the errors can only look
    like rounding, and the reason says so.
    """
    measures, ours, theirs = tensor.measures, tensor.measures.candidate, tensor.measures.baseline
    broken = {criterion.name for criterion in tensor.criteria if not criterion.passes}
    if tensor.verdict != "fail" or not measures.has_baseline or measures.findings or not (ours and theirs and broken):
        return tensor
    if theirs.rms_units > _ONE_ROUNDING * measures.rounding_units or "truncated_share" in broken:
        return tensor
    form = format_of(measures.dtype)
    if form is None or form.wide or ours.max_units * form.roundoff > _LOST_VALUE:
        return tensor
    if (error := error_in_float64()) is not None:
        if error > _VANISHES * ours.rmse:
            return tensor
        finding = (
            "the candidate fails only because it rounds after each step, while the baseline is fused and rounds once: "
            "on float64 inputs it agrees with the golden"
        )
    else:
        like_noise = abs(ours.bias_units) < _UNBIASED * ours.rms_units and ours.max_units < 20 * ours.rms_units
        if not like_noise or ours.rms_units > _MOST_ROUNDINGS * measures.rounding_units:
            return tensor
        finding = (
            "the candidate may only round after each step, while the baseline is fused and rounds once: its errors "
            "lean neither way, and have the size of a few roundings"
        )
    return dataclasses.replace(tensor, reasons=(*tensor.reasons, f"{finding}. {_ADVICE}"))
