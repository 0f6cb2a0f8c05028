"""Ways to carry out an operator's arithmetic: sound ones, and ones with a fault.

An operator is written once, in NumPy, against a `Machine`. Sums run over the first axis.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import ml_dtypes
import numpy as np

DTYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16, "float32": np.float32}
# Significant bits of the next format down: bfloat16, float8 e4m3 and TF32.
LOWER_BITS = {"float16": 8, "bfloat16": 4, "float32": 11}


def in_order(terms):
    return np.cumsum(terms, axis=0)[-1] if terms[0].size < 16 else np.add.reduce(np.ascontiguousarray(terms), axis=0)


def pairwise(terms):
    while len(terms) > 1:
        half = len(terms) // 2
        terms = np.concatenate([terms[:half] + terms[half : 2 * half], terms[2 * half :]])
    return terms[0]


def blocks(terms, size):
    return np.stack([in_order(terms[start : start + size]) for start in range(0, len(terms), size)])


def keep_bits(values, bits):
    """Round to so many significant bits, with no limit on the exponent."""
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.rint(fraction * 2**bits), exponent - bits).astype(values.dtype)


def truncate(values, dtype):
    """Round toward zero."""
    nearest = np.array(values).astype(dtype)
    nearest.view(f"u{nearest.itemsize}")[np.abs(nearest.astype(np.float64)) > np.abs(values)] -= 1
    return nearest


def as_tuple(outputs):
    return outputs if isinstance(outputs, tuple) else (outputs,)


@dataclass(frozen=True)
class Machine:
    dtype: type
    load: Callable = lambda values: values
    sum: Callable = pairwise
    store: Callable | None = None
    wide: type = np.float32
    other_form: bool = False
    wrong_constant: bool = False
    bug: str = ""

    def run(self, operator, inputs):
        """Return the operator's outputs, each stored in the dtype."""
        outputs = as_tuple(operator.compute(self, *(self.load(array.astype(self.wide)) for array in inputs)))
        return [self.store(values) if self.store else values.astype(self.dtype) for values in map(np.asarray, outputs)]

    def constant(self, right, wrong):
        return wrong if self.wrong_constant else right

    def spill(self, values):
        """An intermediate result that goes through memory in the operator's dtype."""
        return values.astype(self.dtype).astype(self.wide)


def sound(name, operator):
    """Machines that differ only in the order or the form of their arithmetic."""
    dtype = DTYPES[name]
    plain = Machine(dtype)

    def split(parts, terms):
        """Split-K: each part of the sum is stored in the dtype before they are added."""
        return in_order(plain.spill(np.stack([*map(pairwise, np.array_split(terms, parts))])))

    machines = {
        "pairwise": plain,
        "float64 inside": Machine(dtype, wide=np.float64),
        "other form": Machine(dtype, other_form=True),
    }
    if operator.sums:
        machines["in order"] = Machine(dtype, sum=in_order)
        machines["reversed"] = Machine(dtype, sum=lambda terms: in_order(terms[::-1]))
        machines["blocked"] = Machine(dtype, sum=lambda terms: in_order(blocks(terms, 32)))
    if operator.splits:
        machines |= {f"split in {parts}": Machine(dtype, sum=partial(split, parts)) for parts in (2, 4)}
    return machines


def faulty(name, operator, random):
    """Machines with one fault each."""
    dtype = DTYPES[name]
    narrow = np.float16 if name == "float32" else dtype

    def accumulate(terms):
        return in_order(terms.astype(narrow)).astype(np.float32)

    def one_bad(values):
        values = values.copy()
        values.flat[random.choice(np.flatnonzero(values)) if values.any() else 0] *= 1.1
        return values.astype(dtype)

    def no_tail(values):
        values = values.astype(dtype)
        values.flat[-3:] = 0
        return values

    machines = {
        # In float32 only a wider result can be truncated.
        "truncation": Machine(dtype, store=lambda values: truncate(values, dtype), wide=np.float64),
        "dropped tail": Machine(dtype, store=no_tail),
        "wrong constant": Machine(dtype, wrong_constant=True),
        "one bad element": Machine(dtype, store=one_bad),
        "low-precision inputs": Machine(dtype, load=lambda values: keep_bits(values, LOWER_BITS[name])),
    }
    if operator.sums:
        machines["narrow accumulator"] = Machine(dtype, sum=accumulate)
        machines["narrow between blocks"] = Machine(dtype, sum=lambda terms: accumulate(blocks(terms, 16)))
        machines["dropped term"] = Machine(dtype, sum=lambda terms: pairwise(terms[:-1]))
    return machines | {bug: Machine(dtype, other_form=True, bug=bug) for bug in operator.bugs}
