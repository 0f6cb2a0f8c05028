"""Every variant of an operator, over dtypes, sizes, scales and signs."""

from __future__ import annotations

import itertools
import zlib
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from steelyard.arrays import from_numpy, to_numpy

from .machines import DTYPES, faulty, sound

SIZES = ((1, 256), (8, 64), (64, 256), (12, 4096))
SCALES = ("0.001", "1", "20", "by row")
SIGNS = ("signed", "positive")


@dataclass(frozen=True)
class Trial:
    operator: str
    dtype: str
    size: tuple[int, int]
    scale: str
    sign: str
    variant: str
    kind: str
    """`sound`, or what `kind_of_fault` says."""


def trials(operators, seeds, sizes=SIZES):
    """Yield each trial with its candidate, baseline and golden."""
    for *case, seed in itertools.product(operators, DTYPES, sizes, SCALES, SIGNS, seeds):
        name, dtype, size, scale, sign = case
        operator, random = operators[name], np.random.default_rng([seed, zlib.crc32(repr(case).encode())])
        draw = random.standard_normal if sign == "signed" else random.random
        first, *others = (draw(shape) for shape in (size, *operator.others(*size)))
        first *= 10 ** random.uniform(-3, 1, (size[0], 1)) if scale == "by row" else float(scale)
        inputs = [array.astype(DTYPES[dtype]) for array in (first, *others)]
        tensors = [from_numpy(array, "torch") for array in inputs]
        baseline = to_numpy(operator.reference(*tensors))
        golden = to_numpy(operator.reference(*(tensor.double() for tensor in tensors)))
        with np.errstate(all="ignore"):
            good = {key: machine.run(operator, inputs) for key, machine in sound(dtype, operator).items()}
            bad = {key: machine.run(operator, inputs) for key, machine in faulty(dtype, operator, random).items()}
        sound_errors = np.abs(np.stack([baseline, *good.values()]).astype(np.float64) - golden)
        for variant, candidate in good.items():
            yield Trial(*case, variant, "sound"), candidate, baseline, golden
        for variant, candidate in bad.items():
            kind = kind_of_fault(variant, candidate, golden, sound_errors)
            yield Trial(*case, variant, kind), candidate, baseline, golden


def kind_of_fault(variant, candidate, golden, sound_errors):
    """Whether a faulty result is worse than rounding explains. No policy has a say in this.

    It is a `fault` if it has 64 elements or more, and is truncated or has an RMSE above every sound variant's and twice
    the baseline's; or if one element is off by over four steps, over four times as much as any sound variant has it,
    and over one roundoff of its row's RMS. If only the last fails, it is `near zero`. Otherwise it is `faint`.
    """
    error = np.abs(candidate.astype(np.float64) - golden)
    rmse, sound_rmse = np.sqrt(np.mean(error**2)), np.sqrt((sound_errors**2).reshape(len(sound_errors), -1).mean(1))
    bound = sound_rmse[0] if variant == "truncation" else max(2 * sound_rmse[0], *sound_rmse)
    if not np.isfinite(rmse) or (error.size >= 64 and rmse > bound):
        return "fault"
    info = ml_dtypes.finfo(candidate.dtype)
    step = float(info.eps) * 2.0 ** np.floor(np.log2(np.maximum(np.abs(golden), float(info.smallest_normal))))
    off = error > 4 * np.maximum(step, sound_errors.max(0))
    shows = error > float(info.eps) / 2 * np.sqrt(np.mean(golden**2, -1, keepdims=True))
    return "fault" if (off & shows).any() else "near zero" if off.any() else "faint"
