"""Judging a quantised product against baselines that are built from its scheme.

Sound kernels differ in their conventions, and so in each value's error, but hardly in the size of their errors. The
candidate therefore passes if the policy accepts it against one of the sound conventions. It fails all the same if a
known fault reproduces its result far better than any of them, since the noise of a coarse format would hide that fault.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from steelyard.arrays import Array
from steelyard.parity.formats import format_of
from steelyard.parity.frameworks import is_inexact
from steelyard.parity.policies import Policy
from steelyard.parity.policies.quantized import LIMITS, roundings_in_sum
from steelyard.parity.quantized import causes
from steelyard.parity.quantized.causes import Explanation
from steelyard.parity.quantized.outliers import find_outliers
from steelyard.parity.quantized.product import Product
from steelyard.parity.quantized.quantizers import Quantizer, faulty_quantizers, sound_quantizers
from steelyard.parity.quantized.scheme import Quantization
from steelyard.parity.results import Result, TensorResult
from steelyard.parity.tensors import Sides, as_tensor, rms

_FEWEST_RESULTS, _FEWEST_TERMS = 64, 16  # with fewer, one of the many faults may fit by chance
_PROOF, _LIKELY = 0.4, 0.75  # the share of the distance to a sound result that an explanation may leave
_MOST_SPREAD = 3.0
_MOST_BASELINES = 6  # besides the nearest; those with the largest errors are the kindest


@dataclasses.dataclass(frozen=True)
class _Emulation:
    """The reference on operands that these quantizers changed. Both numbers are RMS distances."""

    quantizers: Mapping[str, Quantizer]
    from_candidate: float
    from_golden: float

    @property
    def misfit(self) -> float:
        """The distance from the candidate, raised for each fault, so that one which changes little is not named."""
        return self.from_candidate * 1.05 ** sum(each.fault is not None for each in self.quantizers.values())


def judge_product(
    sides: Sides, product: Product, scheme: Quantization, policy: Policy, check: Callable[[Sides, Policy], Result]
) -> tuple[Sides, Result]:
    """Return the sides with the scheme's baseline, and the verdict. `sides` come with the unquantised baseline."""
    usual = {operand: Quantizer(each) for operand, each in scheme.operands.items()}
    outputs = product.run(usual)
    shapes = {name: tuple(leaf.shape) for name, leaf in sides["candidate"].items() if is_inexact(leaf)}
    comparable = [name for name, output in outputs.items() if shapes.get(name) == output.shape and output.size]
    if not comparable:
        return sides, check(sides, policy)
    evidence = _Evidence(sides, product, max(comparable, key=lambda name: outputs[name].size))
    sound = evidence.sound_emulations(usual, outputs)
    policy = _with_limits_for(sound, policy)

    def judged(emulation: _Emulation) -> tuple[Sides, Result]:
        quantized = outputs if emulation.quantizers == usual else product.run(emulation.quantizers)
        built = {**sides, "baseline": _baseline(sides, quantized)}
        return built, check(built, policy)

    nearest = judged(sound[0])
    others = map(judged, sorted(sound[1:], key=lambda each: -each.from_golden)[:_MOST_BASELINES])
    built, result = nearest if nearest[1] else next((other for other in others if other[1]), nearest)
    tensors = (_with_cause(each, evidence, sound[0]) if each.name == evidence.name else each for each in result.tensors)
    return built, dataclasses.replace(result, tensors=tuple(tensors), quantization=str(scheme))


def _with_cause(tensor: TensorResult, evidence: _Evidence, nearest: _Emulation) -> TensorResult:
    """Return the verdict with its cause, which takes the place of the policy's vaguer hints."""
    failed = tensor.verdict == "fail"
    if tensor.measures.mismatch:
        return tensor
    cause = evidence.cause(nearest, failed) or (None if failed else evidence.outliers(nearest))
    if not cause:
        return tensor
    return dataclasses.replace(tensor, verdict="fail", reasons=(cause, *tensor.reasons[:1]) if failed else (cause,))


def _baseline(sides: Sides, quantized: Mapping[str, Array]) -> dict[str, Any]:
    """Return the reference's own outputs, with the error of quantising added to that of its rounding."""
    baseline = dict(sides["baseline"])
    for name in quantized.keys() & baseline.keys():
        plain, golden = (as_tensor(sides[side][name], name) for side in ("baseline", "golden"))
        with np.errstate(all="ignore"):
            added = np.where(np.isfinite(golden), quantized[name] - golden, 0)
            baseline[name] = np.asarray(plain.astype(np.float64) + added).astype(plain.dtype)
    return baseline


def _with_limits_for(sound: Sequence[_Emulation], policy: Policy) -> Policy:
    """Return the `quantized` policy in place of the default.

    Its limits grow with the spread of the sound errors, which is wide where few rounded values carry them.
    """
    if policy.name not in ("default", "quantized"):
        return policy
    errors = [each.from_golden for each in sound]
    spread = min(max(errors) / min(errors), _MOST_SPREAD) if min(errors) else _MOST_SPREAD
    limits = {name: limit * spread for name, limit in LIMITS.items()}
    return dataclasses.replace(policy, name="quantized", limits={**limits, **policy.limits})


