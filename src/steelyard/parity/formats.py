"""What the measures and the policies need to know about each float dtype."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from steelyard.arrays import dtype_named
from steelyard.errors import InputError, suggest

FLOAT8 = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
_FLOATS = ("float64", "float32", "float16", "bfloat16", *FLOAT8)
_PARTS = {"complex64": "float32", "complex128": "float64"}
_INTEGERS = ("bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
SAFETENSORS_DTYPES = {
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **dict(zip(("F8_E4M3", "F8_E5M2", "F8_E4M3FNUZ", "F8_E5M2FNUZ"), FLOAT8, strict=True)),
    **{"BF16": "bfloat16", "BOOL": "bool", "C64": "complex64"},
}
_SHORT = {"fp64": "float64", "fp32": "float32", "fp16": "float16", "half": "float16", "bf16": "bfloat16"}


@dataclass(frozen=True)
class FloatFormat:
    """A float format. A complex dtype has the format of its parts."""

    roundoff: float
    """The largest relative error of rounding to nearest: half the step above 1."""
    smallest_normal: float
    largest: float
    overflow: float
    """The size from which a value no longer rounds to a finite one."""
    saturates: bool
    """Whether casts commonly turn an overflow into the largest value."""
    wide: bool
    """Whether sums are accumulated in this format itself, so that their order shows in the result."""
    floor: float
    """Ascend's floor under the baseline's measures, and its bound of small values."""
    small_error: float
    """Ascend's bound on the error of a small value."""


@functools.cache
def format_of(dtype: str) -> FloatFormat | None:
    """Return the format of the dtype with this name, or None if it is neither float nor complex."""
    name = _PARTS.get(dtype, dtype)
    if name not in _FLOATS:
        return None
    info = ml_dtypes.finfo(dtype_named(name))
    roundoff, largest, wide = float(info.eps) / 2, float(info.max), info.bits >= 32
    return FloatFormat(
        roundoff=roundoff,
        smallest_normal=float(info.smallest_normal),
        largest=largest,
        overflow=largest + roundoff * 2.0 ** (info.maxexp - 1),
        saturates=name in FLOAT8,
        wide=wide,
        floor=2.0**-14 if wide else roundoff,
        small_error=2.0**-30 if wide else 2.0**-16,
    )


def parse_dtype(name: str) -> np.dtype[Any]:
    """Return the NumPy dtype for a name that a user typed, such as `bfloat16` or `bf16`."""
    full = _SHORT.get(name.lower(), name.lower())
    known = (*_FLOATS, *_PARTS, *_INTEGERS)
    if full not in known:
        raise InputError(f"unknown dtype {name!r}; {suggest(name, known)}")
    return dtype_named(full)
