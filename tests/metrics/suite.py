"""What the invariance suite is made of. Each `oracles_*.py` beside this file has a list `CASES`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Case:
    """A metric's name, a maker of inputs `(random, size)`, and an outside oracle that takes those inputs."""

    name: str
    make: Callable
    oracle: Callable
    tolerance: float = 1e-12

    def __str__(self):
        return f"{self.name}-{self.make.__name__}"


def weighted(make):
    """The same inputs with weights, some of them zero."""

    def with_weights(random, size):
        weight = random.lognormal(0, 2, size) * ((random.random(size) > 0.1) | (np.arange(size) < 5))
        return {**make(random, size), "weight": weight}

    with_weights.__name__ = f"weighted_{make.__name__}"
    return with_weights


def flatten(inputs):
    """The positions that count, one after another, as an oracle that knows no masks needs them."""
    anchor = np.asarray(inputs["target" if "target" in inputs else "values"])
    keep = (anchor != -100) & inputs.get("mask", True)
    flat = {name: np.asarray(value)[keep] for name, value in inputs.items() if name not in ("mask", "weight")}
    if "weight" in inputs:
        flat["weight"] = np.broadcast_to(inputs["weight"].reshape(-1, *[1] * (keep.ndim - 1)), keep.shape)[keep]
    return flat
