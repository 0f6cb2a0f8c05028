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
    """`beats(current, best)`, and where it came from.

    `higher` is None for a caller's own function. Where nothing gives a direction, `source` is empty too.
    """

    beats: Callable[[float, float], bool]
    higher: bool | None
    source: str

    @classmethod
    def of(cls, higher: bool, source: str) -> Direction:
        return cls(operator.gt if higher else operator.lt, higher, source)

    @classmethod
    def unknown(cls, message: str) -> Direction:
        """No direction: comparing two values by it raises `InputError` with this message."""
        return cls(functools.partial(_refuse, message), None, "")

    def is_void(self, value: float) -> bool:
        """Whether the value is NaN, or the infinity that every number beats."""
        return math.isnan(value) or (math.isinf(value) and self.beats(0.0, value))

    def require(self) -> None:
        """Raise `InputError` if nothing gave a direction."""
        if not self.source:
            self.beats(0.0, 0.0)

    def __str__(self) -> str:
        if not self.source:
            return "no direction is known"
        if self.higher is None:
            return f"better is decided by {self.source}"
        return f"{'higher' if self.higher else 'lower'} is better, from {self.source}"


def from_comp(comp: Comp) -> Direction:
    """The direction that the caller asked for."""
    if isinstance(comp, str) and comp.strip().lower() in _WORDS:
        return Direction.of(_WORDS[comp.strip().lower()], f"comp={comp!r}")
    if not callable(comp):
        raise InputError(f"comp must be 'gt', 'greater', 'lt', 'less' or a function of (current, best), not {comp!r}")
    return Direction(functools.partial(_ask, comp), None, f"comp={getattr(comp, '__name__', type(comp).__name__)}")


def _ask(comp: Callable[[Any, Any], Any], current: float, best: float) -> bool:
    framework = (getattr(comp, "__module__", None) or "").partition(".")[0]
    if framework in ("torch", "paddle"):  # `torch.less` and its like take only their own tensors
        return bool(comp(from_numpy(np.array(current), framework), from_numpy(np.array(best), framework)))
    return bool(comp(current, best))


def from_name(name: str) -> Direction:
    """The direction that the words of a name give. If they give none, comparing two values by it is refused.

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
