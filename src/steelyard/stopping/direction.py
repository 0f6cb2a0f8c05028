"""Whether higher or lower is better."""

from __future__ import annotations

import functools
import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.arrays import from_numpy
from steelyard.errors import InputError

Comp = str | Callable[[Any, Any], Any] | None

_WORDS = {"gt": True, "greater": True, "lt": False, "less": False}
_SET_PREFIX = re.compile(r"^(val|valid|validation|eval|dev|test|train)[\W_]+", re.IGNORECASE)
_LOWER_IS_BETTER = ("loss", "error", "perplexity")


@dataclass(frozen=True)
class Direction:
    """`beats(current, best)`, and where it came from. `higher` is None for a caller's own function."""

    beats: Callable[[float, float], bool]
    higher: bool | None
    source: str

    @classmethod
    def of(cls, higher: bool, source: str) -> Direction:
        return cls(operator.gt if higher else operator.lt, higher, source)

    def is_void(self, value: float) -> bool:
        """Whether the value is NaN, or the infinity that every number beats."""
        return math.isnan(value) or (math.isinf(value) and self.beats(0.0, value))

    def __str__(self) -> str:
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
    """The direction of the metric that ends the name (`val_mse`); else by its words; else of one inside it.

    >>> print(from_name("eval/RMSE"))
    lower is better, from the metric rmse
    """
    starts = [0, *(match.end() for match in re.finditer(r"[\W_]+|(?<=[a-z])(?=[A-Z])", name))]
    ends = [match.start() for match in re.finditer(r"[\W_]+", name)]
    word = next((word for word in _LOWER_IS_BETTER if word in name.lower()), None)
    by_word = Direction.of(False, f"the word {word!r} in its name") if word else None
    if by_word and name.lower().endswith(_LOWER_IS_BETTER):  # no metric disagrees, so they need not be loaded
        return by_word
    return (
        _of_first_metric([name[start:] for start in starts], name)
        or by_word
        or _of_first_metric([name[start:end] for start in starts for end in reversed(ends) if start < end], name)
        or Direction.of(True, "the default; pass comp='less' if that is wrong")
    )


def _of_first_metric(candidates: list[str], whole: str) -> Direction | None:
    from steelyard.metrics import aggregates, registry  # slow to import, and not needed when comp is given

    known = {_letters(name): name for name in registry.names()}
    for candidate in candidates:
        name = known.get(_letters(candidate), candidate.lower())
        try:
            metric = registry.named(name)
        except InputError:
            continue
        # `mean` in `reward_mean` says nothing of the direction.
        if not isinstance(metric, aggregates.Aggregate) or _SET_PREFIX.sub("", whole) == candidate:
            return Direction.of(bool(metric.greater_is_better), f"the metric {name}")
    return None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())
