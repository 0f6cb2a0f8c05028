"""The values that a stopper watches in training, held on each rank until an exchange needs them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from steelyard.stopping.monitor import float_to_json
from steelyard.stopping.ranks import exact_mean
from steelyard.stopping.timestamps import Timestamp


class EpochMean:
    """The mean of one value a batch, over all ranks. The sum is exact, so it does not matter when it is exchanged."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._own: tuple[Any, int] = (0, 0)  # a sum and a count
        self._shared: tuple[Any, int] = (0, 0)

    @property
    def value(self) -> float | None:
        """The mean of the values that the ranks have shared, or None if there are none."""
        total, count = self._shared
        return float(total / count) if count else None

    def add(self, value: float) -> None:
        self._own = _sum([self._own, (Fraction(value) if math.isfinite(value) else value, 1)])

    def share(self) -> list[Any]:
        return _to_json(self._own)

    @staticmethod
    def merge(shares: list[list[Any]]) -> list[Any]:
        return _to_json(_sum([_from_json(share) for share in shares]))

    def receive(self, merged: list[Any]) -> None:
        self._own, self._shared = (0, 0), _sum([self._shared, _from_json(merged)])

    def state_dict(self) -> dict[str, Any]:
        return {"own": _to_json(self._own), "shared": _to_json(self._shared)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._own, self._shared = _from_json(state["own"]), _from_json(state["shared"])


def _sum(parts: list[tuple[Any, int]]) -> tuple[Any, int]:
    return sum(total for total, _ in parts), sum(count for _, count in parts)


def _to_json(part: tuple[Any, int]) -> list[Any]:
    return [str(part[0]), part[1]]


def _from_json(part: list[Any]) -> tuple[Any, int]:
    total, count = part
    return float(total) if total in ("nan", "inf", "-inf") else Fraction(total), int(count)


class DeferredChecks:
    """Each batch's value on this rank, for checks that are made later and in order.

    Attributes:
        timestamps: those of the batches that wait. They are the same on every rank.
    """

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self.timestamps: list[Timestamp] = []
        self._values: list[float | None] = []  # None for a value that a checkpoint did not hold

    def add(self, value: float, timestamp: Timestamp) -> None:
        self.timestamps.append(timestamp)
        self._values.append(value)

    def share(self) -> list[float | None]:
        return self._values

    @staticmethod
    def merge(shares: list[list[Any]]) -> list[float | None]:
        return [None if None in values else exact_mean(values) for values in zip(*shares, strict=True)]

    def receive(self, merged: list[float | None]) -> list[tuple[float, Timestamp]]:
        """Return the checks to make: each batch's mean over the ranks, with its timestamp."""
        checks = [(value, at) for value, at in zip(merged, self.timestamps, strict=True) if value is not None]
        self.restart()
        return checks

    def state_dict(self) -> list[Any]:
        return [[float_to_json(value), *at] for value, at in zip(self._values, self.timestamps, strict=True)]

    def load_state_dict(self, state: list[Any], *, is_own: bool) -> None:
        """Go on from a `state_dict`. The values of one that another rank saved are not this rank's, and are dropped."""
        self.timestamps = [Timestamp.of(epoch, batch) for _, epoch, batch in state]
        self._values = [float(value) if is_own and value is not None else None for value, _, _ in state]
