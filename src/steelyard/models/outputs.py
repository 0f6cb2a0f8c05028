"""From a batch to the little that is kept of the model's answer."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from steelyard.arrays.frameworks import Array, to_numpy, widen
from steelyard.errors import InputError, require
from steelyard.models import arithmetic
from steelyard.models.base import Inputs, Model

# Logits made and normalised at a time. On a CPU, few enough that they stay in the cache.
_LOGITS_AT_ONCE, _LOGITS_AT_ONCE_ON_A_DEVICE = 1 << 19, 1 << 26
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory")  # only CUDA's has a class of its own


def run_batch(model: Model, batch: Inputs) -> Array:
    """Run one batch: the model's inputs and, for heads that score positions, the mask `scored`.

    The result has the logits of each sequence (`sequence`), the logits of each scored position (`token`), or each
    sequence's summed loss over its scored positions (`causal`).
    """
    try:
        return _losses(model, batch) if model.spec.head == "causal" else _logits(model, batch)
    except RuntimeError as error:
        if not any(phrase in str(error) for phrase in _OUT_OF_MEMORY):
            raise
        rows, width = batch["input_ids"].shape
        option = "--batch-tokens" if rows > 1 else "--max-length"
        raise MemoryError(f"in a batch of {rows} by {width} tokens: lower {option} or --workers") from error


def _logits(model: Model, batch: Inputs) -> Array:
    rows, width = batch["input_ids"].shape
    logits = widen(to_numpy(model.forward(batch, 0)))
    expected = (rows, len(model.labels)) if model.spec.head == "sequence" else (rows, width, len(model.labels))
    if logits.shape != expected and (*logits.shape, 1) != expected:
        raise _wrong_shape(model, logits, str(expected))
    logits = logits.reshape(expected)
    return logits.copy() if model.spec.head == "sequence" else logits[batch["scored"]]


def _logit_blocks(model: Model, batch: Inputs) -> Iterator[tuple[int, Any]]:
    """The logits that predict the scored tokens, one row a token, for one stretch of the vocabulary after another.

    Each block is a copy, and comes with the token id of its first column.
    """
    torch = require("torch", "text")
    scored, (rows, width) = batch["scored"], batch["input_ids"].shape
    # Position t predicts token t + 1. Context needs no logits, and they are much of a small model's work.
    needed = width - int(scored.any(axis=0).argmax()) + 1
    output = torch.as_tensor((model.forward if model.split is None else model.split.body)(batch, needed))
    if output.ndim != 3 or output.shape[:2] not in ((rows, width), (rows, needed)):
        raise _wrong_shape(model, output, f"({rows}, {width}, vocabulary)")
    predicting = torch.tensor(np.roll(scored, -1, axis=1)[:, width - output.shape[1] :], device=output.device)
    step = max(1, (_LOGITS_AT_ONCE if output.is_cpu else _LOGITS_AT_ONCE_ON_A_DEVICE) // int(scored.sum()))
    if model.split is None:
        for first in range(0, output.shape[2], step):
            yield first, output[:, :, first : first + step][predicting]
        return
    hidden, head = output[predicting], model.split.head
    for first in range(0, len(head.weight), step):
        bias = None if head.bias is None else head.bias[first : first + step]
        yield first, torch.nn.functional.linear(hidden, head.weight[first : first + step], bias)


def _losses(model: Model, batch: Inputs) -> Array:
    torch = require("torch", "text")
    targets, total, chosen = torch.tensor(batch["input_ids"][batch["scored"]]), None, math.nan
    with torch.inference_mode(), arithmetic.applied(model.spec):
        for first, made in _logit_blocks(model, batch):
            block = made.to(torch.promote_types(made.dtype, torch.float32))
            columns = targets.to(block.device) - first
            inside = (columns >= 0) & (columns < block.shape[1])
            chosen = torch.where(inside, block.gather(1, (columns * inside)[:, None])[:, 0], chosen)
            top = block.amax(dim=1).clamp_(min=torch.finfo(block.dtype).min)  # a whole block may be minus infinity
            sums = block.sub_(top[:, None]).exp_().sum(dim=1)
            # Logits can be a hundred times the loss, so they are taken from each other in float64. MPS has none.
            part = top.cpu().double() + sums.cpu().double().log()
            total = part if total is None else torch.logaddexp(total, part)
        losses = (total - torch.as_tensor(chosen).cpu()).numpy()
    return np.array([row.sum() for row in np.split(losses, batch["scored"].sum(axis=1).cumsum()[:-1])])


def _wrong_shape(model: Model, logits: Any, expected: str) -> InputError:
    return InputError(
        f"{model.spec.source!r} returned logits of shape {tuple(logits.shape)}, and the task needs {expected}; "
        "check --task, and what its forward returns"
    )
