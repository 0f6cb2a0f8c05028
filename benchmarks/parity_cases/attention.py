"""Attention with its backward pass. Tensors are (heads, positions, head size).

The NumPy form keeps everything in float32. Its other form is FlashAttention's: tiles of keys with an online softmax,
and the weights, the output and the scores' gradient all stored in the dtype before they are used again.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from .operators import Operator, row_sum, tiled_product, with_gradients


def causal(query, key, length):
    return key <= query


def left_padded(query, key, length):
    """Causal, after padding. The padding's own queries see no key at all."""
    return (key <= query) & (key >= length // 5)


def everything(query, key, length):
    return query + key < 2 * length - 3


def window_in_documents(query, key, length):
    """A sliding window over packed documents, and then padding that sees no key."""
    same_document = query // (length // 3) == key // (length // 3)
    return same_document & (key <= query) & (key > query - 24) & (query < length - 4)


def causal_in_chunks(query, key, length):
    """Causal within chunks of 20 positions, and every query also sees the first two keys."""
    return (key <= query) & ((query // 20 == key // 20) | (key < 2))


@dataclass(frozen=True)
class Attention:
    visible: Callable
    """Whether a query sees a key, from their positions and the length."""
    group: int = 1
    """How many heads of queries share one of keys and values."""
    tile: int = 16
    alibi: bool = False
    positions_first: bool = False
    """Whether the results are laid out as (positions, heads, head size)."""
    scaled_input: int = 1
    """Which of upstream gradient, queries, keys and values takes the trial's scale."""

    def operator(self, sizes, baseline="plain"):
        """Return the operator, with one of torch's forms as its reference and the other as a sound variant."""
        forms = {"plain": self._in_torch(self._plain), "SDPA": self._in_torch(self._sdpa)}
        bugs = ("mask off by one", "wrong first row", "no rescaling", "no row term in the first tile")
        return Operator(
            forms[baseline],
            self._compute,
            lambda heads, *rest: [(heads, *rest), *[(heads // self.group, *rest)] * 2],
            sizes=sizes,
            outputs=("output", "query's gradient", "key's gradient", "value's gradient"),
            # Plain attention rounds after each step, so it is no sound variant of a fused baseline.
            kernels={"SDPA": forms["SDPA"]} if baseline == "plain" else {},
            bugs=(*bugs, "wrong head") if self.group > 1 else bugs,
        )

    def _ordered(self, first, second, key, value):
        return (second, first, key, value) if self.scaled_input else (first, second, key, value)

    def _laid_out(self, results):
        return tuple(each.swapaxes(0, 1) if self.positions_first else each for each in results)

    def _bias(self, heads, length, shift=0):
        query, key = np.ogrid[:length, :length]
        slopes = 2.0 ** -np.arange(1, heads + 1)[:, None, None] if self.alibi else np.zeros((1, 1, 1))
        return np.where(self.visible(query, key - shift, length), slopes * (key - query), -np.inf)

    def _in_torch(self, forward):
        return lambda *inputs: self._laid_out(with_gradients(forward)(*self._ordered(*inputs)))

    def _plain(self, query, key, value):
        key, value = (each.repeat_interleave(self.group, 0) for each in (key, value))
        bias = torch.from_numpy(self._bias(*query.shape[:2])).to(query.dtype)
        blind = bias.isinf().all(-1, keepdim=True)
        scores = query @ key.mT * query.shape[-1] ** -0.5 + bias.masked_fill(blind, 0)
        return scores.softmax(-1).masked_fill(blind, 0) @ value

    def _sdpa(self, query, key, value):
        bias = torch.from_numpy(self._bias(*query.shape[:2])).to(query.dtype)
        mask = {"is_causal": True} if self.visible is causal and not self.alibi else {"attn_mask": bias[None]}
        return functional.scaled_dot_product_attention(query[None], key[None], value[None], enable_gqa=True, **mask)[0]

    def _compute(self, m, *inputs):
        upstream, query, key, value = self._ordered(*inputs)
        heads, length, size = query.shape
        shared = (np.arange(heads) + (m.bug == "wrong head")) % heads // self.group
        key, value, scale = key[shared], value[shared], size**-0.5 * m.constant(1, 1.02)
        bias = self._bias(heads, length, shift=int(m.bug == "mask off by one")).astype(m.wide)
        if m.bug == "wrong first row":  # the first query that sees any key is given the next one's mask
            first = np.isfinite(bias[0]).any(-1).argmax()
            bias[:, first] = bias[:, first + 1]
        scores = tiled_product(m, query, key.mT) * scale + bias
        spill = m.spill if m.other_form else lambda values: values
        output, top, total = self._online(m, scores, value, spill, self.tile if m.other_form else length)
        weights = np.exp(scores - top) / total
        of_weights = tiled_product(m, upstream, value.mT)
        row_term = row_sum(m, upstream * spill(output) if m.other_form else weights * of_weights)
        if m.bug == "no row term in the first tile":
            row_term[:, : self.tile] = 0
        of_scores = spill(weights * (of_weights - row_term))
        of_key, of_value = tiled_product(m, of_scores.mT, query) * scale, tiled_product(m, spill(weights).mT, upstream)
        of_key, of_value = (each.reshape(-1, self.group, length, size).sum(1) for each in (of_key, of_value))
        return self._laid_out((output, tiled_product(m, of_scores, key) * scale, of_key, of_value))

    def _online(self, m, scores, value, spill, tile):
        """Return the output, with each row's largest score and the sum of its weights."""
        top, total, output = np.full_like(scores[..., :1], -1e30), 0, 0
        for start in range(0, scores.shape[-1], tile):
            block = scores[..., start : start + tile]
            earlier, top = top, np.maximum(top, block.max(-1, keepdims=True))
            weights, shrink = np.exp(block - top), np.exp(earlier - top)
            total = total * shrink + row_sum(m, weights)
            output = output * (1 if m.bug == "no rescaling" else shrink)
            output = output + tiled_product(m, spill(weights), value[:, start : start + tile], tile=4)
        total = np.where(total > 0, total, 1)
        return output / total, top, total
