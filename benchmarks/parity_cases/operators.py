"""What an operator is, and the basic ones.

Each has torch's own kernel as its reference, and a NumPy form that runs on any `Machine`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special
from torch.nn import functional

from steelyard.parity import Quantization


@dataclass(frozen=True)
class Operator:
    reference: Callable
    compute: Callable
    others: Callable = lambda rows, width: ()
    """The shapes of the inputs after the first, whose shape is one of `sizes`."""
    sums: bool = True
    splits: bool = False
    sizes: tuple = ((1, 256), (8, 64), (64, 256), (12, 4096))
    outputs: tuple[str, ...] = ("output",)
    """An operator with several outputs returns a tuple, and each output is a trial."""
    kernels: Mapping[str, Callable] = field(default_factory=dict)
    """Real torch kernels that are sound variants of the reference."""
    bugs: tuple[str, ...] = ()
    """Faults of this operator alone. `compute` finds the one to commit in `Machine.bug`."""
    quantization: Quantization | None = None
    """If given, the operator is a quantised `linear`, whose golden is the product of the operands as they came."""


def with_gradients(function):
    """Return a function of the upstream gradient and the inputs, which gives the output and each input's gradient."""

    def run(upstream, *inputs):
        inputs = [tensor.detach().requires_grad_() for tensor in inputs]
        output = function(*inputs)
        return output.detach(), *torch.autograd.grad(output, inputs, upstream)

    return run


def tiled_product(m, a, b, tile=8):
    """Multiply stacks of matrices as a matrix unit does: the machine adds up the products of `tile` terms each."""
    starts = range(0, a.shape[-1], tile)
    return m.sum(np.stack([a[..., start : start + tile] @ b[..., start : start + tile, :] for start in starts]))


def product(m, a, b):
    return m.sum(a.T[:, :, None] * b[:, None, :])


def row_sum(m, x):
    return m.sum(np.moveaxis(x, -1, 0))[..., None]


def matmul(m, a, b):
    return (a @ b if m.other_form else product(m, a, b)) * m.constant(1, 1.01)


def mean(m, x):
    count = m.constant(x.shape[1], x.shape[1] - 1)
    return m.sum(x.T * (1 / count)) if m.other_form else m.sum(x.T) / count


def softmax(m, x):
    shifted = x - x.max(1, keepdims=True)
    if m.other_form or m.wrong_constant:
        weights = np.exp2(shifted * m.constant(math.log2(math.e), 1.44))
        return weights * (1 / row_sum(m, weights))
    return np.exp(shifted) / row_sum(m, np.exp(shifted))


def gelu(m, x):
    scaled = x * m.constant(math.sqrt(0.5), 0.7)
    return x * m.spill(special.erfc(-scaled) / 2) if m.other_form else x * (1 + special.erf(scaled)) / 2


def rms_norm(m, x, weight):
    square = row_sum(m, x * x) / x.shape[1] + m.constant(1e-6, 1e-5)
    # The other form is that of Llama's code: the normalised values are stored before the weight is applied.
    return m.spill(x * (1 / np.sqrt(square))) * weight if m.other_form else x / np.sqrt(square) * weight


def blend(m, x, y):
    share = m.constant(0.3, 0.303)
    return m.spill((1 - share) * x) + share * y if m.other_form else x + share * (y - x)


def convolution(m, x, kernel):
    channels, taps = kernel.shape[1:]
    windows = sliding_window_view(x.reshape(len(x), channels, -1), taps, axis=2).transpose(0, 2, 1, 3)
    out = matmul(m, windows.reshape(-1, channels * taps), kernel.reshape(len(kernel), -1).T)
    return out.reshape(len(x), -1, len(kernel)).transpose(0, 2, 1)


def attention(m, query, key, value):
    query = query[:, : key.shape[1]]
    scores = product(m, query, key.T) * m.constant(key.shape[1] ** -0.5, (key.shape[1] + 1) ** -0.5)
    weights = np.exp(scores - scores.max(1, keepdims=True))
    if m.other_form:  # as FlashAttention: weights in the dtype, and one division at the end
        return product(m, m.spill(weights), value) / row_sum(m, weights)
    return product(m, weights / row_sum(m, weights), value)


def layer_norm(m, x, weight, bias):
    centre = row_sum(m, x) / x.shape[1]
    spread = np.sqrt(row_sum(m, (x - centre) ** 2) / m.constant(x.shape[1], x.shape[1] - 1) + 1e-5)
    if m.other_form:
        return x * (weight / spread) + (bias - centre * (weight / spread))
    return (x - centre) / spread * weight + bias


def log_softmax(m, x):
    top = x.max(1, keepdims=True)
    total = row_sum(m, np.exp(x - top))
    if m.other_form or m.wrong_constant:
        return (x - top) - np.log2(total) * m.constant(math.log(2), 0.69)
    return (x - top) - np.log(total)


def swiglu(m, x, up):
    steep = x * m.constant(1, 1.02)
    return x * up * special.expit(steep) if m.other_form else x / (1 + np.exp(-steep)) * up


def deviation(m, x):
    centred = x - row_sum(m, x) / x.shape[1]
    count = m.constant(x.shape[1] - 1, x.shape[1])
    return np.sqrt(m.sum(centred.T**2)) * count**-0.5 if m.other_form else np.sqrt(m.sum(centred.T**2) / count)


def rotary(m, x, angle):
    left, right = np.split(x, 2, axis=1)
    cosine, sine = np.cos(angle * m.constant(1, 1.01)), np.sin(angle * m.constant(1, 1.01))
    if m.other_form:
        turned = (left + 1j * right) * (cosine + 1j * sine)
        return np.concatenate([turned.real, turned.imag], axis=1)
    return np.concatenate([left * cosine - right * sine, right * cosine + left * sine], axis=1)


def torch_rotary(x, angle):
    left, right = x.chunk(2, 1)
    return torch.cat([left * angle.cos() - right * angle.sin(), right * angle.cos() + left * angle.sin()], 1)


BASIC = {
    "matmul": Operator(torch.matmul, matmul, lambda rows, width: [(width, rows)], splits=True),
    "mean": Operator(lambda x: x.mean(1), mean, splits=True),
    "softmax": Operator(lambda x: x.softmax(1), softmax),
    "gelu": Operator(functional.gelu, gelu, sums=False),
    "rms_norm": Operator(
        lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-6), rms_norm, lambda rows, width: [(width,)]
    ),
    "lerp": Operator(lambda x, y: torch.lerp(x, y, 0.3), blend, lambda rows, width: [(rows, width)], sums=False),
    "convolution": Operator(
        lambda x, kernel: functional.conv1d(x.reshape(len(x), kernel.shape[1], -1), kernel),
        convolution,
        lambda rows, width: [(4, width // 16, 5)],
        splits=True,
    ),
    "attention": Operator(
        lambda q, k, v: functional.scaled_dot_product_attention(q[None, None, :, :32], k[None, None], v[None, None])[
            0, 0
        ],
        attention,
        lambda rows, width: [(min(width, 512), 32)] * 2,
    ),
    "layer_norm": Operator(
        lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        layer_norm,
        lambda rows, width: [(width,)] * 2,
    ),
    "log_softmax": Operator(lambda x: x.log_softmax(1), log_softmax),
    "swiglu": Operator(lambda x, up: functional.silu(x) * up, swiglu, lambda rows, width: [(rows, width)], sums=False),
    "deviation": Operator(lambda x: x.std(1), deviation),
    "rotary": Operator(torch_rotary, rotary, lambda rows, width: [(rows, width // 2)], sums=False),
}
