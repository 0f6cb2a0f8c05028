"""How far errors that are too rare to show in a set could move its score. A verdict allows for that much."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

RISK = 0.05
"""How often a candidate whose loss is as large as the margin may pass."""


def unseen_share(count: float) -> float:
    """The largest share of examples that `count` draws miss with probability `RISK`. It is about 3 / count.

    >>> round(unseen_share(300), 4)
    0.0099
    """
    return 1.0 if count <= 0 else float(1 - RISK ** (1 / count))


def unseen_change(fraction: Callable[..., tuple[Any, Any]], hit: Any, true: Any, said: Any, others: Any) -> float:
    """How far a quotient of one class's counts could move, if examples too rare to be seen had other predictions.

    `fraction(hit, true, said)` gives the numerator and the denominator. `others` counts the examples outside the class.
    """

    def value(true_positives: float, false_positives: float) -> float:
        above, below = fraction(hit + true_positives, true, said + true_positives + false_positives)
        return float(above / below) if below else 0.0

    inside, outside = (unseen_share(count) * count for count in (true, others))
    moved = value(-min(inside, hit), 0), value(min(inside, true - hit), 0), value(0, outside)
    return max(abs(each - value(0, 0)) for each in moved)
