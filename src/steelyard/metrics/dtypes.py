"""Small dtypes for the columns that statistics keep."""

from __future__ import annotations

import numpy as np

from steelyard.arrays import Array


def narrow(values: Array) -> Array:
    """Return integers in the smallest signed dtype that holds them."""
    low, high = int(values.min(initial=0)), int(values.max(initial=0))
    return values.astype(np.min_scalar_type(min(low, -high - 1)) if high < 2**63 else values.dtype)
