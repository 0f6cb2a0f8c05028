"""How often a 95% interval holds the true value, how often it is withheld, and how wide it is.

Run `python benchmarks/interval_coverage.py [--trials N] [WORD...]`; the words choose cases by their names. The true
value of a case is its score on two million examples, unless it is known exactly. For an average over many small
classes it is the mean score of the sets drawn, since such a score depends on the size of its set.
"""

import argparse
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist

import numpy as np

import steelyard as sy
from steelyard.errors import SteelyardWarning

POPULATION = 2_000_000


@dataclass(frozen=True)
class Case:
    name: str
    metrics: str
    draw: Callable  # takes a generator and a size, and returns the keywords of sy.evaluate
    size: int
    truth: float | None = None
    of_this_size: bool = False  # whether the true value is the mean score of the sets


def labels(random, size, shares=(0.46, 0.3, 0.15, 0.09), right=0.75):
    """Each class has its exact share of the targets. A wrong label is any other class."""
    target = np.searchsorted(np.cumsum(shares), (np.arange(size) + 0.5) / size)
    other = (target + random.integers(1, len(shares), size)) % len(shares)
    correct = random.random(size) < np.broadcast_to(right, len(shares))[target]
    return {"target": target, "preds": np.where(correct, target, other)}


def long_tail(random, size, classes=300):
    """The targets are drawn by Zipf's law, and a rarer class is harder."""
    shares = 1 / np.arange(1, classes + 1)
    target = random.choice(classes, size, p=shares / shares.sum())
    other = (target + random.integers(1, classes, size)) % classes
    return {"target": target, "preds": np.where(random.random(size) < 0.9 - 0.6 * target / classes, target, other)}


def equal_classes(classes, each, metrics="precision_macro f1_macro"):
    draw = partial(labels, shares=[1 / classes] * classes)
    return Case(f"{classes:,} classes of {each}", metrics, draw, classes * each, of_this_size=True)


def scores(random, size, share=0.3, area=0.8):
    target = np.arange(size) < share * size
    return {"target": target, "scores": random.normal(math.sqrt(2) * NormalDist().inv_cdf(area) * target)}


def confident(random, size):
    """A classifier that is right nine times in ten, and too sure of itself."""
    target = random.integers(0, 2, size)
    return {"target": target, "logits": (2 * target - 1) * random.normal(5.4, 4, size)}


def calibrated(random, size):
    probs = random.random(size)
    return {"probs": probs, "target": random.random(size) < probs}


def errors(random, size, law=lambda random, size: random.normal(0, 0.5, size)):
    target = random.normal(size=size)
    return {"target": target, "preds": target + law(random, size)}


