"""Small sound results to spoil."""

import ml_dtypes
import numpy as np

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
POLICIES = ["default", "classic", "L0", "L1", "L2"]


def rounded(shape=(32, 64), dtype=np.float16, seed=0):
    """A candidate and a baseline, both the golden rounded once, and that golden."""
    golden = np.random.default_rng(seed).standard_normal(shape)
    return golden.astype(dtype), golden.astype(dtype), golden


def noisy(shape, dtype, seed=0, size=1.0):
    """Two runs with errors of their own, of about two roundoffs, and the golden."""
    random = np.random.default_rng(seed)
    golden = random.standard_normal(shape) * size
    noise = float(ml_dtypes.finfo(dtype).eps) * size
    return *((golden + noise * random.standard_normal(shape)).astype(dtype) for _ in range(2)), golden


def cancelling(shape, dtype, seed=0):
    """Two runs whose errors have one size in all rows, though every ninth row of the golden nearly cancels."""
    random = np.random.default_rng(seed)
    golden = random.standard_normal(shape)
    golden[1::9] *= 10 ** random.uniform(-4, -1, (len(golden[1::9]), 1))
    golden[0] = 0
    # A row's error is one rounding of a large term, times a vector: it may be small by chance on either side.
    errors = (random.uniform(-1, 1, (shape[0], 1)) * random.standard_normal(shape) for _ in range(2))
    return *((golden + float(ml_dtypes.finfo(dtype).eps) * error).astype(dtype) for error in errors), golden
