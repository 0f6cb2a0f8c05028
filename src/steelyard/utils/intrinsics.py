"""Machine operations for use inside kernels, in plain Python. `compiling` has the instructions that numba lacks."""

from __future__ import annotations

from typing import Any

import numpy as np

from steelyard.utils.jit import subroutine


def high_product(a: Any, b: Any) -> Any:
    """Return the upper 64 bits of the product of two uint64."""
    return np.uint64(int(a) * int(b) >> 64)


def multiply_add(a: float, b: float, c: float) -> float:
    """Return a * b + c, rounded once."""
    try:
        (a_above, a_below), (b_above, b_below), (c_above, c_below) = (x.as_integer_ratio() for x in (a, b, c))
        return (a_above * b_above * c_below + c_above * a_below * b_below) / (a_below * b_below * c_below)
    except (OverflowError, ValueError):  # an infinity or NaN goes in or comes out
        return a * b + c


@subroutine
def bits_of(value: Any) -> Any:
    """Return a float64's bits, as uint64."""
    return np.float64(value).view(np.uint64)


@subroutine
def float_of(bits: Any) -> Any:
    """Return the float64 with these bits."""
    return np.uint64(bits).view(np.float64)