class _Evidence:
    """How near each way of quantising comes to one output of the candidate."""

    def __init__(self, sides: Sides, product: Product, name: str) -> None:
        self.name, self._product = name, product
        candidate, plain, golden = (as_tensor(sides[side][name], name) for side in ("candidate", "baseline", "golden"))
        self._scale_dtypes = ["float32", plain.dtype.name] if plain.itemsize == 2 else ["float32"]
        self._candidate, self._golden = candidate.astype(np.float64), golden.astype(np.float64)
        self._rounding = rms(plain.astype(np.float64) - self._golden)
        self._format = format_of(plain.dtype.name)

    def sound_emulations(self, usual: Mapping[str, Quantizer], outputs: Mapping[str, Array]) -> list[_Emulation]:
        """Return the sound conventions, the nearest first. Only the usual one is tried if it gives the candidate."""
        first = self._measured(usual, outputs[self.name])
        if self._reproduces(first):
            return [first]
        tried = self._search(first, sound_quantizers)
        if len(usual) > 1 and not self._reproduces(nearest := _nearest(tried)):
            # The error of the second operand may have hidden which convention the first has.
            tried += self._search(nearest, sound_quantizers)[1:]
        return sorted(tried, key=lambda each: each.from_candidate)

    def cause(self, sound: _Emulation, failed: bool) -> str | None:
        """Return the likely cause of a fail. For a candidate that has not failed, return only one that is proved."""
        provable = np.count_nonzero(self._golden) >= _FEWEST_RESULTS and self._product.terms >= _FEWEST_TERMS
        if not failed and (self._reproduces(sound) or not provable):
            return None
        values, noise = self._output(sound.quantizers), math.hypot(sound.from_golden, self._rounding)
        unexplained = min(sound.from_candidate, rms(self._candidate - self._golden))
        best = min(self._explanations(sound, values), key=lambda each: each.distance, default=None)
        overflow = causes.overflow_in_sums(self._candidate, values, noise) if failed else None
        if best and np.isfinite(self._candidate[np.isfinite(values)]).all():
            if not failed and best.distance < _PROOF * unexplained:
                return f"the errors are of a size that the format allows, but they are those of {best.cause}"
            # What is left may be the noise of another convention, and the rounding of a result that is far too large.
            if failed and best.distance < min(_LIKELY * unexplained, 1.6 * noise + unexplained / 50):
                return f"the likely cause is {best.cause}"
        return overflow and f"the likely cause is {overflow}"

    def outliers(self, sound: _Emulation) -> str | None:
        """Return the reason to fail a candidate that follows this convention in all but a few values."""
        if self._format is None or self._product.terms < _FEWEST_TERMS:
            return None
        rounding = roundings_in_sum(self._format) * self._format.roundoff
        reason = find_outliers(self._candidate, self._output(sound.quantizers), self._golden, rounding)
        return reason if reason and self._is_linear() else None

    def _is_linear(self) -> bool:
        """Return whether the result is linear in the weights. A softmax after the product can magnify any rounding."""
        bias, doubled = (self._output({"weights": change}) for change in (np.zeros_like, lambda values: 2 * values))
        return rms(doubled + bias - 2 * self._golden) <= 1e-4 * rms(self._golden)

    def _reproduces(self, emulation: _Emulation) -> bool:
        return emulation.from_candidate <= 2 * self._rounding + emulation.from_golden / 100

    def _explanations(self, sound: _Emulation, values: Array) -> Iterator[Explanation]:
        def ways(scheme: Quantization) -> list[Quantizer]:
            return [*sound_quantizers(scheme), *faulty_quantizers(scheme, self._scale_dtypes)]

        for emulation in self._search(sound, ways):
            found = [each.fault.cause.format(operand) for operand, each in emulation.quantizers.items() if each.fault]
            if found:
                yield Explanation("; and ".join(found), emulation.misfit)
        bias = self._output({"weights": np.zeros_like})
        # The golden serves where the candidate's own convention is none of those tried.
        for base in (values, self._golden):
            yield from causes.wrong_factors(self._candidate - base, base - bias)
        for operand, quantizer in sound.quantizers.items():
            if not quantizer.scheme.float8:
                shifted = self._output({**sound.quantizers, operand: functools.partial(_one_code_up, quantizer)})
                for base in (values, self._golden):
                    yield from causes.wrong_zero_points(self._candidate - base, shifted - values, operand)

    def _search(self, start: _Emulation, ways: Callable[[Quantization], list[Quantizer]]) -> list[_Emulation]:
        """Try each way on one operand at a time, and keep the best for the next. Their errors are independent."""
        tried, best = [start], start
        for operand, quantizer in start.quantizers.items():
            choices = ({**best.quantizers, operand: way} for way in ways(quantizer.scheme))
            found = [self._measured(choice, self._output(choice)) for choice in choices]
            best = _nearest([best, *found])
            tried += found
        return tried

    def _output(self, changes: Mapping[str, Callable[[Array], Array]]) -> Array:
        return self._product.run(changes)[self.name]

    def _measured(self, quantizers: Mapping[str, Quantizer], values: Array) -> _Emulation:
        return _Emulation(quantizers, rms(values - self._candidate), rms(values - self._golden))


def _nearest(emulations: Sequence[_Emulation]) -> _Emulation:
    return min(emulations, key=lambda each: each.misfit)


def _one_code_up(quantizer: Quantizer, values: Array) -> Array:
    return quantizer(values) + quantizer.grid(values).scale
