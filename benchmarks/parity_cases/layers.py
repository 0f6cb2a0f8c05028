"""Common layers, losses and updates. Each has torch's own kernel as its reference."""

from __future__ import annotations

import numpy as np
import torch
from scipy import special
from torch.nn import functional

from .operators import Operator, product, row_sum


def linear_relu(m, x, weight, bias):
    out = product(m, x, weight.T) * m.constant(1, 1.01)
    return np.maximum((m.spill(out) if m.other_form else out) + bias, 0)


def group_norm(m, x):
    groups = x.reshape(len(x) * 2, -1)
    centred = groups - row_sum(m, groups) / groups.shape[1]
    variance = row_sum(m, centred**2) / groups.shape[1] + m.constant(1e-5, 1e-3)
    return (centred * variance**-0.5 if m.other_form else centred / np.sqrt(variance)).reshape(x.shape)


def cross_entropy(m, x):
    top = x.max(1, keepdims=True)
    log_total = np.log(row_sum(m, np.exp((x - top) * m.constant(1, 1.02))))
    return ((top - x[:, :1]) + log_total if m.other_form else (top + log_total) - x[:, :1])[:, 0]


def cosine_similarity(m, x, y):
    lengths = [np.sqrt(row_sum(m, side * side)) * m.constant(1, 1.005) for side in (x, y)]
    if m.other_form:
        return m.sum((x / lengths[0] * (y / lengths[1])).T)
    return (row_sum(m, x * y) / (lengths[0] * lengths[1]))[:, 0]


def softmax_backward(m, gradient, scores):
    weights = np.exp(scores)
    weights = weights / row_sum(m, weights)
    inner = row_sum(m, gradient * weights) * m.constant(1, 1.02)
    return weights * gradient - weights * inner if m.other_form else weights * (gradient - inner)


def torch_softmax_backward(gradient, scores):
    scores = scores.detach().requires_grad_()
    return torch.autograd.grad(scores.softmax(1), scores, gradient)[0]


def mish(m, x):
    steep = x * m.constant(1, 1.02)
    return x * np.tanh(-special.log_expit(-steep) if m.other_form else np.log1p(np.exp(np.minimum(steep, 40))))


def adam_step(m, moment, weight, root):
    rate, spread = m.constant(0.1, 0.101), np.abs(root) + 1
    return weight - (m.spill(moment / spread) * rate if m.other_form else rate * moment / spread)


def average_pool(m, x):
    windows, count = x.reshape(len(x), -1, 32).transpose(2, 0, 1), m.constant(32, 33)
    return m.sum(windows / count) if m.other_form else m.sum(windows) / count


def alike(count):
    return lambda rows, width: [(rows, width)] * count


LAYERS = {
    "linear_relu": Operator(
        lambda *inputs: functional.linear(*inputs).relu(),
        linear_relu,
        lambda rows, width: [(32, width), (32,)],
        splits=True,
    ),
    "group_norm": Operator(lambda x: functional.group_norm(x, 2), group_norm),
    "cross_entropy": Operator(
        lambda x: functional.cross_entropy(x, torch.zeros(len(x), dtype=torch.long), reduction="none"), cross_entropy
    ),
    "cosine_similarity": Operator(functional.cosine_similarity, cosine_similarity, alike(1)),
    "softmax_backward": Operator(torch_softmax_backward, softmax_backward, alike(1)),
    "mish": Operator(functional.mish, mish, sums=False),
    "adam_step": Operator(
        lambda moment, weight, root: weight.addcdiv(moment, root.abs() + 1, value=-0.1), adam_step, alike(2), sums=False
    ),
    "average_pool": Operator(lambda x: functional.avg_pool1d(x, 32), average_pool, splits=True),
}
