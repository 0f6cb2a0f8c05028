"""Quantising and dequantising in float64, in each of the ways that sound kernels do and that faulty ones do."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from steelyard.arrays import Array, dtype_named
from steelyard.parity.quantized.scheme import Quantization, Scales


@dataclass(frozen=True)
class Grid:
    """Values with the scale and the zero point of each. Integer codes are signed, which changes no result."""

    values: Array
    scale: Array
    zero: Array | float
    lowest: float
    highest: float
    float8: str | None

    @property
    def exact(self) -> Array:
        """The codes before they are rounded."""
        return self.values / self.scale + self.zero

    @property
    def spacing(self) -> Array | float:
        """The distance between the two codes around each value."""
        if self.float8 is None:
            return 1.0
        info = ml_dtypes.finfo(dtype_named(self.float8))
        binade = np.frexp(np.maximum(np.abs(self.exact), float(info.smallest_normal)))[1] - 1
        return np.asarray(np.ldexp(float(info.eps), binade))

    def codes(self, rounding: Callable[[Array], Array] = np.rint) -> Array:
        """Return the rounded codes, within the format's range."""
        spacing = self.spacing
        return np.clip(rounding(self.exact / spacing) * spacing, self.lowest, self.highest)

    def dequantize(self, codes: Array) -> Array:
        """Return the values that codes stand for."""
        return (codes - self.zero) * self.scale


@dataclass(frozen=True)
class Fault:
    """A mistake in quantising. `apply` returns the dequantised values that it gives."""

    cause: str
    """What the message says. `{}` stands for "weights" or "activations"."""
    apply: Callable[[Grid], Array]
    possible: Callable[[Quantization], bool] = lambda _: True


def _wrapped(grid: Grid) -> Array:
    count = grid.highest - grid.lowest + 1
    return grid.dequantize((np.rint(grid.exact) - grid.lowest) % count + grid.lowest)


def _truncated_before_the_zero_point(grid: Grid) -> Array:
    return grid.dequantize(np.clip(np.trunc(grid.values / grid.scale) + grid.zero, grid.lowest, grid.highest))


def _with_next_groups_scale(grid: Grid, direction: int) -> Array:
    first_row = grid.scale.reshape(-1, grid.scale.shape[-1])[0]
    group = int(np.argmax(first_row != first_row[0]))
    return np.asarray((grid.codes() - grid.zero) * np.roll(grid.scale, direction * group, axis=-1))


def _is_integer(scheme: Quantization) -> bool:
    return scheme.float8 is None


def _has_groups(scheme: Quantization) -> bool:
    return scheme.scales not in ("tensor", "row", None)


_TRUNCATION = "truncation: the {} are rounded toward zero, and not to the nearest code"
_FLOOR = "truncation: the {} are rounded down, and not to the nearest code"
_NEIGHBOUR = "a wrong scale: each group of the {} has the scale of the group beside it"
FAULTS = (
    Fault(_TRUNCATION, lambda grid: grid.dequantize(grid.codes(np.trunc))),
    Fault(_FLOOR, lambda grid: grid.dequantize(grid.codes(np.floor))),
    Fault(_TRUNCATION, _truncated_before_the_zero_point, lambda scheme: scheme.has_zero_point),
    # What the two do on average, which also fits a kernel whose scales are not quite those of any convention.
    Fault(_TRUNCATION, lambda grid: grid.dequantize(grid.exact - np.sign(grid.exact) * grid.spacing / 2)),
    Fault(_FLOOR, lambda grid: grid.dequantize(grid.exact - grid.spacing / 2)),
    Fault("overflow: the largest codes of the {} wrap around; clamp them before the cast", _wrapped, _is_integer),
    Fault(
        "overflow: the {} saturate, since their scale is half of what their range needs",
        lambda grid: grid.dequantize(np.clip(grid.codes(), grid.lowest / 2, grid.highest / 2)),
    ),
    Fault(
        "a wrong zero point: that of the {} is not subtracted",
        lambda grid: (grid.codes() - grid.lowest) * grid.scale,
        _is_integer,
    ),
    Fault(
        "a wrong zero point: the middle of the range is taken for that of the {}",
        lambda grid: grid.codes() * grid.scale,
        lambda scheme: scheme.has_zero_point,
    ),
    Fault(_NEIGHBOUR, lambda grid: _with_next_groups_scale(grid, 1), _has_groups),
    Fault(_NEIGHBOUR, lambda grid: _with_next_groups_scale(grid, -1), _has_groups),
)


