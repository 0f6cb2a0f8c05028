"""A language model's losses, from logits that are made and normalised a block at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steelyard.arrays import Array, to_numpy
from steelyard.arrays.device import float64_device, upload
from steelyard.errors import require
from steelyard.models import arithmetic
from steelyard.models.protocol import Arrays, Model, ModelSpec, TopTokens, wrong_shape

# On a CPU, few enough that they stay in the cache.
_LOGITS_AT_ONCE, _LOGITS_AT_ONCE_ON_A_DEVICE = 1 << 19, 1 << 26


@dataclass(frozen=True)
class Logits:
    """A model's logits at some positions of a batch, to be read one stretch of the vocabulary at a time.

    Attributes:
        states: the final hidden states, a row a position. Without an `output_layer`, the batch's logits themselves.
        rows: without an `output_layer`, the indices that pick the positions out of `states`.
    """

    spec: ModelSpec
    states: Any
    output_layer: Any = None
    rows: tuple[Any, ...] = ()

    @property
    def width(self) -> int:
        """The size of the model's vocabulary."""
        return int(self.states.shape[-1] if self.output_layer is None else len(self.output_layer.weight))

    @property
    def step(self) -> int:
        """How many tokens of the vocabulary make one block."""
        positions = len(self.rows[0] if self.output_layer is None else self.states)
        return max(1, (_LOGITS_AT_ONCE if self.states.is_cpu else _LOGITS_AT_ONCE_ON_A_DEVICE) // positions)

    def block(self, first: int, count: int) -> Any:
        """Return a copy of the logits of so many tokens, from the id `first` on, in float32 or wider."""
        torch, layer, tokens = require("torch", "text"), self.output_layer, slice(first, first + count)
        if layer is None:
            made = self.states[..., tokens][self.rows]
        else:
            with arithmetic.applied(self.spec):
                bias = None if layer.bias is None else layer.bias[tokens]
                made = torch.nn.functional.linear(self.states, layer.weight[tokens], bias)
        return made.to(torch.promote_types(made.dtype, torch.float32))

    def at(self, positions: slice) -> Logits:
        """Return the logits at some of these positions."""
        if self.output_layer is None:
            return replace(self, rows=tuple(axis[positions] for axis in self.rows))
        return replace(self, states=self.states[positions])


def logits_at(model: Model, arrays: Arrays, positions: Array) -> Logits:
    """Run a batch, and return the logits at the positions that this mask marks."""
    torch = require("torch", "text")
    split, (rows, width) = model.split(), positions.shape
    needed = width - int(positions.any(axis=0).argmax())  # Context needs no logits, which are much of the work.
    output = split.body(arrays) if split else torch.as_tensor(model.forward(**arrays, logits_to_keep=needed)["logits"])
    if output.ndim != 3 or output.shape[:2] not in ((rows, width), (rows, needed)):
        raise wrong_shape(model, output, f"({rows}, {width}, vocabulary)")
    marked = tuple(upload(axis, output.device) for axis in positions[:, -output.shape[1] :].nonzero())
    if split is None:
        return Logits(model.info.spec, output, rows=marked)
    return Logits(model.info.spec, output[marked], split.output_layer)


def logits_of(model: Model, arrays: Arrays, scored: Array) -> Logits:
    """Run a batch, and return the logits that predict the `scored` tokens. Position t predicts token t + 1."""
    return logits_at(model, arrays, np.roll(scored, -1, axis=1))


def continued(prompt: list[int], tokens: list[int]) -> tuple[Arrays, Array]:
    """Return a prompt and the tokens that follow it as a batch of one, and the mask that scores those tokens."""
    ids = np.array([prompt + tokens])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}, np.arange(ids.shape[1])[None] >= len(prompt)


class RunningLosses:
    """The loss of each target, gathered from one block of logits after another.

    `rows` has the row of the logits that predicts each target. By default, each row has one. `device` is that of the
    logits. Only `result` waits for a GPU.
    """

    def __init__(self, targets: Array, device: Any, rows: Array | None = None) -> None:
        self._targets = upload(targets, device)
        self._rows = upload(np.arange(len(targets)) if rows is None else rows, device)
        self._wide = float64_device(device)
        self._chosen: Any = math.nan
        self._total: Any = None

    def add(self, first: int, block: Any) -> None:
        """Take the logits of the tokens from the id `first` on. They are overwritten."""
        torch = require("torch", "text")
        columns = self._targets - first
        inside = (columns >= 0) & (columns < block.shape[1])
        self._chosen = torch.where(inside, block[self._rows, columns * inside], self._chosen)
        top = block.amax(dim=1).clamp_(min=torch.finfo(block.dtype).min)  # a whole block may be minus infinity
        sums = block.sub_(top[:, None]).exp_().sum(dim=1)
        # Logits can be a hundred times the loss, so they are taken from each other in float64.
        part = top.to(self._wide).double() + sums.to(self._wide).double().log()
        self._total = part if self._total is None else torch.logaddexp(self._total, part)

    def result(self) -> Array:
        """Return the losses, once the whole vocabulary has been added."""
        return to_numpy(self._total[self._rows.to(self._wide)] - self._chosen.to(self._wide))


def token_losses(logits: Logits, targets: Array, rows: Array | None = None) -> Array:
    """Return the loss of each position's target, or of any number of targets, given the row that predicts each."""
    with require("torch", "text").inference_mode():
        losses = RunningLosses(targets, logits.states.device, rows)
        for first in range(0, logits.width, logits.step):
            losses.add(first, logits.block(first, logits.step))
        return losses.result()


def sum_by_sequence(values: Array, scored: Array) -> Array:
    """Return the sum for each sequence of a batch, given a value for each token that the mask `scored` marks."""
    return np.array([row.sum() for row in np.split(values, scored.sum(axis=1).cumsum()[:-1])])


def ask_server(model: Model, arrays: Arrays, scored: Array) -> TopTokens:
    """Return a server's predictions of the `scored` tokens, which in each sequence are the last before its padding."""
    firsts = scored.argmax(axis=1)
    sequences = [ids[:end] for ids, end in zip(arrays["input_ids"], firsts + scored.sum(axis=1), strict=True)]
    return model.top_tokens(sequences, firsts.tolist())


def summed_losses(model: Model, arrays: Arrays, scored: Array) -> Array:
    """Return the loss of each sequence, summed over the tokens that the mask `scored` marks."""
    if model.info.is_server:
        return sum_by_sequence(-ask_server(model, arrays, scored).of_targets, scored)
    return sum_by_sequence(token_losses(logits_of(model, arrays, scored), arrays["input_ids"][scored]), scored)
