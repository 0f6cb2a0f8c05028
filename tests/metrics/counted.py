"""Weights for oracles that take none: a whole weight is the same as that many copies of the example."""

import numpy as np


def with_counts(make):
    """The same inputs with whole weights, some of them zero."""

    def counted(random, size):
        return {**make(random, size), "weight": np.append(2, random.integers(0, 4, size - 1))}

    counted.__name__ = f"counted_{make.__name__}"
    return counted


def repeated(inputs):
    """Lists of examples, with each as often as its weight says."""
    if "weight" not in inputs:
        return inputs
    copies = np.repeat(np.arange(len(inputs["weight"])), inputs["weight"])
    return {name: [values[at] for at in copies] for name, values in inputs.items() if name != "weight"}
