"""From a batch to the little that is kept of the model's answer."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from steelyard.arrays.frameworks import Array, to_numpy, widen
from steelyard.errors import InputError, require
from steelyard.text.models.base import Inputs, Model

# Rows of logits normalised at a time: few enough that the copy stays in the cache.
_LOGITS_AT_ONCE = {"cpu": 1 << 19}
_LOGITS_AT_ONCE_ON_A_DEVICE = 1 << 26


def run_batch(model: Model, batch: Inputs) -> Array:
    """Run one batch: the model's inputs and, for heads that score positions, the mask `scored`.

    The result has the logits of each sequence (`sequence`), the logits of each scored position (`token`), or each
    sequence's summed loss over its scored positions (`causal`).
    """
    rows, width = batch["input_ids"].shape
    if model.spec.head == "causal":
        return _losses(model, batch)
    logits = widen(to_numpy(model.forward(batch, 0)))
    expected = (rows, len(model.labels)) if model.spec.head == "sequence" else (rows, width, len(model.labels))
    if logits.shape != expected and (*logits.shape, 1) != expected:
        raise _wrong_shape(model, logits, str(expected))
    logits = logits.reshape(expected)
    return logits.copy() if model.spec.head == "sequence" else logits[batch["scored"]]


def _losses(model: Model, batch: Inputs) -> Array:
    torch = require("torch", "text")
    scored, (rows, width) = batch["scored"], batch["input_ids"].shape
    # Position t predicts token t + 1. Context needs no logits, and they are much of a small model's work.
    needed = width - int(scored.any(axis=0).argmax()) + 1
    logits = torch.as_tensor(model.forward(batch, needed))
    if logits.ndim != 3 or logits.shape[:2] not in ((rows, width), (rows, needed)):
        raise _wrong_shape(model, logits, f"({rows}, {width}, vocabulary)")
    left_off = width - logits.shape[1]
    step = max(1, _LOGITS_AT_ONCE.get(logits.device.type, _LOGITS_AT_ONCE_ON_A_DEVICE) // logits.shape[2])
    dtype = torch.promote_types(logits.dtype, torch.float32)
    sums = np.empty(rows)
    for row in range(rows):
        places = np.flatnonzero(scored[row])
        start, end = int(places[0]), int(places[-1]) + 1
        targets = torch.tensor(batch["input_ids"][row, start:end], device=logits.device)
        pieces = zip(
            logits[row, start - 1 - left_off : end - 1 - left_off].split(step), targets.split(step), strict=True
        )
        losses = [torch.nn.functional.cross_entropy(piece.to(dtype), ids, reduction="none") for piece, ids in pieces]
        sums[row] = math.fsum(torch.cat(losses).tolist())
    return sums


def _wrong_shape(model: Model, logits: Any, expected: str) -> InputError:
    return InputError(
        f"{model.spec.source!r} returned logits of shape {tuple(logits.shape)}; the task needs {expected}"
    )
