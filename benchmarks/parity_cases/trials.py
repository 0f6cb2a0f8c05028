"""Every variant of an operator, over dtypes, sizes, scales and signs."""

from __future__ import annotations

import itertools
import zlib
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from torch.nn import functional

from steelyard import parity
from steelyard.arrays import from_numpy, to_numpy

from .machines import DTYPES, as_tuple, faulty, sound

SCALES = ("0.001", "1", "20", "by row")
SIGNS = ("signed", "positive")


@dataclass(frozen=True)
class Trial:
    operator: str
    dtype: str
    size: tuple[int, ...]
    scale: str
    sign: str
    output: str
    variant: str
    kind: str
    """`sound`, or what `kind_of_fault` says."""
    inputs: tuple
    quantization: parity.Quantization | None

    def check(self, candidate, baseline, golden):
        """Judge the candidate as a user would. For a quantised product, Steelyard builds the baseline itself."""
        if self.quantization is None:
            return parity.check(candidate, baseline=baseline, golden=golden)
        result = from_numpy(candidate, "torch")
        return parity.check_function(lambda *_: result, functional.linear, self.inputs, quantization=self.quantization)


def trials(operators, seeds, sizes=None):
    """Yield each trial with its candidate, baseline and golden."""
    for name, operator in operators.items():
        for *case, seed in itertools.product([name], DTYPES, sizes or operator.sizes, SCALES, SIGNS, seeds):
            yield from _trials_of_case(operator, case, np.random.default_rng([seed, zlib.crc32(repr(case).encode())]))


def _trials_of_case(operator, case, random):
    _, dtype, size, scale, sign = case
    draw = random.standard_normal if sign == "signed" else random.random
    first, *others = (draw(shape) for shape in (size, *operator.others(*size)))
    first *= 10 ** random.uniform(-3, 1, (*size[:-1], 1)) if scale == "by row" else float(scale)
    inputs = [array.astype(DTYPES[dtype]) for array in (first, *others)]
    tensors = [from_numpy(array, "torch") for array in inputs]
    baselines = _run(operator.reference, tensors)
    goldens = _run(
        functional.linear if operator.quantization else operator.reference, [tensor.double() for tensor in tensors]
    )
    with np.errstate(all="ignore"):
        good = {key: machine.run(operator, inputs) for key, machine in sound(dtype, operator).items()}
        bad = {key: machine.run(operator, inputs) for key, machine in faulty(dtype, operator, random).items()}
    good |= {key: _run(kernel, tensors) for key, kernel in operator.kernels.items()}
    for place, (output, baseline, golden) in enumerate(zip(operator.outputs, baselines, goldens, strict=True)):
        sound_errors = np.abs(
            np.stack([baseline, *(each[place] for each in good.values())]).astype(np.float64) - golden
        )
        for variant, outputs in (good | bad).items():
            kind = "sound" if variant in good else kind_of_fault(variant, outputs[place], golden, sound_errors)
            trial = Trial(*case, output, variant, kind, tuple(tensors), operator.quantization)
            yield trial, outputs[place], baseline, golden


def _run(function, tensors):
    return [to_numpy(output) for output in as_tuple(function(*tensors))]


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