def clusters(random, size, each=20):
    """Each cluster has an accuracy of its own."""
    rates = random.beta(4, 1, size // each).repeat(each)
    return {"target": np.ones(size, bool), "preds": random.random(size) < rates, "cluster": np.arange(size) // each}


def clustered_errors(random, size, each=20):
    shared = random.normal(0, 0.5, size // each).repeat(each)
    inputs = errors(random, size)
    return {**inputs, "preds": inputs["preds"] + shared, "cluster": np.arange(size) // each}


def weighted(random, size, draw, heavy=100):
    """One example in a hundred has this weight, and the others have 1."""
    return {**draw(random, size), "weight": random.permutation(np.where(np.arange(size) % 100, 1.0, heavy))}


def values(random, size):
    return {"values": random.exponential(size=size)}


LOGNORMAL = partial(errors, law=lambda random, size: random.lognormal(size=size))
STUDENT = partial(errors, law=lambda random, size: random.standard_t(3, size))
RARE = partial(labels, shares=(0.99, 0.01), right=(0.98, 0.85))
GOOD = partial(labels, shares=(0.5, 0.5), right=0.95)
CASES = [
    Case("Four unequal classes, 500 examples", "accuracy f1_macro", labels, 500),
    Case("A good classifier, 872 examples", "auroc cross_entropy", confident, 872),
    Case("150 positives of 500", "auroc", scores, 500),
    Case("200 normal errors", "mse", errors, 200),
    Case("50 clusters of 20", "accuracy", clusters, 1000, 0.8),
    Case("5 positives of 500", "balanced_accuracy recall precision f1_macro mcc", RARE, 500),
    Case("Recall 0.65 on 5 of 500", "balanced_accuracy", partial(RARE, right=(0.98, 0.65)), 500),
    Case("20 classes of 4", "f1_macro", partial(labels, shares=[1 / 20] * 20), 80),
    equal_classes(300, 1),
    equal_classes(300, 2),
    equal_classes(256, 8),
    equal_classes(300, 20, "f1_macro balanced_accuracy"),
    Case("300 classes of 20, nearly all right", "f1_macro", partial(labels, shares=[1 / 300] * 300, right=0.999), 6000),
    equal_classes(2100, 10),
    Case("300 classes by Zipf's law, 1,200 examples", "f1_macro balanced_accuracy", long_tail, 1200, of_this_size=True),
    Case("5 positives of 200, AUROC 0.95", "auroc average_precision", partial(scores, share=0.025, area=0.95), 200),
    Case("40 positives of 200, AUROC 0.85", "auroc", partial(scores, share=0.2, area=0.85), 200),
    Case("5 clusters of 20", "accuracy", clusters, 100, 0.8),
    Case("10 clusters of 20", "accuracy", clusters, 200, 0.8),
    Case("20 clusters of 20 errors", "mse", clustered_errors, 400, 0.5),
    Case("200 lognormal errors", "mse", LOGNORMAL, 200, math.e**2),
    Case("200 errors from Student's t(3)", "mse", STUDENT, 200, 3),
    Case("20 lognormal errors", "mse", LOGNORMAL, 20, math.e**2),
    Case("5 of 500 labels have half the weight", "accuracy", partial(weighted, draw=GOOD), 500, 0.95),
    Case("5 of 500 errors have half the weight", "mse", partial(weighted, draw=errors), 500, 0.25),
    Case("20 examples, often all right", "accuracy f1", GOOD, 20),
    Case("20 examples of a good classifier", "cross_entropy", confident, 20),
    Case("12 normal errors", "mse pearson", errors, 12),
    Case("100 exponential values", "median quantile_0.9 quantile_0.99 max", values, 100),
    Case("500 calibrated probabilities", "calibration_error", calibrated, 500, 0),
]


def measure(case, trials):
    """Yield a line of the table for each metric of the case."""
    random, names = np.random.default_rng(0), case.metrics.split()
    truths = dict.fromkeys(names, case.truth)
    if case.truth is None and not case.of_this_size:
        truths = sy.evaluate(names, **case.draw(random, POPULATION))
    reports = [sy.evaluate(names, interval=0.95, **case.draw(random, case.size)) for _ in range(trials)]
    if case.of_this_size:
        truths = {name: np.mean([report[name] for report in reports]) for name in names}
    for name in names:
        low, high = np.array([report.intervals[name] for report in reports]).T
        given, holds = ~np.isnan(low), (low <= truths[name]) & (truths[name] <= high)
        shares = [f"{share.mean():.1%}" for share in (holds, ~given, given & ~holds)]
        if given.any():
            width, spread = np.median((high - low)[given]), np.nanstd([report[name] for report in reports])
            shares += [f"{width:.3g}", f"{width / (2 * 1.96 * spread):.1f}"]
        yield f"| {case.name} | `{name}` | {' | '.join(shares)} |" + ("" if given.any() else " | |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("words", nargs="*")
    options = parser.parse_args()
    warnings.simplefilter("ignore", SteelyardWarning)
    print("| Set | Metric | Holds | Withheld | Misses | Width | Relative width |\n|---|---|---|---|---|---|---|")
    for case in CASES:
        if not options.words or any(word in case.name for word in options.words):
            print(*measure(case, options.trials), sep="\n", flush=True)
