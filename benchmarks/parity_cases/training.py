"""Operators of training, with their backward passes: chunked losses, rotary embeddings, norms and compiled chains."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np
import torch
from scipy import special
from torch.nn import functional

from .operators import Operator, row_sum, tiled_product, with_gradients


def chunked_log_total(m, logits, chunk):
    """Return each row's logsumexp. The other form takes the vocabulary a chunk at a time."""
    top, total, chunk = np.full_like(logits[:, :1], -1e30), 0, chunk if m.other_form else logits.shape[1]
    for start in range(0, logits.shape[1], chunk):
        block = logits[:, start : start + chunk]
        if m.bug == "last chunk dropped" and start + chunk >= logits.shape[1]:
            break
        earlier, top = top, np.maximum(top, block.max(1, keepdims=True))
        total = total * (1 if m.bug == "no rescaling" else np.exp(earlier - top)) + row_sum(m, np.exp(block - top))
    return top, np.log(total)


def targets(rows, classes):
    return np.arange(rows) * 37 % classes


def chunked_cross_entropy(m, logits, upstream):
    top, log_total = chunked_log_total(m, logits * m.constant(1, 1.02), 96)
    chosen = np.arange(logits.shape[1]) == targets(*logits.shape)[:, None]
    log_shares = (logits * m.constant(1, 1.02) - top) - log_total
    return -log_shares[chosen], (np.exp(log_shares) - chosen) * upstream[:, None]


def torch_cross_entropy(logits, upstream):
    target = torch.from_numpy(targets(*logits.shape))
    return with_gradients(lambda x: functional.cross_entropy(x, target, reduction="none"))(upstream, logits)


def cross_entropy_with_z_loss(m, logits, upstream):
    """The loss with a penalty on the square of each row's logsumexp."""
    top, log_total = chunked_log_total(m, logits, 64)
    chosen, penalty = np.arange(logits.shape[1]) == targets(*logits.shape)[:, None], m.constant(0.01, 0.011)
    log_shares, z = (logits - top) - log_total, top + log_total
    gradient = (np.exp(log_shares) * (1 + 2 * penalty * z) - chosen) * upstream[:, None]
    return penalty * z[:, 0] ** 2 - log_shares[chosen], gradient


def torch_cross_entropy_with_z_loss(logits, upstream):
    target = torch.from_numpy(targets(*logits.shape))

    def loss(logits):
        wide = logits.to(torch.promote_types(logits.dtype, torch.float32))
        plain = functional.cross_entropy(wide, target, reduction="none")
        return (plain + 0.01 * wide.logsumexp(-1).square()).to(logits.dtype)

    return with_gradients(loss)(upstream, logits)


def linear_cross_entropy(m, hidden, weight, upstream):
    """The output layer and a smoothed loss in one, with every fifth target ignored."""
    spill = m.spill if m.other_form else lambda values: values
    weight = weight / 8
    logits, classes = spill(tiled_product(m, hidden, weight.T)), len(weight)
    top, log_total = chunked_log_total(m, logits, 128)
    smoothing = m.constant(0.1, 0.11)
    wanted = (np.arange(classes) == targets(len(hidden), classes)[:, None]) * (1 - smoothing) + smoothing / classes
    kept = (np.arange(len(hidden))[:, None] % 5 > 0) | (m.bug == "ignored rows counted")
    log_shares, wanted = (logits - top) - log_total, wanted.astype(m.wide)
    of_logits = spill((np.exp(log_shares) - wanted) * kept * upstream[:, None])
    loss = (-row_sum(m, wanted * log_shares) * kept)[:, 0]
    return loss, tiled_product(m, of_logits, weight), tiled_product(m, of_logits.T, hidden) / 8


def torch_linear_cross_entropy(hidden, weight, upstream):
    target = torch.from_numpy(targets(len(hidden), len(weight)))
    target[::5] = -100

    def loss(hidden, weight):  # as transformers does, the logits are widened for the loss
        logits = functional.linear(hidden, weight / 8).to(torch.promote_types(hidden.dtype, torch.float32))
        return functional.cross_entropy(logits, target, reduction="none", label_smoothing=0.1).to(hidden.dtype)

    return with_gradients(loss)(upstream, hidden, weight)


