"""How far two models' class scores are apart."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from steelyard.analysis.comparing.pairing import class_places
from steelyard.analysis.predictions import raw_outputs
from steelyard.arrays import Array
from steelyard.record.record import Record

_BLOCK = 1 << 18


@dataclass(frozen=True)
class Outputs:
    """How far two models' outputs are apart, over all positions. It needs no targets.

    Attributes:
        kl_divergence: the mean of KL(a || b), in nats; None where the outputs are not a distribution.
        top1_agreement: the share of positions with the same highest class; None likewise.
        sampled: whether the positions are only a sample.
    """

    positions: int
    largest_difference: float
    kl_divergence: float | None = None
    largest_kl_divergence: float | None = None
    top1_agreement: float | None = None
    sampled: bool = False


def _log_probabilities(values: Array, kind: str) -> Array:
    if values.shape[1] == 1:
        values = np.hstack([np.zeros_like(values) if kind == "logits" else 1 - values, values])
    logits = values if kind == "logits" else np.log(values)
    shifted = logits - logits.max(axis=1, keepdims=True)
    normalised: Array = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return normalised


def compare_outputs(a: Array, b: Array, kinds: tuple[str, str] = ("logits", "logits")) -> Outputs:
    """Return the distance of two arrays with a row a position.

    Each holds "logits" or "probs", or else values that are no distribution.
    """
    a, b = a.reshape(len(a), -1), b.reshape(len(b), -1)
    largest, total, worst, agreeing, step = 0.0, 0.0, 0.0, 0, max(_BLOCK // a.shape[1], 1)
    distributions = {*kinds} <= {"logits", "probs"}
    for start in range(0, len(a), step):
        old, new = (side[start : start + step].astype(np.float64) for side in (a, b))
        with np.errstate(divide="ignore", invalid="ignore"):
            if distributions:
                p, q = _log_probabilities(old, kinds[0]), _log_probabilities(new, kinds[1])
                divergence = np.maximum(np.where(p > -np.inf, np.exp(p) * (p - q), 0).sum(axis=1), 0)
                total, worst = total + float(divergence.sum()), max(worst, float(divergence.max()))
                agreeing += int((p.argmax(axis=1) == q.argmax(axis=1)).sum())
                old, new = (old, new) if kinds[0] == kinds[1] else (np.exp(p), np.exp(q))
            largest = max(largest, float(np.where(old == new, 0, np.abs(new - old)).max()))
    if not distributions:
        return Outputs(len(a), largest)
    return Outputs(len(a), largest, total / len(a), worst, agreeing / len(a))


def find_outputs(a: Record, b: Record) -> Outputs | None:
    """Return the distance of two paired records' class scores, if both have them for the same classes."""
    first, second = raw_outputs(a), raw_outputs(b)
    if first is None or second is None:
        return None
    old, new, places = first.values, second.values, class_places(a, b)
    if old.shape != new.shape or not len(old) or (places is not None and (old.ndim < 2 or places.max() >= len(places))):
        return None
    new = new if places is None else new[:, np.argsort(places)]
    if first.known is not None:
        old, new = old[first.known], new[first.known]
    return compare_outputs(old, new, (first.kind, second.kind))
