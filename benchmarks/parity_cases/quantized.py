"""Quantised linear layers: those of torch and torchao, others with their own conventions, and faulty ones."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn import functional

from steelyard.parity import Quantization

VALUES = ("normal", "after ReLU", "heavy tails")


def inputs(shape, dtype=torch.float32, values="normal", seed=0):
    """Activations, and a weight of shape (outputs, inputs) whose rows differ in size."""
    torch.manual_seed(seed)
    tokens, channels, width = shape
    x, w = torch.randn(tokens, width), torch.randn(channels, width) * (0.01 + 0.04 * torch.rand(channels, 1))
    if values == "heavy tails":
        x, w = (each * (0.5 * torch.randn_like(each)).exp() for each in (x, w))
    return (x.relu() if values == "after ReLU" else x).to(dtype), w.to(dtype)


def int8(x, w, top=127, rounding=torch.round, dequantize_by=None, accumulator=torch.int32, clamp=True, narrow=False):
    """int8 weights and activations with a scale for each row, through torch._int_mm."""

    def codes(values):
        values = values if narrow else values.float()
        scale = values.abs().amax(-1, keepdim=True) / top
        rounded = rounding(values / scale).int()
        return (rounded.clamp(-128, 127) if clamp else rounded).to(torch.int8), scale.float()

    (a, a_scale), (b, b_scale) = codes(x), codes(w)
    product = torch._int_mm(a, b.T).to(accumulator) * a_scale * b_scale.T
    return (product * top / (dequantize_by or top)).to(x.dtype)


def fp8(x, w, dtype=torch.float8_e4m3fn, by_row=False, cast=None, headroom=1.0, factor=1.0):
    """float8 weights and activations, through torch._scaled_mm."""

    def codes(values):
        size = values.float().abs().amax(-1, keepdim=True) if by_row else values.float().abs().max()
        scale = size / torch.finfo(dtype).max * headroom
        return (cast or torch.Tensor.to)(values.float() / scale, dtype), scale

    (a, a_scale), (b, b_scale) = codes(x), codes(w)
    return torch._scaled_mm(a, b.T, a_scale, (b_scale.T if by_row else b_scale) * factor, out_dtype=x.dtype)


def truncated(values, dtype):
    nearest = values.to(dtype)
    return (nearest.view(torch.uint8) - (nearest.float().abs() > values.abs()).byte()).view(dtype)


def int4(x, w, top=7, rounding=torch.round, group=32, shift=0, factor=1.0):
    """Symmetric int4 weights in groups, with scales stored in float16."""
    groups = w.float().unflatten(1, (-1, group))
    scale = groups.abs().amax(-1, keepdim=True) / top
    weights = rounding(groups / scale).clamp(-8, 7) * scale.half().roll(shift, 1) * factor
    return functional.linear(x, weights.flatten(1).to(x.dtype))


def ggml_q4_0(x, w):
    """The scale is the value of the largest size, with its sign, over -8."""
    groups = w.float().unflatten(1, (-1, 32))
    scale = groups.gather(-1, groups.abs().argmax(-1, keepdim=True)) / -8
    weights = ((groups / scale + 8.5).floor().clamp(max=15) - 8) * scale.half()
    return functional.linear(x, weights.flatten(1).to(x.dtype))


def uint4(x, w, rounding=torch.round, zero_used=lambda zero: zero):
    """Unsigned int4 weights in groups of 32, with a whole zero point."""
    groups = w.float().unflatten(1, (-1, 32))
    least, greatest = groups.aminmax(dim=-1, keepdim=True)
    scale = (greatest - least) / 15
    zero = (-least / scale).round()
    weights = (rounding(groups / scale + zero).clamp(0, 15) - zero_used(zero)) * scale
    return functional.linear(x, weights.flatten(1).to(x.dtype))


def _layer(w):
    layer = torch.nn.Linear(w.shape[1], w.shape[0], bias=False)
    layer.weight = torch.nn.Parameter(w, requires_grad=False)
    return torch.nn.Sequential(layer)


def torch_ao(x, w):
    return torch.ao.quantization.quantize_dynamic(_layer(w), {torch.nn.Linear})(x)


def torchao(config):
    def linear(x, w):
        from torchao import quantization

        quantization.quantize_(layer := _layer(w), config(quantization))
        return layer(x)

    return linear


@dataclass(frozen=True)
class Kernel:
    name: str
    scheme: Quantization
    function: Callable
    cause: str | None = None
    """The words that the message should have. None for a sound kernel."""
    dtypes: tuple = (torch.float32, torch.bfloat16)


def _half_away(values):
    return (values + 0.5 * values.sign()).trunc()


W8 = Quantization("int8", scales="row")
W8A8 = Quantization("int8", scales="row", activations="row")
W4 = Quantization("int4", scales=32)
U4 = Quantization("uint4", scales=32)
E4M3 = Quantization("e4m3", scales="tensor", activations="tensor")
E5M2 = Quantization("e5m2", scales="tensor", activations="tensor")
_with = functools.partial

SOUND = [
    Kernel("_int_mm", W8A8, int8),
    Kernel("_int_mm, 127.5", W8A8, _with(int8, top=127.5)),
    Kernel("_int_mm, 128, ties away from zero", W8A8, _with(int8, top=128, rounding=_half_away)),
    Kernel("_int_mm, 126, quantised in the inputs' dtype", W8A8, _with(int8, top=126, narrow=True)),
    Kernel("_scaled_mm, e4m3", E4M3, fp8),
    Kernel("_scaled_mm, e4m3 with headroom", E4M3, _with(fp8, headroom=1.3)),
    Kernel("_scaled_mm, e5m2", E5M2, _with(fp8, dtype=torch.float8_e5m2)),
    Kernel("_scaled_mm by row", Quantization("e4m3", scales="row", activations="row"), _with(fp8, by_row=True)),
    Kernel("int4", W4, int4),
    Kernel("Q4_0", W4, ggml_q4_0),
    Kernel("uint4", U4, uint4),
    # On x86, torch.ao keeps activations to 7 bits, so that sums of pairs fit in 16.
    Kernel(
        "torch.ao",
        Quantization("int8", scales="tensor", activations=Quantization("uint7", scales="tensor")),
        torch_ao,
        dtypes=(torch.float32,),
    ),
]
TORCHAO = [
    Kernel("torchao int8 weights", W8, torchao(lambda q: q.Int8WeightOnlyConfig(set_inductor_config=False))),
    Kernel("torchao int8", W8A8, torchao(lambda q: q.Int8DynamicActivationInt8WeightConfig(set_inductor_config=False))),
    Kernel("torchao int4 weights", W4, torchao(lambda q: q.IntxWeightOnlyConfig(torch.int4, q.PerGroup(32)))),
    Kernel(
        "torchao int4 weights with zero points",
        U4,
        torchao(lambda q: q.IntxWeightOnlyConfig(torch.int4, q.PerGroup(32), q.MappingType.ASYMMETRIC)),
    ),
    Kernel(
        "torchao int4 weights, int8 activations",
        Quantization("int4", scales=32, activations=Quantization("int8", scales="row", symmetric=False)),
        torchao(lambda q: q.Int8DynamicActivationIntxWeightConfig(torch.int4, q.PerGroup(32))),
    ),
    Kernel(
        "torchao e4m3 weights",
        Quantization("e4m3", scales="row"),
        torchao(lambda q: q.Float8WeightOnlyConfig(set_inductor_config=False)),
    ),
]
FAULTY = [
    Kernel("int8 truncated", W8A8, _with(int8, rounding=torch.trunc), "truncation"),
    Kernel("int4 truncated", W4, _with(int4, rounding=torch.trunc), "truncation"),
    Kernel("uint4 truncated", U4, _with(uint4, rounding=torch.trunc), "truncation"),
    Kernel("e4m3 truncated", E4M3, _with(fp8, cast=truncated), "truncation"),
    Kernel("int8 by 127 and back by 128", W8A8, _with(int8, dequantize_by=128), "wrong scale"),
    Kernel("int4 by 7 and back by 7.5", W4, _with(int4, factor=7 / 7.5), "wrong scale"),
    Kernel("int4 with the next group's scale", W4, _with(int4, shift=1), "wrong scale"),
    Kernel("int4 with a scale for each row", W4, lambda x, w: int4(x, w, group=w.shape[1]), "wrong scale"),
    Kernel("e4m3 2% too large", E4M3, _with(fp8, factor=1.02), "wrong scale"),
    Kernel("e4m3 by 240 and back by 448", E4M3, _with(fp8, factor=240 / 448), "wrong scale"),
    Kernel("uint4 zero point off by one", U4, _with(uint4, zero_used=lambda zero: zero - 1), "wrong zero point"),
    Kernel("uint4 zero point left out", U4, _with(uint4, zero_used=torch.zeros_like), "wrong zero point"),
    Kernel("uint4 zero point always 8", U4, _with(uint4, zero_used=lambda zero: 8), "wrong zero point"),
    Kernel("int8 without a clamp", W8A8, _with(int8, top=128, clamp=False), "overflow"),
    Kernel("int8 summed in 16 bits", W8A8, _with(int8, accumulator=torch.int16), "overflow"),
    Kernel("e5m2 past its range", E5M2, _with(fp8, dtype=torch.float8_e5m2, headroom=0.5), "overflow"),
]
KERNELS = [*SOUND, *TORCHAO, *FAULTY]
