"""Whether higher or lower is better."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from steelyard.arrays import from_numpy
from steelyard.errors import InputError

Comp = str | Callable[[Any, Any], Any] | None

_WORDS = {"gt": True, "greater": True, "lt": False, "less": False}


@dataclass(frozen=True)
class Direction:
    """A comparison, `is_better(current, best)`, and the `source` that it was taken from.

    `higher` is None for a caller's own function. Where nothing gives a direction, `source` is empty too.
    """

    is_better: Callable[[float, float], bool]
    higher: bool | None
    source: str

    @classmethod
    def of(cls, higher: bool, source: str) -> Direction:
        return cls(operator.gt if higher else operator.lt, higher, source)

    @classmethod
    def unknown(cls, message: str) -> Direction:
        """Return a direction whose comparison raises `InputError` with this message."""
        return cls(functools.partial(_refuse, message), None, "")

    def is_invalid(self, value: float) -> bool:
        """Return whether the value is NaN, or the infinity that is worse than every number."""
        return math.isnan(value) or (math.isinf(value) and self.is_better(0.0, value))

    def require(self) -> None:
        """Raise `InputError` if nothing gave a direction."""
        if not self.source:
            self.is_better(0.0, 0.0)

    def __str__(self) -> str:
        if not self.source:
            return "no direction is known"
        if self.higher is None:
            return f"better is decided by {self.source}"
        return f"{'higher' if self.higher else 'lower'} is better, from {self.source}"


def from_comp(comp: Comp) -> Direction:
    """Return the direction that the caller's `comp` stands for."""
    if isinstance(comp, str) and comp.strip().lower() in _WORDS:
        return Direction.of(_WORDS[comp.strip().lower()], f"comp={comp!r}")
    if not callable(comp):
        raise InputError(f"comp must be 'gt', 'greater', 'lt', 'less' or a function of (current, best), not {comp!r}")
    return Direction(
        functools.partial(_call_comp, comp), None, f"comp={getattr(comp, '__name__', type(comp).__name__)}"
    )


def _call_comp(comp: Callable[[Any, Any], Any], current: float, best: float) -> bool:
    framework = (getattr(comp, "__module__", None) or "").partition(".")[0]
    if framework in ("torch", "paddle"):  # `torch.less` and its like take only their own tensors
        return bool(comp(from_numpy(np.array(current), framework), from_numpy(np.array(best), framework)))
    return bool(comp(current, best))


def from_name(name: str) -> Direction:
    """Return the direction that the words of a name give, which is unknown if they give none.

    >>> print(from_name("eval/RMSE"))
    lower is better, from the name eval/RMSE
    """
    from steelyard.metrics.direction import direction_of_name  # slow to import, and not needed when comp is given

    higher = direction_of_name(name)
    if higher is None:
        advice = "pass comp='greater' or comp='less'"
        return Direction.unknown(f"nothing says whether a higher or a lower {name} is better; {advice}")
    return Direction.of(higher, f"the name {name}")


def _refuse(message: str, *_: float) -> NoReturn:
    raise InputError(message)