def rotary(pairs, base, first_position):
    """Return rotary embedding and its backward pass. `pairs(size)` gives the two slices of a head that turn."""

    def forward(x):
        left, right = pairs(x.shape[-1])
        wide, count = torch.promote_types(x.dtype, torch.float32), x[..., left].shape[-1]
        rates = 1 / base ** (torch.arange(count, dtype=wide) / count)
        angles = torch.outer(first_position + torch.arange(x.shape[1], dtype=wide), rates)
        cosine, sine, turned = angles.cos().to(x.dtype), angles.sin().to(x.dtype), x.clone()
        turned[..., left] = x[..., left] * cosine - x[..., right] * sine
        turned[..., right] = x[..., right] * cosine + x[..., left] * sine
        return turned

    def compute(m, x, upstream):
        left, right = pairs(x.shape[-1])
        count = x[..., left].shape[-1]
        rates = 1 / m.constant(base, 1.01 * base) ** (np.arange(count, dtype=m.wide) / count)
        positions = first_position + np.arange(x.shape[1], dtype=m.wide) + (m.bug == "position off by one")
        angles = np.outer(positions, rates)
        angles = m.spill(angles) if m.bug == "angles in the dtype" else angles
        cosine, sine = (m.spill(table) if m.other_form else table for table in (np.cos(angles), np.sin(angles)))

        def turn(values, sine):
            turned = values.copy()
            turned[..., left] = values[..., left] * cosine - values[..., right] * sine
            turned[..., right] = values[..., right] * cosine + values[..., left] * sine
            return turned

        return turn(x, sine), turn(upstream, sine if m.bug == "backward turns forward" else -sine)

    return functools.partial(
        Operator,
        lambda x, upstream: with_gradients(forward)(upstream, x),
        compute,
        lambda *size: [size],
        sums=False,
        outputs=("output", "gradient"),
        bugs=("position off by one", "angles in the dtype", "backward turns forward"),
    )


def norm_backward(m, x, weight, upstream, *, centred):
    """Return the gradients of the input and the weight of a layer norm, or of an RMS norm if not `centred`."""
    width = x.shape[1]
    x = x - row_sum(m, x) / width if centred else x
    inverse = (row_sum(m, x * x) / width + m.constant(1e-5, 1e-3)) ** -0.5
    normal, scaled = x * inverse, upstream * weight
    along = row_sum(m, scaled * normal) / (width - (m.bug == "divisor off by one"))
    mean = row_sum(m, scaled) / width if centred and m.bug != "no mean term" else 0
    if m.other_form:
        return inverse * scaled - x * (inverse * inverse * along) - inverse * mean, m.sum(upstream * x * inverse)
    return inverse * (scaled - normal * along - mean), m.sum(upstream * normal)


def torch_norm_backward(norm):
    def run(x, weight, upstream):
        return with_gradients(lambda x, weight: norm(x, weight.shape, weight, eps=1e-5))(upstream, x, weight)[1:]

    return run


def norm(function, *, centred, **options):
    return Operator(
        torch_norm_backward(function),
        functools.partial(norm_backward, centred=centred),
        lambda rows, width: [(width,), (rows, width)],
        outputs=("input's gradient", "weight's gradient"),
        bugs=("divisor off by one", "no mean term") if centred else ("divisor off by one",),
        **options,
    )


def offset_norm(sizes):
    """Return the backward pass of Gemma's RMS norm, which multiplies by one plus its weight, in float32."""

    def forward(x, shape, weight, eps):
        wide = torch.promote_types(x.dtype, torch.float32)
        return functional.rms_norm(x.to(wide), shape, 1 + weight.to(wide), eps).to(x.dtype)

    plain = norm(forward, centred=False, sizes=sizes)
    return dataclasses.replace(plain, compute=lambda m, x, weight, upstream: plain.compute(m, x, 1 + weight, upstream))


def gated_norm(m, x, gate, weight):
    gated = x * gate * special.expit(gate * m.constant(1, 1.02))
    gated = m.spill(gated) if m.other_form else gated
    return gated / np.sqrt(row_sum(m, gated * gated) / x.shape[1] + 1e-6) * weight


def torch_gated_norm(x, gate, weight):
    gated = (x * functional.silu(gate)).to(torch.promote_types(x.dtype, torch.float32))
    return (gated * (gated.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype) * weight


def capped_softmax(m, x, residual, bias):
    scores = 8 * np.tanh((m.spill(x + residual) if m.other_form else x + residual) / m.constant(8, 8.2)) + bias
    weights = np.exp(scores - scores.max(1, keepdims=True))
    return weights / row_sum(m, weights)


def torch_capped_softmax(x, residual, bias):
    return (8 * torch.tanh((x + residual) / 8) + bias).softmax(-1)


def unit_gelu(m, x, residual, bias):
    inner = m.spill(x + bias) if m.other_form else x + bias
    summed = inner * special.ndtr(inner * m.constant(1, 1.02)) + residual
    return summed / np.sqrt(row_sum(m, summed * summed))


def torch_unit_gelu(x, residual, bias):
    return functional.normalize(functional.gelu(x + bias) + residual, dim=-1)


def compiled(reference, compute, sizes):
    """Return a chain that torch runs step by step, with torch.compile's fusion of it as a sound variant."""
    fused = functools.cache(lambda: torch.compile(reference, dynamic=True))
    kernels = {"torch.compile": lambda *inputs: fused()(*inputs)}
    return Operator(reference, compute, lambda rows, width: [(rows, width), (width,)], sizes=sizes, kernels=kernels)
