"""What a metric tells the layers above it, so that they need not know its class or its columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from steelyard.arrays import Array

Interval: TypeAlias = tuple[float, float]


@dataclass(frozen=True)
class Estimate:
    """What the examples say about a difference, b - a.

    Attributes:
        grown: the interval that this many times as many examples like these would give.
        spread: False if the method saw no variation, so that its interval is a point and shows nothing.
        units: how many independent things were drawn: examples, or clusters.
    """

    method: str
    interval: Interval
    p: float
    grown: Callable[[float], Interval]
    units: int
    spread: bool = True


@dataclass(frozen=True)
class Predictions:
    """What was predicted, one entry a position, laid out as the rows are. `name` spells a label for people."""

    predicted: Array
    target: Array | None
    name: Callable[[Any], Any]


@dataclass(frozen=True)
class ExampleErrors:
    """A number for each example that is larger the worse it went, and what that number is, such as "loss"."""

    measure: str
    sizes: Array


@dataclass(frozen=True)
class XYPlot:
    """Lines or points by their label. `diagonal` asks for the line on which x equals y."""

    title: str
    x_label: str
    y_label: str
    series: Mapping[Any, tuple[Array, Array]]
    joined: bool = True
    diagonal: bool = False


@dataclass(frozen=True)
class MatrixPlot:
    """Counts by target and by prediction, with the names of the classes."""

    title: str
    counts: Array
    names: Sequence[Any]


Plot: TypeAlias = XYPlot | MatrixPlot
