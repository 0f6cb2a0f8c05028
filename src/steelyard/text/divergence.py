"""How far two language models' predictions are apart at each token, from one pass over their logits in blocks."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from steelyard.arrays import Array, to_numpy
from steelyard.arrays.device import float64_device, on_device
from steelyard.errors import require
from steelyard.text.losses import Logits, RunningLosses


class TokenValues(NamedTuple):
    """What is measured of a baseline a and a candidate b, with one value for each scored token.

    Attributes:
        kl: KL(a || b), in nats.
        top_a, top_b: the id of each model's likeliest token.
        difference: the largest difference between the two models' logits.
    """

    loss_a: Array
    loss_b: Array
    kl: Array
    top_a: Array
    top_b: Array
    difference: Array


class _RunningSoftmax:
    """Each row's normaliser and likeliest token, gathered from one block of logits after another.

    Nothing is kept for each block: small tensors that outlive the large ones between them fragment the heap.

    Attributes:
        log_total: the logarithm of the sum of e to each row's logits.
    """

    def __init__(self, zeros: Any) -> None:
        self.log_total, self._highest, self.likeliest = zeros - math.inf, zeros - math.inf, zeros.long()

    def add(self, first: int, block: Any, wide: Any) -> Any:
        """Take the logits of the tokens from the id `first` on, and return the largest of each row.

        Their `wide` copy becomes e to each logit, over e to that largest one.
        """
        torch = require("torch", "text")
        top = block.amax(dim=1).clamp_(min=torch.finfo(block.dtype).min).to(wide.dtype)  # All may be minus infinity.
        risen = top > self._highest
        # On a CPU, finding a place is slow, and few rows need it. On a GPU, listing those rows would wait for it.
        rows = slice(None) if on_device(block) else risen.nonzero()[:, 0]
        self.likeliest[rows] = torch.where(risen[rows], first + block[rows].argmax(dim=1), self.likeliest[rows])
        self._highest = torch.where(risen, top, self._highest)
        self.log_total = torch.logaddexp(self.log_total, top + wide.sub_(top[:, None]).exp_().sum(dim=1).log())
        return top


def _with_width(block: Any, width: int) -> Any:
    """Return a block of logits with this many columns. A token that the model lacks has no probability."""
    if block.shape[1] >= width:
        return block[:, :width]
    return require("torch", "text").nn.functional.pad(block, (0, width - block.shape[1]), value=-math.inf)


def compare_tokens(a: Logits, b: Logits, targets: Array, vocabulary: int) -> TokenValues:
    """Return both models' losses and their distance. Each block of logits is made once, and serves both.

    KL(a || b) is the mean under a of the difference in logits, less the difference of the two normalisers. Those
    can be a million times its size, so all are worked out in float64, on the CPU if the device lacks it.

    A model may pad its output layer beyond the tokenizer's `vocabulary`. Whatever probability b gives to its padding
    counts against it, while padding that only a has is left out of the KL divergence.
    """
    torch = require("torch", "text")
    compared, step = max(b.width, min(a.width, vocabulary)), a.step
    device = float64_device(a.states.device)
    losses = RunningLosses(targets, device), RunningLosses(targets, device)
    with torch.inference_mode():
        zeros = torch.zeros(len(targets), dtype=torch.float64, device=device)
        of_a, of_b, mean_gaps, largest = _RunningSoftmax(zeros), _RunningSoftmax(zeros), zeros, zeros
        # Fresh memory for each block would take twice as long as all the arithmetic in it.
        scratch = zeros.new_empty(3, len(targets) * min(step, compared))
        for first in range(0, max(a.width, b.width), step):
            blocks = a.block(first, step).to(device), b.block(first, step).to(device)
            if first < compared:
                old, new = (_with_width(block, min(step, compared - first)) for block in blocks)
                weights, wide_new, gaps = scratch[:, : old.numel()].unflatten(1, old.shape)
                torch.sub(weights.copy_(old), wide_new.copy_(new), out=gaps)
                before, top = of_a.log_total, of_a.add(first, old, weights)
                of_b.add(first, new, wide_new)
                # A token that a rules out gives 0 times infinity, which counts as 0. Any other NaN shows in the loss.
                parts = torch.stack([mean_gaps, weights.mul_(gaps).nansum(dim=1)])
                mean_gaps = (parts * (torch.stack([before, top]) - of_a.log_total).exp()).nansum(dim=0)
                if shared := min(block.shape[1] for block in blocks):
                    largest = largest.maximum(gaps[:, :shared].abs_().nan_to_num_(0, math.inf).amax(dim=1))
            for own, block in zip(losses, blocks, strict=True):
                if block.shape[1]:
                    own.add(first, block)
        kl = (mean_gaps - (of_a.log_total - of_b.log_total)).clamp_(min=0)
        measured = map(to_numpy, (kl, of_a.likeliest, of_b.likeliest, largest))
        return TokenValues(losses[0].result(), losses[1].result(), *measured)
