"""The verdict on one shape, from as many seeds as it needs.

A policy rejects a sound result now and then, and over a hundred shapes that would add up. It also sees little in a few
values. So the results of several seeds are pooled into one tensor, both for tiny shapes and to confirm any failure.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.analysis.verdicts import Verdict
from steelyard.arrays import Array
from steelyard.arrays.tree import leaves
from steelyard.errors import InputError
from steelyard.parity.frameworks import parameters_of, seeded
from steelyard.parity.functions import FunctionCheck
from steelyard.parity.results import Result
from steelyard.parity.shapes.layouts import GIVEN, can_lay_out, lay_out
from steelyard.parity.tensors import Sides, as_tensor

# The values to gather, and the fewest and the most seeds to spend on them.
_TO_JUDGE = (64, 1, 8)
_TO_CONFIRM = (256, 4, 32)
_SHORT_ROW = 8
_NARROWLY = 3  # times a limit


@dataclass(frozen=True)
class Case:
    """The sizes of the inputs by name, and their layout in memory."""

    sizes: tuple[tuple[str, int], ...]
    layout: str = GIVEN

    def __str__(self) -> str:
        sizes = ", ".join(f"{name}={size}" for name, size in self.sizes)
        return sizes if self.layout == GIVEN else f"{sizes} in the {self.layout} layout"


@dataclass(frozen=True)
class Outcome:
    """What became of a case on these seeds: the verdict on their pooled results, or the candidate's exception."""

    case: Case
    seeds: tuple[int, ...]
    result: Result | Exception
    failing_alone: Mapping[int, Result] = dataclasses.field(default_factory=dict)
    """Among pooled seeds, the results that fail by themselves."""

    @property
    def verdict(self) -> Verdict:
        """That of the result. An exception is a fail."""
        return "fail" if isinstance(self.result, Exception) else self.result.verdict


class _CandidateRaised(Exception):
    """Holds what the candidate raised, as opposed to the reference or the maker of inputs."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@contextlib.contextmanager
def _blaming_the_candidate() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise _CandidateRaised(error) from error


@dataclass(frozen=True)
class CaseRunner:
    """Runs a check on the inputs that `make` returns for a case's sizes."""

    check: FunctionCheck
    make: Callable[..., Any]

    def outcome(self, case: Case, seeds: Sequence[int]) -> Outcome | None:
        """Return the outcome on these seeds and any that it takes after them, or None if the case has no inputs."""
        runs: dict[int, tuple[Sides, Result]] = {}
        wanted = len(seeds)
        for seed in itertools.chain(seeds, itertools.count(max(seeds) + 1)):
            try:
                run = self._run(case, seed)
            except _CandidateRaised as raised:
                return Outcome(case, (seed,), raised.error)
            if run is None:
                return self._pooled(case, runs) if runs else None
            if any(tensor.measures.mismatch for tensor in run[1].tensors):
                return Outcome(case, (seed,), run[1])
            runs[seed] = run
            if len(runs) >= max(wanted, _seeds_for(run[1], *_TO_JUDGE)):
                outcome = self._pooled(case, runs)
                confirming = len(seeds) - 1 + _seeds_for(run[1], *_TO_CONFIRM)
                if outcome.verdict == "pass" or len(runs) >= confirming:
                    break
                wanted = confirming
        return outcome

    def _run(self, case: Case, seed: int) -> tuple[Sides, Result] | None:
        """Return the tensors and the verdict on one seed, or None if there are no such inputs."""
        try:
            with seeded(seed):
                inputs = self.make(**dict(case.sizes), **({"seed": seed} if "seed" in parameters_of(self.make) else {}))
            if inputs is None or not (case.layout == GIVEN or any(can_lay_out(leaf) for _, leaf in leaves(inputs))):
                return None
            arrange = functools.partial(lay_out, layout=case.layout)
            return self.check.run(inputs, seed, arrange=arrange, context=_blaming_the_candidate)
        except _CandidateRaised:
            raise
        except Exception as error:
            error.add_note(
                f"steelyard: this was raised at {case}, and not by the candidate; check the ranges of sizes="
            )
            raise

    def _pooled(self, case: Case, runs: dict[int, tuple[Sides, Result]]) -> Outcome:
        failing = {seed: result for seed, (_, result) in runs.items() if result.verdict == "fail"}
        sides, result = next(iter(runs.values()))
        if len(failing) > len(runs) / 2:
            result = next(iter(failing.values()))
        elif len(runs) > 1:
            # One narrow failure may be chance, and would fail the pool too. The other seeds must bear it out.
            chance = next((seed for seed, each in failing.items() if _fails_narrowly(each)), None)
            kept = [each for seed, (each, _) in runs.items() if seed != chance]
            names = [name for name in result if all(name in other for _, other in runs.values())]
            pooled = {
                side: {name: _joined([as_tensor(each[side][name], name) for each in kept]) for name in names}
                for side in sides
            }
            result = dataclasses.replace(result, tensors=self.check.judge(pooled, result.policy).tensors)
        return Outcome(case, tuple(runs), result, failing)


def _fails_narrowly(result: Result) -> bool:
    """Return whether all values are finite where they should be, and no measure is far past its limit."""
    return all(
        not tensor.measures.findings and all(each.value <= _NARROWLY * each.limit for each in tensor.criteria)
        for tensor in result.tensors
        if tensor.verdict == "fail"
    )


def _seeds_for(result: Result, values: int, fewest: int, most: int) -> int:
    """Return how many seeds give that many values of the largest tensor."""
    largest = max((math.prod(tensor.measures.shape) for tensor in result.tensors), default=0)
    return min(max(math.ceil(values / largest), fewest), most) if largest else fewest


def _joined(parts: Sequence[Array]) -> Array:
    """Return one tensor of all seeds' values. Short rows are joined, since errors are measured against their row."""
    if len({part.shape for part in parts}) > 1 or parts[0].ndim == 0:
        return np.concatenate([part.ravel() for part in parts])
    return np.concatenate(parts, axis=-1) if parts[0].shape[-1] < _SHORT_ROW else np.stack(parts)
