"""How often a 95% interval holds the true value, over many samples of 500 examples.

Run `python benchmarks/interval_coverage.py [SAMPLES [METRIC...]]`.
"""

import math
import sys
from statistics import NormalDist

import numpy as np

import steelyard as sy

SIZE = 500
# The chance of each target (row) and prediction (column): four unequal classes.
JOINT = np.array([[40, 3, 2, 1], [4, 22, 3, 1], [2, 2, 10, 1], [1, 1, 1, 6]]) / 100


def labels(random):
    target, preds = np.divmod(random.choice(16, SIZE, p=JOINT.ravel()), 4)
    return {"target": target, "preds": preds}


def scores(random):
    target = random.random(SIZE) < 0.3
    return {"target": target, "scores": random.normal(1.2 * target, 1)}


def values(random):
    target = random.normal(size=SIZE)
    return {"target": target, "preds": target + random.normal(0.1, 0.5, SIZE)}


TRUTHS = {
    "accuracy": (labels, JOINT.trace()),
    "f1_macro": (labels, np.mean(2 * JOINT.diagonal() / (JOINT.sum(0) + JOINT.sum(1)))),
    "auroc": (scores, NormalDist().cdf(1.2 / math.sqrt(2))),
    "mse": (values, 0.1**2 + 0.5**2),
}

if __name__ == "__main__":
    samples = int(sys.argv[1]) if sys.argv[1:] else 1000
    for name in sys.argv[2:] or TRUTHS:
        draw, truth = TRUTHS[name]
        random = np.random.default_rng(0)
        ends = np.array([sy.evaluate([name], interval=0.95, **draw(random)).intervals[name] for _ in range(samples)])
        share = np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1]))
        print(
            f"{name}: {share:.1%} of {samples} (standard error {math.sqrt(share * (1 - share) / samples):.1%})",
            flush=True,
        )
