"""A language model's losses, from logits that are made and normalised a block at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.errors import require
from steelyard.models import arithmetic
from steelyard.models.protocol import Arrays, Model
from steelyard.runner.classes import wrong_shape

# On a CPU, few enough that they stay in the cache.
_LOGITS_AT_ONCE, _LOGITS_AT_ONCE_ON_A_DEVICE = 1 << 19, 1 << 26


def _logit_blocks(model: Model, arrays: Arrays, scored: Array) -> Iterator[tuple[int, Any]]:
    """Yield the logits that predict the scored tokens, one row a token, for one stretch of the vocabulary at a time.

    Each block is a copy, and comes with the token id of its first column.
    """
    torch = require("torch", "text")
    split, (rows, width) = model.split(), scored.shape
    # Position t predicts token t + 1. Context needs no logits, and they are much of a small model's work.
    needed = width - int(scored.any(axis=0).argmax()) + 1
    output = split.body(arrays) if split else torch.as_tensor(model.forward(**arrays, logits_to_keep=needed)["logits"])
    if output.ndim != 3 or output.shape[:2] not in ((rows, width), (rows, needed)):
        raise wrong_shape(model, output, f"({rows}, {width}, vocabulary)")
    predicting = torch.tensor(np.roll(scored, -1, axis=1)[:, width - output.shape[1] :], device=output.device)
    step = max(1, (_LOGITS_AT_ONCE if output.is_cpu else _LOGITS_AT_ONCE_ON_A_DEVICE) // int(scored.sum()))
    if split is None:
        for first in range(0, output.shape[2], step):
            yield first, output[:, :, first : first + step][predicting]
        return
    hidden, layer = output[predicting], split.output_layer
    for first in range(0, len(layer.weight), step):
        bias = None if layer.bias is None else layer.bias[first : first + step]
        yield first, torch.nn.functional.linear(hidden, layer.weight[first : first + step], bias)


def summed_losses(model: Model, arrays: Arrays, scored: Array) -> Array:
    """Return the loss of each sequence, summed over the tokens that the mask `scored` marks."""
    torch = require("torch", "text")
    targets, total, chosen = torch.tensor(arrays["input_ids"][scored]), None, math.nan
    with torch.inference_mode(), arithmetic.applied(model.info.spec):
        for first, made in _logit_blocks(model, arrays, scored):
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
    return np.array([row.sum() for row in np.split(losses, scored.sum(axis=1).cumsum()[:-1])])
