"""How often `compare` passes a candidate whose true loss is exactly the margin. It may be at most 5% of the time.

Each case draws sets from a population in which the loss is known. For accuracy nothing is drawn: every likely outcome
is judged once, and weighed by its probability.
"""

import argparse
import functools
import math

import numpy as np
from scipy.stats import multinomial, norm

import steelyard as sy
from steelyard.analysis.comparing.resampling import estimate_from

LIMIT = 0.05


def verdict(metric, margin, target, **outputs):
    ((kind, sides),) = outputs.items()
    a, b = (sy.evaluate([metric], target=target, ids=np.arange(len(target)), **{kind: side}) for side in sides)
    return sy.compare(a, b, margin=margin).verdict


def accuracy_passes(size, margin, fixed_rate):
    """The probability of a pass. Outcomes too unlikely to be judged count as passes."""
    rates, passes = [fixed_rate, fixed_rate + margin, 1 - 2 * fixed_rate - margin], 1.0
    reach = [range(min(size, math.ceil(size * rate + 5 * math.sqrt(size * rate) + 5)) + 1) for rate in rates[:2]]
    for fixed in reach[0] if fixed_rate else [0]:
        broken = np.array([count for count in reach[1] if count + fixed <= size])
        odds = multinomial.pmf(np.stack([0 * broken + fixed, broken, size - fixed - broken], 1), size, rates)
        for count, chance in zip(broken, odds, strict=True):
            if chance > 1e-6:
                place = np.arange(size)
                sides = place >= fixed, (place < fixed) | (place >= fixed + count)
                passes -= chance * (verdict("accuracy", margin, np.ones(size, bool), preds=sides) != "pass")
    return passes


def labels(metric, margin, noise, random, size):
    """Balanced classes with errors alike in both: F1 equals accuracy, and MCC is twice it less one."""
    target, luck = random.integers(0, 2, size), random.random(size)
    loss = margin / 2 if metric == "mcc" else margin
    wrong = luck < 0.1, (noise <= luck) & (luck < 0.1 + noise + loss)
    return verdict(metric, margin, target, preds=[target ^ side for side in wrong])


def auroc(random, size):
    """Normal scores, whose area is known from the distance of the classes: 0.90, then 0.88."""
    target, shared = random.integers(0, 2, size), random.normal(size=size)
    noises = shared, 0.95 * shared + math.sqrt(1 - 0.95**2) * random.normal(size=size)
    sides = [noise + target * math.sqrt(2) * norm.ppf(area) for noise, area in zip(noises, (0.9, 0.88), strict=True)]
    return verdict("auroc", 0.02, target, scores=sides)


def _regression(random, size):
    target, errors = random.normal(size=size), random.normal(size=size)
    return target, [target + errors, target + errors + random.normal(0, 0.1**0.5, size)]


def mse(random, size):
    target, sides = _regression(random, size)
    return verdict("mse", 0.1, target, preds=sides)


def mse_interval(random, size):
    """The same sets and the same interval, with the resamples drawn in NumPy at once, which allows many more trials."""
    target, (a, b) = _regression(random, size)
    rises = (b - target) ** 2 - (a - target) ** 2
    draws = rises[random.spawn(1)[0].integers(0, size, (1000, size))].mean(axis=1).tolist()
    return "pass" if estimate_from("", rises.mean(), 1, draws, size, size).interval[1] < 0.1 else "not"


def spearman(random, size):
    """Normal pairs, whose rank correlation is known from the linear one: 0.80, then 0.78."""
    target, shared = random.normal(size=size), random.normal(size=size)
    noises = shared, 0.95 * shared + math.sqrt(1 - 0.95**2) * random.normal(size=size)
    linear = [2 * math.sin(rank * math.pi / 6) for rank in (0.8, 0.78)]
    sides = [r * target + math.sqrt(1 - r * r) * noise for r, noise in zip(linear, noises, strict=True)]
    return verdict("spearman", 0.02, target, preds=sides)


DRAWN = {
    "f1, margin 0.02, only breaks": (functools.partial(labels, "f1", 0.02, 0), (100,)),
    "mcc, margin 0.04, 1% fixed too": (functools.partial(labels, "mcc", 0.04, 0.01), (300,)),
    "auroc, margin 0.02": (auroc, (30, 100, 872)),
    "mse, margin 0.1": (mse, (20, 200)),
    "interval alone, of squared errors": (mse_interval, (20, 200)),
    "spearman, margin 0.02": (spearman, (100,)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300, help="the quick cases get ten times as many")
    parser.add_argument("--only", default="", help="run the cases whose name has this in it")
    options, rates = parser.parse_args(), {}

    def tell(name, rate):
        rates[name] = rate
        print(f"{name}: passes {rate:.1%}", flush=True)

    for size in (10, 30, 100, 300, 872) if options.only in "accuracy" else ():
        settings = [(margin, fixed) for margin in (0.01, 0.05) for fixed in (0, 0.01)]
        tell(f"accuracy, {size} examples, worst of 4 settings", max(accuracy_passes(size, *s) for s in settings))
    for name, (trial, sizes) in DRAWN.items():
        trials = options.trials * (10 if trial in (auroc, mse_interval) else 1)
        for size in sizes if options.only in name else ():
            random = np.random.default_rng(size)
            passes = sum(trial(random, size) == "pass" for _ in range(trials))
            tell(f"{name}, {size} examples, {trials} trials", passes / trials)
    print(f"worst: {max(rates.values()):.1%} (goal {LIMIT:.0%}: {'met' if max(rates.values()) <= LIMIT else 'MISSED'})")


if __name__ == "__main__":
    main()
