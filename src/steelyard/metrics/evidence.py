"""What a metric tells the layers above it, so that they need not know its class or its columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from steelyard.arrays import Array

Interval: TypeAlias = tuple[float, float]

# Facts, as `rows.facts` holds them.
CLASS_NAMES = "the names in classes="
SIDE_BY_SIDE = "the plots are drawn together with another model's"


@dataclass(frozen=True)
class Scale:
    """What values a score can take on some rows.

    Attributes:
        bounds: the lowest and the highest score that there can be.
        tail: for a quantile, the share of the values beyond it, which is 0 for an extreme. None for other scores.
        logarithmic: whether it is the exponential of a mean, as perplexity is. Two such scores are compared by their
            ratio.
    """

    bounds: Interval
    tail: float | None = None
    logarithmic: bool = False


@dataclass(frozen=True)
class Estimate:
    """What the examples say about a difference, b - a.

    Attributes:
        method: the name of the test.
        interval: the two-sided interval. A metric's `paired_test` gives it at 95%.
        p: the two-sided p-value of no difference.
        grown: gives the interval that this many times as many examples like these would have.
        units: how many independent things were drawn: examples, or clusters.
        spread: False if the method saw no variation, so that its interval is a point and shows nothing.
        at_level: gives the same estimate at another confidence level. Without it, other levels are resampled.
        ratio_interval: for a score on a logarithmic scale, the interval of b over a.
    """

    method: str
    interval: Interval
    p: float
    grown: Callable[[float], Interval]
    units: int
    spread: bool = True
    at_level: Callable[[float], Estimate] | None = None
    ratio_interval: Interval | None = None


@dataclass(frozen=True)
class Predictions:
    """What was predicted for each entry of the rows, and its target. A multilabel entry has a row of each.

    Attributes:
        counts: how many positions each entry stands for, if equal positions were counted and have lost their order.
        discrete: whether these are labels, so that any change of one is a flip. Otherwise they are numbers.
    """

    predicted: Array
    target: Array | None = None
    counts: Array | None = None
    discrete: bool = True


@dataclass(frozen=True)
class RawOutputs:
    """A model's class scores as they came, one entry a position.

    Attributes:
        kind: "logits", "probs" or "scores".
        offsets: which entries belong to each example, as in `Rows`.
        known: for multilabel targets, which labels of each entry count; otherwise None.
    """

    kind: str
    values: Array
    target: Array | None
    offsets: Array | None
    known: Array | None


class MarkedText(str):
    """A text that knows which of its stretches are errors. Each of its `spans` is a stretch, and whether it is one."""

    spans: Sequence[tuple[str, bool]]

    def __new__(cls, spans: Sequence[tuple[str, bool]]) -> Self:
        text = super().__new__(cls, "".join(stretch for stretch, _ in spans))
        text.spans = spans
        return text


Marker: TypeAlias = Callable[[str, str], tuple[MarkedText, MarkedText]]


@dataclass(frozen=True)
class ExampleErrors:
    """How badly each example went.

    Attributes:
        measure: what the numbers are, such as "loss".
        sizes: one number for each entry of the rows. Those of an example are added up.
        are_scores: whether they are the examples' own scores, which run in the metric's direction. Otherwise they are
            errors: larger is worse, and 0 is no error.
        mark: for texts, turns a target and a prediction into the texts that were scored, with the errors marked.
    """

    measure: str
    sizes: Array
    are_scores: bool = False
    mark: Marker | None = None


@dataclass(frozen=True)
class XYPlot:
    """Lines or points, as (x, y) arrays by their label. The label of a single series is "".

    Attributes:
        joined: draw lines, and not only points.
        diagonal: add the line on which x equals y.
        markers: mark the points of a line.
        unit_square: both axes run from 0 to 1.
    """

    title: str
    x_label: str
    y_label: str
    series: Mapping[Any, tuple[Array, Array]]
    joined: bool = True
    diagonal: bool = False
    markers: bool = False
    unit_square: bool = False


@dataclass(frozen=True)
class MatrixPlot:
    """Counts by target and by prediction, with the names of the classes."""

    title: str
    counts: Array
    names: Sequence[Any]


@dataclass(frozen=True)
class Histogram:
    """Samples of one quantity by their label, to be binned alike."""

    title: str
    x_label: str
    samples: Mapping[str, Array]


@dataclass(frozen=True)
class TablePlot:
    """A table that stands in for a plot which would be too large to read.

    Attributes:
        keys: how many columns at the left name a line. Two models' tables become one if they agree in these.
    """

    title: str
    headers: Sequence[str]
    lines: Sequence[Sequence[str]]
    keys: int = 0


Plot: TypeAlias = XYPlot | MatrixPlot | Histogram | TablePlot