@dataclass(frozen=True)
class Quantizer:
    """One way of carrying out a scheme, on values whose last axis is the one that the product sums over.

    Attributes:
        convention: how the scale follows from the range. For symmetric int8, the largest size is divided by 127,
            127.5 or 128. With a zero point, the range includes zero and the zero point is whole, or neither. For
            float8, the scale is exact or a power of two.
        scale_dtype: the dtype in which the scale is stored.
        stored_first: whether the codes are computed from the stored scale, or from the exact one.
        transposed: whether the scales run along the wrong one of the last two axes.
    """

    scheme: Quantization
    convention: int = 0
    scale_dtype: str = "float32"
    stored_first: bool = True
    fault: Fault | None = None
    transposed: bool = False

    def __call__(self, values: Array) -> Array:
        """Return the values as they are after quantising and dequantising."""
        if self.transposed and values.ndim > 1:
            return dataclasses.replace(self, transposed=False)(values.swapaxes(-1, -2)).swapaxes(-1, -2)
        grid = self.grid(values)
        stored = grid.scale.astype(dtype_named(self.scale_dtype)).astype(np.float64)
        stored_grid = dataclasses.replace(grid, scale=np.where(np.isfinite(stored) & (stored > 0), stored, grid.scale))
        if self.fault:
            return self.fault.apply(stored_grid)
        return stored_grid.dequantize((stored_grid if self.stored_first else grid).codes())

    def grid(self, values: Array) -> Grid:
        """Return the values with their exact scales and zero points."""
        scheme = self.scheme
        least, greatest = (_over_blocks(extreme, values, scheme.scales) for extreme in (np.minimum, np.maximum))
        size = np.maximum(-least, greatest)
        if scheme.float8:
            highest = float(ml_dtypes.finfo(dtype_named(scheme.float8)).max)
            scale = np.ones_like(size) if scheme.scales is None else _usable(size / highest)
            scale = 2 ** np.ceil(np.log2(scale)) if self.convention else scale
            return Grid(values, scale, 0.0, -highest, highest, scheme.float8)
        half = 2.0 ** (int(scheme.format[-1]) - 1)
        if not scheme.has_zero_point:
            return Grid(values, _usable(size / (half - 1 + self.convention / 2)), 0.0, -half, half - 1, None)
        if self.convention == 0:
            least, greatest = np.minimum(least, 0), np.maximum(greatest, 0)
        scale = _usable((greatest - least) / (2 * half - 1))
        zero = -half - least / scale
        return Grid(values, scale, zero if self.convention else np.rint(zero), -half, half - 1, None)


def _conventions(scheme: Quantization) -> range:
    return range(2 if scheme.float8 or scheme.has_zero_point else 3)


def sound_quantizers(scheme: Quantization) -> list[Quantizer]:
    """Return every convention with every way of storing the scale."""
    storage = [("float32", True), *((dtype, first) for dtype in ("bfloat16", "float16") for first in (True, False))]
    return [Quantizer(scheme, convention, *stored) for convention in _conventions(scheme) for stored in storage]


def faulty_quantizers(scheme: Quantization, scale_dtypes: Sequence[str]) -> list[Quantizer]:
    """Return every convention with every fault that the scheme allows, and with scales that other values share."""
    ways = [Quantizer(scheme, fault=fault) for fault in FAULTS if fault.possible(scheme)]
    if scheme.scales not in ("tensor", None):
        others = {"one for the whole tensor": ("tensor", False), "theirs along the other axis": (scheme.scales, True)}
        if _has_groups(scheme):
            others["one for each row"] = ("row", False)
        for words, (scales, transposed) in others.items():
            cause = f"a wrong scale: the {{}} have {words}, which is not what the scheme says"
            fault = Fault(cause, lambda grid: grid.dequantize(grid.codes()))
            ways.append(Quantizer(dataclasses.replace(scheme, scales=scales), fault=fault, transposed=transposed))
    return [
        dataclasses.replace(way, convention=convention, scale_dtype=scale_dtype)
        for way, convention, scale_dtype in itertools.product(ways, _conventions(scheme), scale_dtypes)
    ]


def _usable(scale: Array) -> Array:
    """Return the scales, with a tiny one for a block that has no range."""
    return np.maximum(scale, 2.0**-126)


def _over_blocks(extreme: np.ufunc, values: Array, scales: Scales) -> Array:
    """Return the extreme of the values that share each one's scale, in a shape that broadcasts to theirs."""
    if scales is None or isinstance(scales, str):
        return np.asarray(extreme.reduce(values, axis=-1 if scales == "row" else None, keepdims=True))
    lengths = scales if isinstance(scales, tuple) else (scales,)
    for axis, length in zip(range(-1, -values.ndim - 1, -1), reversed(lengths), strict=False):
        places = np.arange(values.shape[axis])
        values = extreme.reduceat(values, places[::length], axis).take(places // length, axis)
    return values
