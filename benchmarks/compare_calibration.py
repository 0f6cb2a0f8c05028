"""How often `compare` passes a candidate whose true loss is exactly the margin. It may be at most 5% of the time.

Each case draws sets from a population in which the loss is known. For accuracy nothing is drawn: every likely outcome
is judged once, and weighed by its probability. In the hard cases the whole loss comes from errors so rare that many
sets show none. The cases named "sound" have no loss beyond rounding, and should pass.
"""

import argparse
import math
from functools import partial

import numpy as np
from scipy.stats import binomtest, multinomial, norm

import steelyard as sy

LIMIT = 0.05


def verdict(metric, margin, target, given=None, **outputs):
    ((kind, sides),) = outputs.items()
    given = {"target": target, "ids": np.arange(len(target)), **(given or {})}
    return sy.compare(*(sy.evaluate([metric], **given, **{kind: side}) for side in sides), margin=margin).verdict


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


def mse(random, size):
    target, errors = random.normal(size=size), random.normal(size=size)
    return verdict("mse", 0.1, target, preds=[target + errors, target + errors + random.normal(0, 0.1**0.5, size)])


def rare_misses(metric, margin, share, random, size):
    """The candidate is rounded to float16, and 5 off on a share of the examples, each of which adds 25."""
    target = random.normal(size=size)
    preds = target + random.uniform(-0.5, 0.5, size)
    return verdict(metric, margin, target, preds=[preds, preds.astype(np.float16) + 5 * (random.random(size) < share)])


def heavy_tail(random, size):
    """The candidate's absolute errors are larger by lognormal amounts, whose mean is 0.1."""
    errors = random.random(size)
    extra = 0.1 * random.lognormal(-(1.5**2) / 2, 1.5, size)
    return verdict("mae", 0.1, np.zeros(size), preds=[errors, errors + extra])


def rare_class(random, size):
    """The candidate misses a fifth of the positives, which are 1% of the set. Other labels change both ways."""
    target = np.arange(size) < size // 100
    wrong = random.random((2, size)) < 0.02
    wrong[0, target], wrong[1, target] = False, random.random(size // 100) < 0.2
    return verdict("balanced_accuracy", 0.1, target, preds=target ^ wrong)


def rare_positives(share, random, size):
    """The candidate ranks a share of the positives last, and so loses that share of an area of 0.95."""
    target = np.arange(size) < size // 40
    noise, shift = random.normal(size=(2, size)), target * math.sqrt(2) * norm.ppf(0.95)
    sunk = target & (random.random(size) < share)
    sides = noise[0] + shift, 0.99 * noise[0] + math.sqrt(1 - 0.99**2) * noise[1] + shift - 100 * sunk
    return verdict("auroc", 0.95 * share, target, scores=sides)


def clusters(share, random, count):
    """The candidate gets a share of the clusters wholly wrong. Other labels change both ways."""
    cluster = np.arange(count).repeat(20)
    right = random.random((2, len(cluster))) < 0.98
    right[1] &= (random.random(count) >= share)[cluster]
    return verdict("accuracy", 0.98 * share, np.ones(len(cluster), bool), {"cluster": cluster}, preds=right)


def dominant_weights(random, size):
    """Five examples hold half of the weight, and the candidate gets each wrong one time in five."""
    heavy = np.arange(size) < 5
    right = random.random((2, size)) < 0.98
    right[0, heavy], right[1, heavy] = True, random.random(5) >= 0.2
    return verdict("accuracy", 0.1, np.ones(size, bool), {"weight": np.where(heavy, (size - 5) / 5, 1)}, preds=right)


def dropped_texts(metric, margin, share, random, size):
    """The baseline is right, and the candidate gives the same texts but for a share that are empty."""
    texts = np.full(size, "one two three four five six seven eight nine ten", object)
    return verdict(metric, margin, texts, preds=[texts, np.where(random.random(size) < share, "", texts)])


def sound_classifier(metric, random, size):
    """Noise in the logits changes about one label in a thousand."""
    target = random.integers(0, 2, size)
    logits = random.normal(size=size) + 3 * target - 1.5
    return verdict(metric, 0.01, target, logits=[logits, logits + random.normal(0, 0.01, size)])


def spearman(random, size):
    """Normal pairs, whose rank correlation is known from the linear one: 0.80, then 0.78."""
    target, shared = random.normal(size=size), random.normal(size=size)
    noises = shared, 0.95 * shared + math.sqrt(1 - 0.95**2) * random.normal(size=size)
    linear = [2 * math.sin(rank * math.pi / 6) for rank in (0.8, 0.78)]
    sides = [r * target + math.sqrt(1 - r * r) * noise for r, noise in zip(linear, noises, strict=True)]
    return verdict("spearman", 0.02, target, preds=sides)


DRAWN = {
    "f1": (partial(labels, "f1", 0.02, 0), (100,)),
    "mcc": (partial(labels, "mcc", 0.04, 0.01), (300,)),
    "auroc": (auroc, (30, 100, 872)),
    "mse": (mse, (300,)),
    "spearman": (spearman, (200,)),
    "rare-misses": (partial(rare_misses, "mse", 0.25, 0.01), (100, 300)),
    "max-error": (partial(rare_misses, "max_error", 5, 0.001), (300,)),
    "heavy-tail": (heavy_tail, (300,)),
    "rare-class": (rare_class, (500,)),
    "rare-positives": (partial(rare_positives, 0.1), (200, 1200)),
    "clusters": (partial(clusters, 0.05), (5, 30)),
    "weights": (dominant_weights, (500,)),
    "exact-match": (partial(dropped_texts, "exact_match", 0.01, 0.01), (100,)),
    "wer": (partial(dropped_texts, "wer", 0.01, 0.01), (100,)),
    "sound-accuracy": (partial(sound_classifier, "accuracy"), (2000,)),
    "sound-auroc": (partial(sound_classifier, "auroc"), (872,)),
    "sound-mse": (partial(rare_misses, "mse", 0.01, 0), (300,)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--only", nargs="+", choices=["accuracy", *DRAWN], default=["accuracy", *DRAWN])
    options = parser.parse_args()
    for size in (10, 30, 100, 300, 872) if "accuracy" in options.only else ():
        rate = max(accuracy_passes(size, margin, fixed) for margin in (0.01, 0.05) for fixed in (0, 0.01))
        print(f"accuracy, size {size}, worst of 4 settings: passes {rate:.1%}", flush=True)
    for name, (trial, sizes) in DRAWN.items():
        for size in sizes if name in options.only else ():
            random = np.random.default_rng(size)
            passes = sum(trial(random, size) == "pass" for _ in range(options.trials))
            line = f"{name}, size {size}: passes {passes} of {options.trials}, {passes / options.trials:.1%}"
            too_many = binomtest(passes, options.trials, LIMIT, alternative="greater").pvalue < 0.05
            print(f"{line}, ABOVE {LIMIT:.0%}" if too_many and not name.startswith("sound") else line, flush=True)


if __name__ == "__main__":
    main()
